from typing import Annotated

import typer

from hitherto.commands._files import Files, SpecName, StreamFiles, streams_of
from hitherto.commands._kafka import kafka_command
from stream_app.errors import InputError
from stream_app.kafka.cluster import Cluster
from stream_app.kafka.topics import Topics


@kafka_command
def send(
    files: Files,
    spec: SpecName,
    cluster: Cluster,
    topics: Topics,
    stream: StreamFiles = None,
    rate: Annotated[
        float | None, typer.Option(help="Events a second. By default, as fast as possible.")
    ] = None,
    reports: Annotated[
        bool,
        typer.Option(help="Publish frauds as reports, at the time when the spec says they become known."),
    ] = True,
) -> None:
    """Publish files to Kafka in replay order, without their labels."""
    import asyncio

    from hitherto.training.files.rejects import Rejects
    from hitherto.training.replay import read_events
    from hitherto.training.send import publish
    from stream_app.batch.columns import STREAM, take
    from stream_app.protocol.layout import ROLES, find_layout
    from stream_app.spec import FRAUDS, TRANSACTIONS, load_spec

    if rate is not None and not 0 < rate < 1e9:
        raise InputError("--rate must be above zero and below a billion")
    loaded = load_spec(spec)
    topics.check(loaded, ROLES)
    if layout := asyncio.run(find_layout(cluster, topics)):
        topics = layout.topics
    with Rejects(beside=topics.app) as rejects:
        batches = read_events(files, loaded, streams_of(stream), rejects=rejects, reports=reports)
        if not reports:
            batches = (take(batch, batch[STREAM] != loaded.streams.index(FRAUDS)) for batch in batches)
        counts = asyncio.run(publish(cluster, topics, loaded, batches, rate))
    for name in loaded.streams:
        if counts[name] or name == TRANSACTIONS:
            print(f"Sent {counts[name]:,} records to {topics[name]}")
