import re
from typing import Annotated

import typer

from hitherto.commands._kafka import kafka_command
from stream_app.errors import InputError
from stream_app.kafka.cluster import Cluster
from stream_app.kafka.topics import Topics


@kafka_command
def resume(
    cluster: Cluster,
    topics: Topics,
    at: Annotated[
        list[str] | None,
        typer.Option(metavar="TOPIC:PARTITION=OFFSET", help="The first offset there that is still to score."),
    ] = None,
) -> None:
    """Let an app go on after an input topic was replaced or lost its end."""
    import asyncio

    from aiokafka import TopicPartition

    from stream_app.control.resume import resume_inputs
    from stream_app.protocol.layout import open_layout

    offsets = {}
    for place in at or ():
        if not (match := re.fullmatch(r"(.+):(\d{1,9})=(\d{1,18})", place)):
            raise InputError(f"--at must be TOPIC:PARTITION=OFFSET, as in payments:0=120, not {place!r}")
        offsets[TopicPartition(match[1], int(match[2]))] = int(match[3])

    async def run() -> list[str]:
        return await resume_inputs(await open_layout(cluster, topics), offsets)

    print(*asyncio.run(run()), "Start the workers again.", sep="\n")
