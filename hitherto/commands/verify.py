from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hitherto.commands._kafka import kafka_command, option
from stream_app.errors import CheckFailed, InputError
from stream_app.kafka.cluster import Cluster
from stream_app.kafka.topics import Topics

if TYPE_CHECKING:
    from stream_app.control.verify import Report


@kafka_command
def verify(
    cluster: Cluster,
    topics: Topics,
    model: Annotated[
        list[Path] | None, option("model", "A model that has served; repeat it.", "Models")
    ] = None,
    models: Annotated[list[Path] | None, option("models", "A folder of such models.", "Models")] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Also write the live features as a training set.")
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


async def _verify(cluster: Cluster, topics: Topics, paths: list[Path], output: Path | None) -> "Report":
    from stream_app.columns import LABEL
    from stream_app.control.labels import Labels
    from stream_app.control.verify import recorded_position, verify_app
    from stream_app.worker.layout import open_layout
    from stream_app.worker.library import Library
    from training.progress import progress

    layout, library = await open_layout(cluster, topics), Library(paths)
    with progress("Verifying") as advance:
        if output is None:
            return await verify_app(layout, library, advance)

        from training.files.output import open_output
        from training.replay import output_frame

        with open_output(output) as write:
            labels = Labels()
            await labels.read(layout, library.model((await recorded_position(layout)).serving.model).spec)
            return await verify_app(
                layout,
                library,
                advance,
                lambda spec, rows: write(output_frame(spec, rows | {LABEL: labels.of(spec, rows)})),
            )


def _limits(report: "Report") -> list[str]:
    notes = {
        f"The journal's start has expired: checked entries {report.first_entry} to {report.entries - 1}, "
        "from a checkpoint.": report.first_entry != (report.resumed_at or 0),
        f"Entries before {report.resumed_at}, where `resume` ran, were not checked.": report.resumed_at,
        f"{report.pending:,} transactions were still waiting to be scored.": report.pending,
        f"{report.expired:,} outcomes have expired from their topic and were not checked.": report.expired,
    }
    return [note for note, applies in notes.items() if applies]
