"""An app's topics by role, and what they record about the app."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from hashlib import sha256

import msgspec
from aiokafka import TopicPartition

from stream_app.engine import differences
from stream_app.errors import Halted, InputError
from stream_app.kafka.cluster import Cluster
from stream_app.kafka.reader import Reader
from stream_app.kafka.record_batches import MAX_HEADER_BYTES
from stream_app.kafka.topics import MESSAGE_BYTES, Topics, partition_counts
from stream_app.messages import MAX_OUTCOME_BYTES
from stream_app.protocol.envelopes import MAX_KEY_BYTES
from stream_app.protocol.records import (
    CHECKPOINT_KEY,
    POSITION_KEY,
    PROGRESS_KEY,
    AppManifest,
    Checkpoint,
    Position,
    Progress,
    load,
)
from stream_app.spec import TRANSACTIONS, Spec

SCORES, REJECTS = "scores", "rejects"
MANIFEST, COMMANDS, JOURNAL, PARTS, PROGRESS = "manifest", "commands", "journal", "parts", "progress"
INTAKE, HISTORY = "intake-changelog", "history-changelog"
ROLES = (SCORES, REJECTS, MANIFEST, COMMANDS, JOURNAL, PARTS, PROGRESS, INTAKE, HISTORY)

REBUILD = "Backfill a new --app beside this one, then move consumers to it (see docs/live.md)"


@dataclass(frozen=True)
class Layout:
    """Where a running app keeps each thing."""

    cluster: Cluster
    topics: Topics
    manifest: AppManifest
    counts: dict[str, int]  # partitions by topic
    settings: dict[str, dict[str, str]] = field(default_factory=dict)  # of the topics that a worker writes

    @property
    def shards(self) -> int:
        return self.manifest.shards

    def partition(self, role: str, number: int = 0) -> TopicPartition:
        return TopicPartition(self.topics[role], number)

    def partitions(self, role: str) -> list[TopicPartition]:
        return [self.partition(role, number) for number in range(self.counts.get(self.topics[role], 0))]

    def shares_topic(self, stream: str, streams: Iterable[str]) -> bool:
        """Whether its rejects must name it, to be told from those of another stream on its topic."""
        return stream != TRANSACTIONS and any(
            self.topics[s] == self.topics[stream] for s in streams if s != stream
        )

    def parts(self, scorer: int, shard: int) -> TopicPartition:
        """Each pair has its own partition, so a scorer holds back a fast shard just by not reading it."""
        return self.partition(PARTS, scorer * self.shards + shard)

    def outcome(self, role: str, source_partition: int) -> TopicPartition:
        """Records that shared an input partition share one for their scores, and one for their rejects."""
        return self.partition(role, source_partition % self.counts[self.topics[role]])

    @property
    def message_limits(self) -> dict[str, int]:
        return {
            name: int(found[MESSAGE_BYTES]) for name, found in self.settings.items() if MESSAGE_BYTES in found
        }

    def room_in(self, role: str) -> int:
        """The longest outcome that the topic takes beside any key and headers."""
        limit = self.message_limits.get(self.topics[role], 2 * MAX_OUTCOME_BYTES)
        return min(MAX_OUTCOME_BYTES, limit - MAX_KEY_BYTES - MAX_HEADER_BYTES - 200)

    async def position(self, reader: Reader) -> Position | None:
        return await read_position(reader, self.topics)

    async def progress(self, reader: Reader, scorer: int, committed: bool = True) -> Progress:
        stored = await reader.latest(self.partition(PROGRESS, scorer), PROGRESS_KEY, committed)
        return Progress(scorer, [0] * self.shards) if stored is None else load(stored, Progress)

    async def checkpoint(self, reader: Reader, shard: int) -> Checkpoint:
        stored = await reader.latest(self.partition(HISTORY, shard), CHECKPOINT_KEY)
        return Checkpoint() if stored is None else load(stored, Checkpoint)

    async def has_finished(self, reader: Reader, shard: int, position: Position) -> bool:
        """Whether a shard has saved, and its scorer scored, all that was journalled at that position."""
        scored = self.shards == 1 or (await self.progress(reader, shard)).turn >= position.turns
        return scored and (await self.checkpoint(reader, shard)).entries >= position.entries

    async def next_turns(self, reader: Reader) -> list[int]:
        """Each scorer's; none with one shard, where an entry and its scores commit together."""
        scorers = range(self.shards if self.shards > 1 else 0)
        return [(await self.progress(reader, scorer)).turn for scorer in scorers]


async def find_layout(cluster: Cluster, topics: Topics) -> Layout | None:
    """The app as its workers left it, if any has run. Creates nothing."""
    async with cluster.admin() as admin:
        counts = await partition_counts(admin)
    async with Reader(cluster) as reader:
        manifest = await read_manifest(reader, topics) if topics[MANIFEST] in counts else None
        if manifest:
            await require_same_topics(manifest, reader)
        if not manifest or topics[INTAKE] not in counts:
            return None
        return Layout(cluster, with_inputs(topics, await read_position(reader, topics)), manifest, counts)


async def open_layout(cluster: Cluster, topics: Topics) -> Layout:
    if layout := await find_layout(cluster, topics):
        return layout
    raise InputError(f"no worker has run app {topics.app} on this cluster: check --app and --broker")


def definitions_of(spec: Spec) -> dict[str, str]:
    """What every model of an app must share. That includes defaults, since the shards fill those in."""
    defaults = {name: f" default={f.default!r}" for name, f in spec.history.items() if f.default is not None}
    return {name: text + defaults.get(name, "") for name, text in spec.history_definitions.items()}


def require_same_history(manifest: AppManifest, spec: Spec, app: str) -> None:
    if changes := differences(manifest.definitions, definitions_of(spec)):
        raise InputError(f"app {app} holds state for other history: {changes}. {REBUILD}")


def require_open_to_backfill(position: Position, job: str) -> None:
    if job in position.backfills:
        return
    if position.backfilling:
        raise InputError(
            "another backfill is unfinished: run it again with the same files and options, or use a new --app"
        )
    if position.turns:
        raise InputError(
            "this app has already scored live transactions, and history cannot go in before them: "
            "backfill a new --app, then start its workers"
        )


def digest_of(definitions: dict[str, str]) -> str:
    return sha256(msgspec.json.encode(definitions, order="sorted")).hexdigest()[:16]


def with_inputs(topics: Topics, position: Position | None) -> Topics:
    """An input that is not named is the one that the app has been reading."""
    recorded = {role: name for role, (name, _) in position.inputs.items()} if position else {}
    return replace(topics, renamed=recorded | dict(topics.renamed))


async def read_position(reader: Reader, topics: Topics, committed: bool = True) -> Position | None:
    stored = await reader.latest(TopicPartition(topics[INTAKE], 0), POSITION_KEY, committed)
    return None if stored is None else load(stored, Position)


async def read_manifest(reader: Reader, topics: Topics) -> AppManifest | None:
    """The first proposal, with the ids of its topics if those have been added."""
    partition = TopicPartition(topics[MANIFEST], 0)
    found: list[AppManifest] = [
        load(record.value, AppManifest) async for record in reader.backwards(partition)
    ]
    return next((one for one in found if one.identity == found[-1].identity and one.topics), None) or (
        found[-1] if found else None
    )


async def require_same_topics(manifest: AppManifest, reader: Reader) -> None:
    if replaced := await replaced_topics(manifest, reader):
        raise Halted(replaced[0])


async def replaced_topics(manifest: AppManifest, reader: Reader) -> list[str]:
    cluster, ids = await reader.identities(name for name, _ in manifest.topics.values())
    if manifest.cluster and cluster != manifest.cluster:
        return [
            f"the app was founded on Kafka cluster {manifest.cluster}, and this is {cluster}: its stored "
            f"offsets mean nothing in a copy of its topics. {REBUILD}"
        ]
    return [
        f"topic {name} was deleted{' and created again' * (name in ids)}, and with it part of the app's "
        f"state. {REBUILD}"
        for name, known_id in manifest.topics.values()
        if name not in ids or (known_id and ids[name] != known_id)
    ]
