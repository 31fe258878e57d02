"""A worker's own view of its app's health, kept up to date from Kafka."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import Future
from contextlib import asynccontextmanager
from typing import NamedTuple, NoReturn

from aiokafka.errors import KafkaError

from stream_app.errors import HithertoError
from stream_app.kafka.cluster import Cluster
from stream_app.kafka.reader import Reader
from stream_app.kafka.topics import Topics
from stream_app.observe.flow import Flow, FlowMeter
from stream_app.observe.health import Facts, Problem, problems_of
from stream_app.observe.observer import Observer
from stream_app.observe.recent import Recent, Sampler
from stream_app.protocol.layout import Layout, open_layout

log = logging.getLogger(__name__)

LOOK_S, SAMPLE_S = 1, 2
SILENT_S = 5
RECONNECT_S = 20
MAX_SAMPLE_S = 30
SAMPLING_SHARE = 0.01  # of one core: an app with many partitions is sampled less often


class Health(NamedTuple):
    problems: list[Problem]
    lags: dict[str, int | None]  # of the whole app, by stage; None is unknown

    @property
    def ready(self) -> bool:
        return not any(problem.blocking for problem in self.problems)

    @property
    def status(self) -> str:
        if self.ready:
            return "degraded" if self.problems else "ready"
        return "starting" if self.problems[0].code == "starting" else "blocked"


class Watch:
    """It looks from its own thread: on the worker's loop, each request would wait for a whole batch."""

    def __init__(self, observer: Observer, cluster: Cluster, topics: Topics) -> None:
        self._observer, self._cluster, self._topics = observer, cluster, topics
        self._flow: Flow | None = None
        self._recent: Recent | None = None
        self._heard_at = time.monotonic()
        self._failure: str | None = None

    def health(self) -> Health:
        """Judged when asked for, so that a look that never ends shows as well as one that fails."""
        observer, flow = self._observer, self._flow
        lags: dict[str, int | None] = {"intake": None}
        if (silent_s := time.monotonic() - self._heard_at) > SILENT_S:
            cause = self._failure or f"no answer from {self._cluster.broker}"
            facts = Facts(
                silence=f"this worker has been cut off from Kafka for {silent_s:.0f} seconds: {cause}"
            )
        else:
            facts = Facts(flow, self._recent)
            if flow:
                lags = {"intake": sum(flow.lag.values()), "journal": flow.unscored_entries}
        return Health(problems_of(facts._replace(starting=None if observer.ready else observer.stages)), lags)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        stop: Future[None] = Future()
        thread = asyncio.create_task(asyncio.to_thread(asyncio.run, self._run(stop)))
        try:
            yield
        finally:
            stop.set_result(None)
            await thread

    async def _run(self, stop: Future[None]) -> None:
        tasks = [asyncio.create_task(self._keep(job)) for job in (self._measure, self._sample)]
        await asyncio.wrap_future(stop)
        while not all(task.done() for task in tasks):  # aiokafka can absorb a cancellation
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks, timeout=LOOK_S)

    async def _keep(self, job: Callable[[Layout, Reader], Awaitable[NoReturn]]) -> None:
        logged = None
        while True:
            try:
                layout = await asyncio.wait_for(open_layout(self._cluster, self._topics), RECONNECT_S)
                async with Reader(self._cluster) as reader:
                    await job(layout, reader)
            except TimeoutError:
                failure = None
            except Exception as error:  # the text of any other error might quote a record
                known = isinstance(error, HithertoError | KafkaError)
                failure = str(error) if known else type(error).__name__
            if failure and failure != logged:
                log.warning("cannot check the app's health", extra={"reason": failure})
            self._failure = logged = failure
            await asyncio.sleep(LOOK_S)

    async def _measure(self, layout: Layout, reader: Reader) -> NoReturn:
        meter = FlowMeter(layout, reader)
        while True:
            self._flow = await asyncio.wait_for(meter.look(), RECONNECT_S)
            self._heard_at, self._failure = time.monotonic(), None
            await asyncio.sleep(LOOK_S)

    async def _sample(self, _: Layout, reader: Reader) -> NoReturn:
        sampler = Sampler(reader, self._topics)
        while True:
            spent_s = time.thread_time()
            offsets = self._flow.position.offsets if self._flow else {}
            self._recent = await sampler.look(offsets, self._observer.scorer.model)
            rest_s = (time.thread_time() - spent_s) / SAMPLING_SHARE
            await asyncio.sleep(min(max(SAMPLE_S, rest_s), MAX_SAMPLE_S))
