from pathlib import Path
from typing import Annotated

import typer

from hitherto.commands._files import Files, StreamFiles, streams_of
from hitherto.commands._kafka import kafka_command
from stream_app.errors import InputError
from stream_app.kafka.cluster import Cluster
from stream_app.kafka.topics import Topics


@kafka_command
def backfill(
    files: Files,
    cluster: Cluster,
    topics: Topics,
    model: Annotated[Path | None, typer.Option(help="The model that will serve; its spec is used.")] = None,
    spec: Annotated[str | None, typer.Option(help="Or that spec: a TOML file, or a built-in name.")] = None,
    stream: StreamFiles = None,
    until: Annotated[
        str | None,
        typer.Option(
            metavar="DATE",
            help="Hand over here: files supply what is earlier, and live input that is earlier is rejected.",
        ),
    ] = None,
) -> None:
    """Load history into an app's state without scoring it. If interrupted, run it again."""
    import asyncio

    from hitherto.training.dataset import period
    from hitherto.training.files.rejects import Rejects
    from hitherto.training.files.sources import data_files, digest_of
    from hitherto.training.replay import read_events
    from stream_app.control.backfill import job_id, load_history
    from stream_app.model.folder import SPEC, read_folder
    from stream_app.spec import load_spec, parse_spec

    if bool(model) == bool(spec):
        raise InputError("give either --model or --spec")
    loaded = parse_spec(read_folder(model)[1][SPEC].decode()) if model else load_spec(str(spec))
    streams = streams_of(stream)
    until_us = None if until is None else period(loaded, None, until)[1]
    sources = [*files, *(streams[name] for name in sorted(streams))]
    job = job_id((digest_of(file) for name in sources for file in data_files(name)), loaded, until_us)
    with Rejects(beside=topics.app) as rejects:
        batches = read_events(files, loaded, streams, rejects=rejects)
        result = asyncio.run(load_history(cluster, topics, loaded, job, batches, until_us))
    again = f" ({result.already:,} by an earlier run)" if result.already else ""
    if result.applied:
        print(f"Loaded {result.events:,} events into {topics.app}{again}")
    else:
        print(f"Queued {result.events:,} events for {topics.app}{again}; a worker loads them first")
