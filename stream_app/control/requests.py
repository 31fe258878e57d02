"""Asking intake to do something, and waiting for its answer."""

import asyncio
import time
from secrets import token_hex

from stream_app.errors import CheckFailed
from stream_app.kafka.reader import Reader
from stream_app.protocol.layout import COMMANDS, Layout
from stream_app.protocol.records import Position

POLL_S = 0.1


def new_request() -> str:
    return token_hex(8)


async def answered(layout: Layout, request: str, timeout_s: float) -> Position | None:
    """Intake's position once it has obeyed; None if it has read no command for `timeout_s`."""
    commands = layout.topics[COMMANDS]
    reached, deadline = None, time.monotonic() + timeout_s
    async with Reader(layout.cluster) as reader:
        while time.monotonic() < deadline:
            if position := await layout.position(reader):
                if verdict := position.verdicts.get(request):
                    if verdict.refusal:
                        raise CheckFailed(f"the workers refused: {verdict.refusal}")
                    return position
                if (offsets := position.offsets.get(commands)) != reached:
                    reached, deadline = offsets, time.monotonic() + timeout_s
            await asyncio.sleep(POLL_S)
    return None
