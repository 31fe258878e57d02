from pathlib import Path
from typing import Annotated

import typer

from hitherto.commands._files import DaskCluster, Files, Output, StreamFiles, streams_of


def score(
    files: Files,
    model: Annotated[Path, typer.Option(help="The model folder that `train` wrote.")],
    output: Output,
    shadow: Annotated[Path | None, typer.Option(help="A second model, to score the same features.")] = None,
    stream: StreamFiles = None,
    cluster: DaskCluster = None,
) -> None:
    """Score files without a broker. A FILE of - reads JSON Lines from stdin, in the order of arrival."""
    from rich.console import Console

    from hitherto.training.export import export_scores
    from stream_app.model import Model
    from stream_app.scoring.scorer import Scorer

    scorer = Scorer(Model.load(model), Model.load(shadow) if shadow else None)
    console = Console(stderr=True)
    for note in scorer.model.notes:
        console.print(note, markup=False)
    summary = export_scores(files, scorer, output, streams_of(stream), cluster)
    if output != "-" or console.is_terminal:
        console.print(summary.table())
