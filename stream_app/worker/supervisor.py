"""Runs the stages that Faust's assignor gives this worker, and starts one again when it can recover."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, NamedTuple

from aiokafka.errors import KafkaError

from stream_app.errors import Halted, OffsetGone, StateDamaged
from stream_app.kafka.reader import Reader
from stream_app.kafka.transactions import CommitUncertain
from stream_app.protocol.integrity import lost_state
from stream_app.protocol.layout import HISTORY, INTAKE, REBUILD
from stream_app.worker import stages
from stream_app.worker.context import Context
from stream_app.worker.watchdog import Watchdog

log = logging.getLogger(__name__)

GROUP = "joining the consumer group"
RESTART_DELAY_S = 1
FINISH_S, POLL_S = 8, 0.05
GUARD_S = 2
CANCEL_AGAIN_S = 10  # longer than a stage takes to close
PUBLISH_S, PUBLISH_AGAIN_S = 1, 600
MAX_FAILURES, FAILURE_WINDOW_S = 6, 60
STAND_BY = {role: partial(stages.stand_by, role) for role in (INTAKE, HISTORY)}


class Stage(NamedTuple):
    name: str
    run: Callable[[Context, int, stages.Pulse], Coroutine[Any, Any, None]]
    number: int


class Supervisor:
    def __init__(self, context: Context, watchdog: Watchdog, fail: Callable[[BaseException], None]) -> None:
        self._context, self._watchdog, self._fail = context, watchdog, fail
        self._tasks: dict[Stage, asyncio.Task[None]] = {}
        self._assigned = asyncio.Event()
        self._settled = asyncio.Event()  # `_tasks` is what the group last agreed on
        self._rebalancing = True
        context.app.on_partitions_revoked.connect(self._on_revoked)
        context.app.on_partitions_assigned.connect(self._on_assigned)
        watchdog.beat(GROUP)

    async def run(self) -> None:
        chores = [asyncio.create_task(chore) for chore in (self._guard_state(), self._publish_offsets())]
        try:
            while True:
                await self._assigned.wait()
                self._assigned.clear()
                await self._run_only(self._wanted())
                if not self._rebalancing and not self._assigned.is_set():
                    self._settled.set()
                    self._update_readiness()
        finally:
            for chore in chores:
                chore.cancel()
            await asyncio.gather(*chores, return_exceptions=True)
            await self._run_only([])

    async def finish(self) -> None:
        """Before a clean stop: score and save what has been journalled, as the journal will expire."""
        context = self._context
        context.stopping = True
        try:
            async with asyncio.timeout(FINISH_S), Reader(context.layout.cluster) as reader:
                await self._finished(reader)
                if context.offsets:
                    await context.app.publish_offsets(context.offsets)
        except TimeoutError, KafkaError, Halted:
            log.warning("stopping with unsaved entries: a worker must run again before the journal expires")

    async def _finished(self, reader: Reader) -> None:
        """Intake's owner waits for all shards, and takes over any that stop first. Others wait for theirs."""
        layout, names = self._context.layout, {stage.name for stage in self._tasks}
        shards = [n for n in range(layout.shards) if names & {"intake", f"shard-{n}"}]
        while any(stage.name == "intake" for stage in self._tasks) and not self._context.intake_paused:
            await asyncio.sleep(POLL_S)
        if shards and (position := await layout.position(reader)):
            for number in shards:
                while not await layout.has_finished(reader, number, position):
                    await asyncio.sleep(POLL_S)

    async def _guard_state(self) -> None:
        """A topic that is only written would otherwise be missed when it is needed, and not before."""
        while True:
            try:
                async with Reader(self._context.layout.cluster) as reader:
                    while not (lost := await lost_state(self._context.layout, reader)):
                        await asyncio.sleep(GUARD_S)
                return self._fail(Halted(lost[0]))
            except KafkaError, Halted:  # an outage is left to the stages
                await asyncio.sleep(GUARD_S)

    async def _publish_offsets(self) -> None:
        published, again_at = None, 0.0
        while True:
            await asyncio.sleep(PUBLISH_S)
            offsets = self._context.offsets
            due = offsets != published or time.monotonic() > again_at  # or Kafka would expire them
            if offsets and due and await self._context.app.publish_offsets(offsets):
                published, again_at = offsets, time.monotonic() + PUBLISH_AGAIN_S

    async def _on_revoked(self, *_: Any, **__: Any) -> None:
        self._rebalancing = True
        self._settled.clear()
        self._watchdog.beat(GROUP)

    async def _on_assigned(self, *_: Any, **__: Any) -> None:
        self._rebalancing = False
        self._watchdog.forget(GROUP)
        self._assigned.set()

    def _wanted(self) -> list[Stage]:
        layout, assignor = self._context.layout, self._context.app.assignor
        active, standby = assignor.assigned_actives(), assignor.assigned_standbys()
        wanted = []
        # The assignor keeps topics with as many partitions together, so a lone shard is where intake is.
        if layout.partition(INTAKE) in active:
            wanted.append(Stage("intake", stages.score_alone if layout.shards == 1 else stages.run_intake, 0))
        elif layout.partition(INTAKE) in standby:
            wanted.append(Stage("standby-intake", STAND_BY[INTAKE], 0))
        for number in range(layout.shards):
            if layout.partition(HISTORY, number) in active:
                if layout.shards > 1:
                    wanted.append(Stage(f"shard-{number}", stages.run_shard, number))
                    wanted.append(Stage(f"scorer-{number}", stages.run_scorer, number))
            elif layout.partition(HISTORY, number) in standby:
                wanted.append(Stage(f"standby-shard-{number}", STAND_BY[HISTORY], number))
        return wanted

    async def _run_only(self, wanted: list[Stage]) -> None:
        observer = self._context.observer
        lost = {stage: self._tasks.pop(stage) for stage in list(self._tasks) if stage not in wanted}
        while running := [task for task in lost.values() if not task.done()]:
            for task in running:
                task.cancel()
            await asyncio.wait(running, timeout=CANCEL_AGAIN_S)
        for stage in lost:
            self._watchdog.forget(stage.name)
            del observer.stages[stage.name]
        for stage in wanted:
            if stage not in self._tasks:
                self._watchdog.beat(stage.name)
                self._set_state(stage, "recovering")
                self._tasks[stage] = asyncio.create_task(self._keep_running(stage))

    async def _keep_running(self, stage: Stage) -> None:
        def beat() -> None:
            if stage not in self._tasks:  # Faust and aiokafka can each absorb a cancellation
                raise asyncio.CancelledError
            self._watchdog.beat(stage.name)

        def running() -> None:
            beat()
            if self._context.observer.stages[stage.name] != "running":
                self._set_state(stage, "running")

        pulse = stages.Pulse(beat, running)
        failures: deque[float] = deque(maxlen=MAX_FAILURES)
        damages = set()
        while stage in self._tasks:
            # Starting fences the other owner, so only a worker that knows it is the owner may.
            await self._settled.wait()
            try:
                await stage.run(self._context, stage.number, pulse)
                raise asyncio.CancelledError  # a stage has no end, unless Faust's stream absorbed this
            except (CommitUncertain, OffsetGone, StateDamaged, KafkaError) as error:
                # A stage that lost its place in a topic finds the cause as it starts again.
                reason = f"{type(error).__name__}: {error}"
                if reason in damages:
                    words = f"{stage.name} finds the same damage in state restored from Kafka: {error}"
                    return self._fail(Halted(f"{words}. {REBUILD}"))
                damages = {reason} if isinstance(error, StateDamaged) else set()
                if not getattr(error, "retriable", False):  # an outage is left to the watchdog
                    failures.append(time.monotonic())
                if len(failures) == MAX_FAILURES and failures[-1] - failures[0] < FAILURE_WINDOW_S:
                    return self._fail(Halted(f"{stage.name} keeps failing: {reason}"))
            except Exception as error:
                return self._fail(error)
            log.warning("recovering from Kafka", extra={"stage": stage.name, "reason": reason})
            self._watchdog.trouble(stage.name, reason)
            self._set_state(stage, "recovering")
            await asyncio.sleep(RESTART_DELAY_S)

    def _set_state(self, stage: Stage, state: str) -> None:
        self._context.observer.stages[stage.name] = state
        log.info(state, extra={"stage": stage.name})
        self._update_readiness()

    def _update_readiness(self) -> None:
        observer = self._context.observer
        serving = all(
            state == "running" for name, state in observer.stages.items() if not name.startswith("standby")
        )
        ready = serving and (observer.ready or self._settled.is_set())
        if ready and not observer.ready:
            log.info("ready", extra={"stages": sorted(observer.stages)})
        observer.ready = ready
