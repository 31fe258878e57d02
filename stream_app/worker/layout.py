"""An app's internal topics, and the guards that keep a worker off state that is not its own."""

from dataclasses import dataclass
from secrets import token_hex

from aiokafka import TopicPartition

from stream_app.engine import differences
from stream_app.errors import InputError
from stream_app.kafka.clients import open_producer, patience
from stream_app.kafka.cluster import Cluster
from stream_app.kafka.topics import WEEK_MS, Topic, Topics, ensure_topics, partition_counts, retention_ms
from stream_app.spec import TRANSACTIONS, Spec
from stream_app.worker.reader import Reader
from stream_app.worker.records import POSITION_KEY, PROGRESS_KEY, Manifest, Position, Progress, dump, load

MAX_SHARDS = 16
HOUR_MS = 3_600_000
TOMBSTONE_LIFE_MS = WEEK_MS

SCORES, REJECTS = "scores", "rejects"
MANIFEST, COMMANDS, JOURNAL, PARTS, PROGRESS = "manifest", "commands", "journal", "parts", "progress"
INTAKE, HISTORY = "intake-changelog", "history-changelog"
ROLES = (SCORES, REJECTS, MANIFEST, COMMANDS, JOURNAL, PARTS, PROGRESS, INTAKE, HISTORY)

# Kafka compacts only segments that it has closed, and by default a segment is 1 GB or a week.
_COMPACTED = {
    "segment.bytes": str(64 << 20),
    "segment.ms": str(HOUR_MS),
    "delete.retention.ms": str(TOMBSTONE_LIFE_MS),
}
_REBUILD = "Backfill a new --app beside this one, then move consumers to it (see docs/live.md)"


@dataclass(frozen=True)
class Layout:
    """Where a running app keeps each thing."""

    cluster: Cluster
    topics: Topics
    manifest: Manifest
    counts: dict[str, int]  # partitions by topic

    @property
    def shards(self) -> int:
        return self.manifest.shards

    def partition(self, role: str, number: int = 0) -> TopicPartition:
        return TopicPartition(self.topics[role], number)

    def partitions(self, role: str) -> list[TopicPartition]:
        return [self.partition(role, number) for number in range(self.counts.get(self.topics[role], 0))]

    def parts(self, scorer: int, shard: int) -> TopicPartition:
        """Each pair has its own partition, so a scorer holds back a fast shard just by not reading it."""
        return self.partition(PARTS, scorer * self.shards + shard)

    def outcome(self, role: str, source_partition: int) -> TopicPartition:
        """Records that shared an input partition share one for their scores, and one for their rejects."""
        return self.partition(role, source_partition % self.counts[self.topics[role]])

    async def position(self, reader: Reader) -> Position | None:
        stored = await reader.latest(self.partition(INTAKE), POSITION_KEY)
        return None if stored is None else load(stored, Position)

    async def progress(self, reader: Reader, scorer: int, committed: bool = True) -> Progress:
        stored = await reader.latest(self.partition(PROGRESS, scorer), PROGRESS_KEY, committed)
        return Progress(scorer, [0] * self.shards) if stored is None else load(stored, Progress)

    async def next_turns(self, reader: Reader) -> list[int]:
        """Each scorer's; none with one shard, where an entry and its scores commit together."""
        scorers = range(self.shards if self.shards > 1 else 0)
        return [(await self.progress(reader, scorer)).turn for scorer in scorers]


async def create_layout(cluster: Cluster, topics: Topics, spec: Spec, shards: int | None) -> Layout:
    """Join the app, or found it. Without `shards`, a new app has one and an old app keeps its own."""
    if shards is not None and not 1 <= shards <= MAX_SHARDS:
        raise InputError(f"--shards must be from 1 to {MAX_SHARDS}")
    if taken := set(spec.streams) & set(ROLES):
        raise InputError(f"reference.{taken.pop()}: the worker has a topic of this name; choose another")
    topics.check([*spec.streams, *ROLES])

    await ensure_topics(cluster, [Topic(topics[MANIFEST], compact=True)])
    if (manifest := await _read_manifest(cluster, topics)) is None:
        # Workers that start together each propose one, under its own key. The first record wins.
        proposal = Manifest(token_hex(6), shards or 1, definitions_of(spec))
        async with patience("founding the app"), open_producer(cluster) as producer:
            await producer.send_and_wait(topics[MANIFEST], dump(proposal), proposal.identity.encode(), 0)
        manifest = await _read_manifest(cluster, topics) or proposal
    require_same_history(manifest, spec, topics.app)
    if shards not in (None, manifest.shards):
        raise InputError(
            f"app {topics.app} keeps its state in {manifest.shards} shard(s), not {shards}. "
            f"Leave out --shards to join it. To change the count: {_REBUILD}"
        )

    kept_ms = retention_ms(spec)
    counts = await ensure_topics(
        cluster, [Topic(topics[name], retention_ms=kept_ms) for name in spec.streams]
    )
    width = counts[topics[TRANSACTIONS]]
    outcomes = [Topic(topics[role], width, retention_ms=kept_ms) for role in (SCORES, REJECTS)]
    internal = _internal_topics(topics, manifest.shards)
    counts |= await ensure_topics(cluster, [*outcomes, *internal])
    for topic in internal:
        if counts[topic.name] != topic.partitions:
            raise InputError(
                f"topic {topic.name} has {counts[topic.name]} partition(s), and with "
                f"{manifest.shards} shard(s) it needs {topic.partitions}"
            )
    return Layout(cluster, topics, manifest, counts)


async def find_layout(cluster: Cluster, topics: Topics) -> Layout | None:
    """The app as its workers left it, if any has run. Creates nothing."""
    async with cluster.admin() as admin:
        counts = await partition_counts(admin)
    if topics[MANIFEST] not in counts or topics[INTAKE] not in counts:
        return None
    manifest = await _read_manifest(cluster, topics)
    return Layout(cluster, topics, manifest, counts) if manifest else None


async def open_layout(cluster: Cluster, topics: Topics) -> Layout:
    if layout := await find_layout(cluster, topics):
        return layout
    raise InputError(f"no worker has run app {topics.app} on this cluster: check --app and --broker")


def definitions_of(spec: Spec) -> dict[str, str]:
    """What every model of an app must share. That includes defaults, since the shards fill those in."""
    defaults = {name: f" default={f.default!r}" for name, f in spec.history.items() if f.default is not None}
    return {name: text + defaults.get(name, "") for name, text in spec.history_definitions.items()}


def require_same_history(manifest: Manifest, spec: Spec, app: str) -> None:
    if changes := differences(manifest.definitions, definitions_of(spec)):
        raise InputError(f"app {app} holds state for other history: {changes}. {_REBUILD}")


def _internal_topics(topics: Topics, shards: int) -> list[Topic]:
    # `verify` starts from an uncompacted checkpoint once the journal's start has expired.
    verifiable = _COMPACTED | {"min.compaction.lag.ms": str(HOUR_MS)}
    wanted = [
        Topic(topics[COMMANDS]),
        Topic(topics[JOURNAL]),
        Topic(topics[HISTORY], shards, compact=True, config=verifiable),
        Topic(topics[INTAKE], compact=True, config=_COMPACTED),
    ]
    if shards > 1:
        wanted.append(Topic(topics[PARTS], shards * shards))
        wanted.append(Topic(topics[PROGRESS], shards, compact=True, config=_COMPACTED))
    return wanted


async def _read_manifest(cluster: Cluster, topics: Topics) -> Manifest | None:
    partition = TopicPartition(topics[MANIFEST], 0)
    async with Reader(cluster) as reader:
        async for records in reader.read(
            partition, await reader.start(partition), await reader.end(partition)
        ):
            return load(records[0].value, Manifest)
    return None
