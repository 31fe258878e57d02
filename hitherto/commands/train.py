from pathlib import Path
from typing import Annotated

from typer import Option

from hitherto.commands._files import DaskCluster, Files, Since, SpecName, StreamFiles, Until, streams_of
from stream_app.errors import CheckFailed


def train(
    files: Files,
    spec: SpecName,
    output: Annotated[Path, Option("--output", "-o", help="The model folder to write.")],
    since: Since = None,
    until: Until = None,
    holdout: Annotated[float, Option(help="The share of the latest rows to test on; 0 fits on all.")] = 0.2,
    stream: StreamFiles = None,
    cluster: DaskCluster = None,
) -> None:
    """Replay, fit, evaluate and audit, and write a model folder with its report."""
    from hitherto.training.files.rejects import Rejects
    from hitherto.training.progress import printable
    from hitherto.training.report.terminal import finding_lines, training_lines
    from hitherto.training.train import train as run
    from stream_app.spec import load_spec

    with Rejects(beside=output) as rejects:
        result = run(
            files,
            load_spec(spec),
            output,
            streams=streams_of(stream),
            since=since,
            until=until,
            holdout=holdout,
            rejects=rejects,
            spec_name=spec,
            cluster=cluster,
        )
    notes = [f"note: {note}" for note in result.model.notes]
    for line in (*finding_lines(result.audit), *notes, *training_lines(result.metrics)):
        print(printable(line))
    print(f"Wrote model {result.model.id} to {output}; its report is {output / 'report.html'}", flush=True)
    if names := list(dict.fromkeys(leak.features[0] for leak in result.leaks)):
        raise CheckFailed(
            printable(f"the model leaks; stop using these, or keep them with [audit] accept = {names}")
        )
