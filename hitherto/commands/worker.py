from pathlib import Path
from typing import Annotated

from hitherto.commands._kafka import kafka_command, option
from hitherto.commands._web import Host, Port, TokenFile, listener_of
from stream_app.kafka.cluster import Cluster
from stream_app.kafka.topics import Topics

PANEL = "Worker"


@kafka_command
def worker(
    model: Annotated[Path, option("model", "The model folder.", PANEL)],
    cluster: Cluster,
    topics: Topics,
    state_dir: Annotated[Path, option("state-dir", "This worker's own folder; Kafka can refill it.", PANEL)],
    models: Annotated[
        list[Path] | None, option("models", "A folder of models that `deploy` may choose from.", PANEL)
    ] = None,
    shards: Annotated[
        int | None, option("shards", "How many ways to split history. Fixed when the app is new: 1.", PANEL)
    ] = None,
    standbys: Annotated[int, option("standbys", "Spare copies of each shard.", PANEL, min=0)] = 1,
    cache_mb: Annotated[int, option("cache-mb", "Memory for history, over all shards.", PANEL, min=1)] = 256,
    session_timeout: Annotated[
        float, option("session-timeout", "Seconds before a silent worker is replaced.", PANEL, min=1, max=30)
    ] = 8,
    stall_timeout: Annotated[
        float, option("stall-timeout", "Exit after this many seconds without progress.", PANEL, min=1)
    ] = 120,
    skip_expired: Annotated[
        bool, option("skip-expired", "Go on although some input expired unread.", PANEL)
    ] = False,
    log_level: Annotated[str, option("log-level", "debug, info, warning or error.", PANEL)] = "info",
    host: Host = "127.0.0.1",
    port: Port = None,
    token_file: TokenFile = None,
) -> None:
    """Score transactions from Kafka, exactly once. Start more with the same --app to scale out."""
    import uvloop

    from stream_app.logs import configure_logging
    from stream_app.worker.service import Settings, work

    listener = listener_of(host, port, token_file)
    configure_logging(log_level)
    settings = Settings(
        model=model,
        state_dir=state_dir,
        models=tuple(models or ()),
        shards=shards,
        standbys=standbys,
        cache_mb=cache_mb,
        session_timeout_s=session_timeout,
        stall_timeout_s=stall_timeout,
        skip_expired=skip_expired,
    )
    uvloop.run(work(cluster, topics, settings, listener))
