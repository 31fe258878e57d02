from pathlib import Path
from typing import Annotated

import typer

from hitherto.commands._files import SpecName


def revise(
    model: Annotated[Path, typer.Argument(help="The model folder that `train` wrote.")],
    spec: SpecName,
    output: Annotated[Path, typer.Option("--output", "-o", help="The new model folder.")],
) -> None:
    """Copy a model with other thresholds, rules or lists, without training it again."""
    from hitherto.training.report.revision import revise as run
    from hitherto.training.report.terminal import evaluation_lines
    from stream_app.spec import load_spec

    revised, metrics = run(model, load_spec(spec), output, spec)
    for line in evaluation_lines(metrics) if metrics else ():
        print(line)
    print(f"Wrote model {revised.id} to {output}")
