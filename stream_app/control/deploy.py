"""Changing the models that an app serves."""

from pathlib import Path

from stream_app.control.requests import answered, new_request
from stream_app.errors import CheckFailed
from stream_app.kafka.client import patience
from stream_app.kafka.producer import open_producer
from stream_app.model.folder import SPEC, read_folder
from stream_app.protocol.layout import COMMANDS, Layout, require_same_history
from stream_app.protocol.records import Deploy, RollBack, Serving, SetShadow, dump
from stream_app.spec import parse_spec


async def promote(layout: Layout, model: Path, timeout_s: float) -> tuple[Serving, int]:
    checksum, spec_text = _checked(model)
    require_same_history(layout.manifest, parse_spec(spec_text), layout.topics.app)
    return await _ask(layout, Deploy(new_request(), checksum), timeout_s)


async def set_shadow(layout: Layout, model: Path | None, timeout_s: float) -> tuple[Serving, int]:
    return await _ask(layout, SetShadow(new_request(), _checked(model)[0] if model else None), timeout_s)


async def roll_back(layout: Layout, timeout_s: float) -> tuple[Serving, int]:
    return await _ask(layout, RollBack(new_request()), timeout_s)


def _checked(model: Path) -> tuple[str, str]:
    manifest, files = read_folder(model)
    return manifest.checksum, files[SPEC].decode()


async def _ask(
    layout: Layout, command: Deploy | SetShadow | RollBack, timeout_s: float
) -> tuple[Serving, int]:
    """What is served now, and from which journal entry."""
    async with patience("sending the command"), open_producer(layout.cluster) as producer:
        await producer.send_and_wait(layout.topics[COMMANDS], dump(command), partition=0)
    if (position := await answered(layout, command.request, timeout_s)) is None:
        raise CheckFailed(
            f"no worker answered within {timeout_s:g} seconds. The command stays queued, and the next "
            "worker to start will obey it; `hitherto status` shows what is served"
        )
    return position.serving, position.verdicts[command.request].entry
