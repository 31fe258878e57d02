from pathlib import Path
from typing import Annotated

import typer

from hitherto.commands._kafka import kafka_command
from stream_app.errors import InputError
from stream_app.kafka.cluster import Cluster
from stream_app.kafka.topics import Topics


@kafka_command
def deploy(
    cluster: Cluster,
    topics: Topics,
    model: Annotated[
        Path | None, typer.Argument(help="A model folder. Every worker needs a copy under its --models.")
    ] = None,
    shadow: Annotated[bool, typer.Option("--shadow", help="Log its scores, but never act on them.")] = False,
    no_shadow: Annotated[bool, typer.Option("--no-shadow", help="Stop the shadow model.")] = False,
    rollback: Annotated[
        bool, typer.Option("--rollback", help="Return to the model before this one.")
    ] = False,
    timeout: Annotated[float, typer.Option(help="Seconds to wait for the workers.", min=0)] = 60,
) -> None:
    """Change the model, thresholds and rules on all workers, at one exact position."""
    import asyncio

    from stream_app.control.deploy import promote, roll_back, set_shadow
    from stream_app.protocol.layout import open_layout

    if bool(model) + no_shadow + rollback != 1 or (shadow and not model):
        raise InputError("give one of MODEL, MODEL --shadow, --no-shadow and --rollback")

    async def run() -> None:
        layout = await open_layout(cluster, topics)
        if rollback:
            serving, entry = await roll_back(layout, timeout)
        elif model and not shadow:
            serving, entry = await promote(layout, model, timeout)
        else:
            serving, entry = await set_shadow(layout, model, timeout)
        beside = f"shadow {serving.shadow[:12]}" if serving.shadow else "no shadow"
        print(f"From journal entry {entry}, {topics.app} serves model {serving.model[:12]} with {beside}")

    asyncio.run(run())
