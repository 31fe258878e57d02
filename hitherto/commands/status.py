from typing import TYPE_CHECKING, Annotated

import typer

from hitherto.commands._kafka import kafka_command
from stream_app.errors import CheckFailed
from stream_app.kafka.cluster import Cluster
from stream_app.kafka.topics import Topics

if TYPE_CHECKING:
    from stream_app.control.status import Status


@kafka_command
def status(
    cluster: Cluster,
    topics: Topics,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show an app's lag, shard owners, model and state size. Exit 1 on a problem or an alarm."""
    import asyncio

    import msgspec

    from stream_app.control.status import status_of
    from stream_app.protocol.layout import open_layout

    async def read() -> Status:
        return await status_of(await open_layout(cluster, topics))

    found = asyncio.run(read())
    if as_json:
        print(msgspec.json.encode(found).decode())
    else:
        _show(found)
    if found.codes:
        raise CheckFailed("; ".join([*found.problems, *found.alarms]))


def _show(found: Status) -> None:
    from rich.console import Console
    from rich.filesize import decimal
    from rich.table import Table

    from hitherto.training.progress import printable

    summary = Table.grid(padding=(0, 2))
    summary.add_row("App", f"{found.app}, with {len(found.workers)} worker(s)")
    summary.add_row(
        "Model", (found.model or "none yet") + (f", shadowed by {found.shadow}" if found.shadow else "")
    )
    summary.add_row("Journal", f"{found.entries:,} entries, {found.unscored_entries:,} not yet scored")
    summary.add_row("Backfilled", f"{found.backfilled_events:,} events")
    for stream, count in found.passed_over.items():
        summary.add_row("Passed over", f"{count:,} records that are not {stream}")
    for stream, count in found.waiting_followups.items():
        summary.add_row("Waiting", f"{count:,} of {stream}, for their transactions")
    for topic, lag in found.lag.items():
        summary.add_row("Lag", f"{lag:,} on {topic}")

    stages = Table(
        "Stage", "Owner", "Standbys", "Records", "Size", "Unsaved entries", box=None, pad_edge=False
    )
    for number, place in enumerate([found.intake, *found.shards], -1):
        cells = [printable(place.owner or "-"), printable(", ".join(place.standbys) or "-")]
        if number >= 0:
            shard = found.shards[number]
            cells += [f"{shard.state_records:,}", decimal(shard.state_bytes), f"{shard.unsaved_entries:,}"]
        stages.add_row(f"shard {number}" if number >= 0 else "intake", *cells)
    Console(markup=False, highlight=False).print(summary, "", stages)
