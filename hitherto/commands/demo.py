import sys
from pathlib import Path
from typing import Annotated

import typer

from hitherto.commands._kafka import kafka_command
from stream_app.kafka.cluster import Cluster

DEFAULT_STAY_S = 600


@kafka_command
def demo(
    cluster: Cluster | None = None,
    rows: Annotated[int, typer.Option(min=20_000, max=5_000_000, help="Payments to simulate.")] = 200_000,
    seed: Annotated[int, typer.Option(min=0, help="The same seed gives the same results.")] = 0,
    folder: Annotated[
        Path | None, typer.Option(help="Where to keep the data and the model. By default, a temporary one.")
    ] = None,
    stay: Annotated[
        float | None,
        typer.Option(
            min=0,
            max=86_400,
            help=f"With --broker: seconds that the console stays up. {DEFAULT_STAY_S} in a terminal, else 0.",
        ),
    ] = None,
) -> None:
    """Simulate payments, train a model and score unseen ones: embedded, or over Kafka with --broker."""
    import asyncio

    from hitherto.demo.story import run

    if cluster:
        asyncio.run(cluster.check())
    run(rows, seed, folder, cluster, DEFAULT_STAY_S * sys.stdout.isatty() if stay is None else stay)
