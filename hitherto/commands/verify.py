from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hitherto.commands._kafka import kafka_command, option
from stream_app.errors import CheckFailed, InputError
from stream_app.kafka.cluster import Cluster
from stream_app.kafka.topics import Topics

if TYPE_CHECKING:
    from stream_app.batch.columns import Columns
    from stream_app.control.verify import Verification
    from stream_app.spec import Spec


@kafka_command
def verify(
    cluster: Cluster,
    topics: Topics,
    model: Annotated[
        list[Path] | None, option("model", "A model that has served; repeat it.", "Models")
    ] = None,
    models: Annotated[list[Path] | None, option("models", "A folder of such models.", "Models")] = None,
    output: Annotated[
        str | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="Also write the live features as a training set."
        ),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Recompute every live feature and score, and compare them bit for bit. Exit 1 on any difference."""
    import asyncio

    import msgspec

    if not (paths := [*(model or ()), *(models or ())]):
        raise InputError("give the models that have served, with --model or --models")
    report = asyncio.run(_verify(cluster, topics, paths, output))
    counts = (
        f"{report.missing:,} missing, {report.repeated:,} repeated, "
        f"{report.differing:,} differing, {report.unexpected:,} unexpected"
    )
    if as_json:
        print(msgspec.json.encode(report).decode())
    else:
        print(
            f"{report.scores:,} scores are identical and {report.rejects:,} rejects accounted for; {counts}"
        )
        print(
            *_limits(report), *report.examples, sep="\n", end="\n" * bool(_limits(report) or report.examples)
        )
    if not report.passed:
        raise CheckFailed(f"what was published is not what the recorded order gives: {counts}")


async def _verify(cluster: Cluster, topics: Topics, paths: list[Path], output: str | None) -> Verification:
    from hitherto.training.progress import progress
    from stream_app.batch.columns import LABEL
    from stream_app.control.labels import Labeller
    from stream_app.control.verify import recorded_position, verify_app
    from stream_app.kafka.reader import Reader
    from stream_app.protocol.layout import open_layout
    from stream_app.scoring.catalog import ModelCatalog

    layout, catalog = await open_layout(cluster, topics), ModelCatalog(paths)
    with progress("Verifying") as advance:
        if output is None:
            return await verify_app(layout, catalog, advance)

        from hitherto.training.files.output import open_output
        from hitherto.training.replay import output_frame

        spec = catalog.model((await recorded_position(layout)).serving.model).spec
        async with Reader(cluster) as reader:
            delay = spec.events.label_delay
            labels = await Labeller.read(reader, layout.topics, spec, delay.us if delay else None)
        with open_output(output) as write:

            def export(spec: Spec, rows: Columns) -> None:
                write(output_frame(spec, rows | {LABEL: labels.of(spec, rows)}))

            return await verify_app(layout, catalog, advance, export)


def _limits(report: Verification) -> list[str]:
    notes = {
        f"The journal's start has expired: checked entries {report.first_entry} to {report.entries - 1}, "
        "from a checkpoint.": report.first_entry != (report.resumed_at or 0),
        f"Entries before {report.resumed_at}, where `resume` ran, were not checked.": report.resumed_at,
        f"{report.pending:,} transactions were still waiting to be scored.": report.pending,
        f"{report.waiting:,} follow-ups were waiting for their transactions.": report.waiting,
        f"{report.expired:,} outcomes have expired from their topic and were not checked.": report.expired,
    }
    return [note for note, applies in notes.items() if applies]
