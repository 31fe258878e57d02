from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hitherto.commands._kafka import kafka_command
from stream_app.errors import CheckFailed, InputError
from stream_app.kafka.cluster import Cluster
from stream_app.kafka.topics import Topics

if TYPE_CHECKING:
    from stream_app.control.monitor import Monitoring


@kafka_command
def monitor(
    model: Annotated[Path, typer.Option(help="The folder of the model that is serving.")],
    cluster: Cluster,
    topics: Topics,
    last: Annotated[int, typer.Option(min=1, max=1_000_000, help="Judge up to this many scores.")] = 100_000,
    mature_after: Annotated[
        str | None, typer.Option(help="When a label counts as known, as in 30d. By default, label_delay.")
    ] = None,
    max_psi: Annotated[float, typer.Option(min=0, help="The limit for drift.")] = 0.25,
    max_drop: Annotated[
        float, typer.Option(min=0, max=1, help="The share of test precision or recall that may be lost.")
    ] = 0.2,
    min_agreement: Annotated[
        float, typer.Option(min=0, max=1, help="The share of decisions on which the shadow must agree.")
    ] = 0.95,
    min_alerts_kept: Annotated[
        float, typer.Option(min=0, max=1, help="The share of live alerts that the shadow must raise too.")
    ] = 0.5,
    as_json: Annotated[bool, typer.Option("--json", help="Print the report as JSON.")] = False,
) -> None:
    """Compare live scores, features, precision and recall with training. Exits 1 past a limit."""
    import asyncio
    import json
    from dataclasses import asdict

    from stream_app.control.monitor import Limits, inspect
    from stream_app.model import Model
    from stream_app.spec.sections import Duration

    loaded = Model.load(model)
    try:
        wait = Duration(mature_after) if mature_after else loaded.spec.events.label_delay
    except ValueError as error:
        raise InputError(f"--mature-after: {error}") from None
    limits = Limits(max_psi, max_drop, min_agreement, min_alerts_kept)
    report = asyncio.run(inspect(cluster, topics, loaded, last, wait.us if wait else None, limits))
    if as_json:
        print(json.dumps(asdict(report) | {"drift": [shift._asdict() for shift in report.drift]}, indent=2))
    else:
        _show(report)
    if report.alarms:
        raise CheckFailed(f"{len(report.alarms)} limit(s) passed")


def _show(report: Monitoring) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    def table(first: str, *figures: str) -> Table:
        columns = [Column(first, overflow="fold"), *(Column(name, justify="right") for name in figures)]
        return Table(*columns, box=box.SIMPLE_HEAD)

    console = Console(markup=False, highlight=False, emoji=False)
    console.print(f"The latest {report.rows:,} scores of model {report.model}, with training in brackets")
    drift = table("Feature", "PSI", "Missing", "Unseen", "")
    for shift in report.drift:
        drift.add_row(
            shift.name,
            f"{shift.psi:.3f}",
            f"{shift.missing:.0%} ({shift.trained_missing:.0%})",
            f"{shift.unseen:.0%} ({shift.trained_unseen:.0%})",
            "SHIFTED" if shift.alarm else "" if shift.steady else "may move",
        )
    console.print(drift)

    if report.live:
        quality = table("Matured labels", "Rows", "Frauds", "Alerts", "Precision", "Recall")
        quality.add_row("test", "", "", "", *map(_percent, report.tested.values()))
        for name, each in ("live", report.live), ("shadow", report.shadow_quality):
            if each:
                counts = (f"{count:,}" for count in (each.rows, each.frauds, each.alerts))
                quality.add_row(name, *counts, _percent(each.precision), _percent(each.recall))
        console.print(quality)
    if shadow := report.shadow:
        console.print(
            f"Shadow, on {shadow.rows:,} rows: {shadow.only_shadow_alerts:,} alerts added, "
            f"{shadow.only_live_alerts:,} dropped, {shadow.shared_alerts:,} kept; {shadow.failed:,} failures"
        )
    for note in report.notes:
        console.print(f"Not checked: {note}", soft_wrap=True)
    for alarm in report.alarms:
        console.print(f"Alarm: {alarm}", style="bold red", soft_wrap=True)
    if not report.alarms:
        console.print("No limit was passed.", style="green")


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"
