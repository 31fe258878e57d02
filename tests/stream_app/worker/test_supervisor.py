import asyncio
from contextlib import suppress
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest

from stream_app.kafka.transactions import CommitUncertain
from stream_app.worker import supervisor
from stream_app.worker.supervisor import Stage, Supervisor


async def is_fenced(_):
    raise CommitUncertain("ProducerFenced")


async def goes_on(pulse):
    while True:
        pulse.running()
        await asyncio.sleep(0.01)


async def hangs(_):
    await asyncio.Future()


@pytest.mark.parametrize("then", [is_fenced, goes_on, hangs])
def test_a_lost_stage_that_absorbs_its_cancellation_does_not_hold_up_the_next(then, monkeypatch):
    monkeypatch.setattr(supervisor, "RESTART_DELAY_S", 0)
    monkeypatch.setattr(supervisor, "CANCEL_AGAIN_S", 0.1 if then is hangs else 60)
    started = asyncio.Queue()

    async def stage(_, number, pulse):
        started.put_nowait(number)
        if number:
            await hangs(pulse)
        with suppress(asyncio.CancelledError):
            await hangs(pulse)
        await then(pulse)

    async def run():
        context = SimpleNamespace(app=Mock(), observer=SimpleNamespace(stages={}, ready=False))
        boss = Supervisor(context, Mock(), pytest.fail)
        boss._guard_state = boss._publish_offsets = AsyncMock()
        supervising = asyncio.create_task(boss.run())
        for number in 0, 1:
            boss._wanted = lambda number=number: [Stage(f"shard-{number}", stage, number)]
            await boss._on_revoked()
            await boss._on_assigned()
            assert await asyncio.wait_for(started.get(), 5) == number
        assert list(context.observer.stages) == ["shard-1"]
        supervising.cancel()

    asyncio.run(run())
