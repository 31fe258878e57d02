"""One streaming system running against a broker: feeding it, timing it and checking what it wrote."""

import asyncio
import secrets
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from aiokafka import AIOKafkaProducer, TopicPartition

from benchmarks.contenders import Contender, Launch
from benchmarks.harness import BenchmarkFailed, Child, note, require, scratch
from benchmarks.workloads import Workload, check_answers
from stream_app.kafka.cluster import Cluster
from stream_app.kafka.local_broker import LocalBroker
from stream_app.kafka.producer import BATCH_BYTES, append, open_producer
from stream_app.kafka.reader import Reader
from stream_app.kafka.topics import Topic, ensure_topics

STALL_S = 90
SETTLE_S = 1.5


class Drain(NamedTuple):
    events: int
    wall: float
    cpu: float
    peak_mb: float

    @property
    def rate(self) -> float:
        return self.events / self.wall

    @property
    def rate_per_cpu(self) -> float:
        return self.events / self.cpu


@contextmanager
def broker_at(address: str | None) -> Iterator[str]:
    """That broker, or else a new one on loopback."""
    with ExitStack() as stack:
        if not address:
            folder = stack.enter_context(tempfile.TemporaryDirectory(dir=scratch("runs")))
            broker = LocalBroker(Path(folder), settings={"log.segment.delete.delay.ms": 1000})
            address = stack.enter_context(broker).address
        yield address


def records_of(
    events: pl.DataFrame, key: str, write: Callable[[pl.DataFrame], list[bytes]] | None = None
) -> list[tuple[bytes, bytes]]:
    keys = events[key].cast(pl.String).cast(pl.Binary).to_list()
    return list(
        zip(keys, write(events) if write else events.write_ndjson().encode().splitlines(), strict=True)
    )


@dataclass
class Arena:
    contender: Contender
    workload: Workload
    app: str
    child: Child
    cluster: Cluster
    reader: Reader

    @property
    def inputs(self) -> TopicPartition:
        return TopicPartition(f"{self.app}.transactions", 0)

    @property
    def scores(self) -> TopicPartition:
        return TopicPartition(f"{self.app}.scores", 0)

    async def end(self, partition: TopicPartition) -> int:
        """The offset up to which records are committed."""
        return await self.reader.end(partition)

    async def drain(
        self,
        events: pl.DataFrame,
        answers: pl.DataFrame | None = None,
        probe: Callable[[], object] = lambda: None,
    ) -> Drain:
        """Time a backlog from the moment when it appears, all at once, to the commit of its last score.

        CPU time runs until the output has been still for a while, to include deferred writes of state.
        `probe` is called at both readings of it.
        """
        first_input, first_score = await self.end(self.inputs), await self.end(self.scores)
        target = first_score + self.workload.accepted(events)
        options = {"transactional_id": f"{self.app}.load", "transaction_timeout_ms": 600_000}
        async with open_producer(self.cluster, max_batch_size=BATCH_BYTES, **options) as producer:
            await self._load(producer, events)
            probe()
            cpu, start = self.child.cpu(), time.perf_counter()
            await producer.commit_transaction()
        commits = await self._watch(target)
        cpu, peak_mb = self.child.cpu() - cpu, self.child.peak_mb()
        probe()

        last = target - 1
        if answers is not None:
            parts = []
            async for records in self.reader.read(self.scores, first_score, max(commits)):
                parts.append(self.parse([record.value for record in records]))
                last = records[-1].offset
            self.check(pl.concat(parts), answers, first_input)
        return Drain(len(events), min(at for end, at in commits.items() if end > last) - start, cpu, peak_mb)

    async def fill(self, pieces: Iterable[pl.DataFrame]) -> None:
        """Send a backlog of any size without waiting for scores, and then wait for its last event's."""
        target = await self.end(self.scores)
        async with open_producer(self.cluster, max_batch_size=BATCH_BYTES) as producer:
            for piece in pieces:
                self.child.check()
                await append(producer, *self.inputs, records_of(piece, self.workload.key))
                target += len(piece)
        last_input = await self.end(self.inputs) - 1
        while True:  # markers of transactions take offsets too, so the target can be passed early
            end = max(await self._watch(target))
            if last_input in (await self.scored(max(end - 100, 0), end))["offset"]:
                return
            target = end + 1

    async def scored(self, start: int, end: int) -> pl.DataFrame:
        """The score messages between these offsets, of which there must be some."""
        batches = self.reader.read(self.scores, start, end)
        return pl.concat([self.parse([record.value for record in records]) async for records in batches])

    def parse(self, messages: list[bytes]) -> pl.DataFrame:
        spec = self.workload.spec
        features = {name: pl.Boolean if spec.kinds[name] == "bool" else pl.Float64 for name in spec.features}
        schema = {
            "score": pl.Float64,
            "source": pl.Struct({"offset": pl.Int64}),
            "features": pl.Struct(features),
        }
        return pl.read_ndjson(b"\n".join(messages), schema=schema).unnest("source", "features")

    def check(self, found: pl.DataFrame, answers: pl.DataFrame, first_input: int) -> None:
        """Require one score for each input, with the features and the score of an offline replay."""
        who, found = self.contender.title, found.sort("offset")
        offsets = pl.DataFrame({"offset": first_input + np.arange(len(answers))})
        check_answers(who, found, offsets, 0)
        exact = answers if self.contender.scores == "float64" else answers.drop("score")
        check_answers(who, found, exact, self.contender.tolerance)
        if self.contender.scores == "float32":  # rounding sends a few rows down another branch of a tree
            close = np.isclose(found["score"], answers["score"], rtol=1e-3, atol=1e-6).mean()
            require(close > 0.95, f"only {close:.1%} of the scores of {who} are right")

    async def _load(self, producer: AIOKafkaProducer, events: pl.DataFrame) -> None:
        await producer.begin_transaction()
        for part in events.iter_slices(100_000):
            await append(producer, *self.inputs, records_of(part, self.workload.key, self.contender.write))

    async def _watch(self, target: int) -> dict[int, float]:
        """When each committed end of the scores was first seen, until it stands still at or past `target`."""
        seen: dict[int, float] = {}
        while True:
            self.child.check()
            end, now = await self.end(self.scores), time.perf_counter()
            still = now - seen.setdefault(end, now)
            if end >= target and still > SETTLE_S:
                return seen
            if still > STALL_S:
                raise BenchmarkFailed(self.child.describe(f"wrote nothing for {STALL_S} s"))
            await asyncio.sleep(0.02)


@asynccontextmanager
async def enter(broker: str, contender: Contender, workload: Workload) -> AsyncIterator[Arena]:
    """Start a contender on new topics of one partition, and afterwards stop it and delete them."""
    app, cluster = f"bench-{secrets.token_hex(4)}", Cluster(broker)
    with tempfile.TemporaryDirectory(dir=scratch("runs")) as folder:
        command = contender.command(Launch(broker, app, workload, Path(folder, "state")))
        note(f"running {contender.title} on {workload.name}")
        await ensure_topics(cluster, [Topic(f"{app}.transactions"), Topic(f"{app}.scores")])
        try:
            with Child(command, Path(folder, "log")) as child:
                async with Reader(cluster) as reader:
                    yield Arena(contender, workload, app, child, cluster, reader)
        finally:
            async with cluster.admin() as admin:
                await admin.delete_topics([name for name in await admin.list_topics() if app in name])
