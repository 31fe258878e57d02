from functools import partial
from pathlib import Path
from typing import Annotated

from hitherto.commands._kafka import kafka_command, option, read_secret
from stream_app.kafka.cluster import Cluster
from stream_app.kafka.topics import Topics
from stream_app.web.listener import DEFAULT_PORT, Listener

PANEL = "Worker"
PORT_HELP = f"For the console, /score and /metrics. By default {DEFAULT_PORT}, or any if that is taken."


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
    host: Annotated[str, option("host", "Anything but loopback needs a token.", "HTTP")] = "127.0.0.1",
    port: Annotated[int | None, option("port", PORT_HELP, "HTTP", min=0, max=65535)] = None,
    token_file: Annotated[Path | None, option("token-file", "Or set HITHERTO_TOKEN.", "HTTP")] = None,
) -> None:
    """Score transactions from Kafka, exactly once. Start more with the same --app to scale out."""
    import uvloop

    from stream_app.observe.logs import configure_logging
    from stream_app.web.server import serve
    from stream_app.worker.service import Settings, work

    listener = Listener(host, port, read_secret("HITHERTO_TOKEN", token_file))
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
    uvloop.run(work(cluster, topics, settings, partial(serve, listener)))
