"""Founding an app or joining it, and the guards that keep a worker off state that is not its own."""

from dataclasses import replace
from secrets import token_hex

import msgspec
from aiokafka import TopicPartition

from stream_app.errors import Halted, InputError
from stream_app.kafka.client import patience
from stream_app.kafka.cluster import Cluster
from stream_app.kafka.producer import open_producer
from stream_app.kafka.reader import Reader
from stream_app.kafka.topics import (
    WEEK_MS,
    Topic,
    Topics,
    checked_settings,
    ensure_topics,
    partition_counts,
    retention_ms,
)
from stream_app.protocol.layout import (
    COMMANDS,
    HISTORY,
    INTAKE,
    JOURNAL,
    MANIFEST,
    PARTS,
    PROGRESS,
    REBUILD,
    REJECTS,
    ROLES,
    SCORES,
    Layout,
    definitions_of,
    read_manifest,
    read_position,
    require_same_history,
    require_same_topics,
    with_inputs,
)
from stream_app.protocol.records import MANIFEST_KEY, AppManifest, dump, load
from stream_app.spec import TRANSACTIONS, Spec

MAX_SHARDS = 16
HOUR_MS = 3_600_000

# Kafka compacts only segments that it has closed, and by default a segment is 1 GB or a week.
_COMPACTED = {"segment.bytes": str(64 << 20), "segment.ms": str(HOUR_MS), "delete.retention.ms": str(WEEK_MS)}


async def create_layout(cluster: Cluster, topics: Topics, spec: Spec, shards: int | None) -> Layout:
    """Join the app, or found it. Without `shards`, a new app has one and an old app keeps its own."""
    if shards is not None and not 1 <= shards <= MAX_SHARDS:
        raise InputError(f"--shards must be from 1 to {MAX_SHARDS}")
    if taken := set(spec.streams) & set(ROLES):
        raise InputError(
            f"{spec.stream[taken.pop()].key}: the worker has a topic of this name; choose another"
        )
    topics.check(spec, ROLES)

    await ensure_topics(cluster, [own := Topic(topics[MANIFEST], compact=True)])
    async with cluster.admin() as admin:
        existing = await partition_counts(admin)
    async with Reader(cluster) as reader:
        if (manifest := await read_manifest(reader, topics)) is None:
            # Workers that start together each propose one, under its own key. The first record wins.
            intake = TopicPartition(topics[INTAKE], 0)
            copy = await reader.latest(intake, MANIFEST_KEY) if intake.topic in existing else None
            proposal = (
                load(copy, AppManifest)
                if copy
                else AppManifest(token_hex(6), shards or 1, definitions_of(spec))
            )
            await _publish(cluster, topics, proposal, proposal.identity)
            manifest = await read_manifest(reader, topics) or proposal
        _require_fit(manifest, topics, spec, shards)
        await require_same_topics(manifest, reader)
        position = await read_position(reader, topics) if topics[INTAKE] in existing else None
        topics = (
            with_inputs(topics, position) if position else await _share_inputs(reader, topics, spec, existing)
        )

        topics.check(spec, ROLES)

        kept_ms = retention_ms(spec)
        counts = await ensure_topics(
            cluster, [Topic(name, retention_ms=kept_ms) for name in topics.readers(spec)]
        )
        width = counts[topics[TRANSACTIONS]]
        outcomes = [Topic(topics[role], width, retention_ms=kept_ms) for role in (SCORES, REJECTS)]
        internal = _internal_topics(topics, manifest.shards)
        counts |= await ensure_topics(cluster, [*outcomes, *internal.values()])
        for topic in internal.values():
            if counts[topic.name] != topic.partitions:
                raise InputError(
                    f"topic {topic.name} has {counts[topic.name]} partition(s), and with "
                    f"{manifest.shards} shard(s) it needs {topic.partitions}"
                )
        settings = await checked_settings(cluster, [own, *outcomes, *internal.values()])
        if not manifest.topics:
            roles = internal.keys() - {COMMANDS}
            found = await reader.identities([topics[role] for role in roles], wait=True)
            ids = {role: (topics[role], found.topics[topics[role]]) for role in sorted(roles)}
            manifest = msgspec.structs.replace(manifest, cluster=found.cluster, topics=ids)
            await _publish(cluster, topics, manifest, "topics")
    return Layout(cluster, topics, manifest, counts, settings)


async def _publish(cluster: Cluster, topics: Topics, manifest: AppManifest, key: str) -> None:
    async with patience("founding the app"), open_producer(cluster) as producer:
        await producer.send_and_wait(topics[MANIFEST], dump(manifest), key.encode(), 0)


def _require_fit(manifest: AppManifest, topics: Topics, spec: Spec, shards: int | None) -> None:
    require_same_history(manifest, spec, topics.app)
    if shards not in (None, manifest.shards):
        raise InputError(
            f"app {topics.app} keeps its state in {manifest.shards} shard(s), not {shards}. "
            f"Leave out --shards to join it. To change the count: {REBUILD}"
        )
    for role, (name, _) in manifest.topics.items():
        if topics[role] != name:
            raise InputError(f"app {topics.app} keeps its {role} in {name}: give --topic {role}={name}")


async def _share_inputs(reader: Reader, topics: Topics, spec: Spec, existing: dict[str, int]) -> Topics:
    """A new app on another's transactions reads that app's other inputs too, unless told otherwise."""
    unnamed = [stream for stream in spec.streams if stream not in topics.renamed]
    apps = [name.removesuffix(f".{INTAKE}") for name in existing if name.endswith(f".{INTAKE}")]
    for other in map(Topics, sorted(apps) if unnamed and TRANSACTIONS not in unnamed else ()):
        try:
            position = await read_position(reader, other)
        except Halted, InputError:  # it may be another team's, which we have no right to read
            continue
        if position and topics[TRANSACTIONS] in position.offsets:
            theirs = with_inputs(other, position)
            shared = {stream: theirs[stream] for stream in unnamed if theirs[stream] in position.offsets}
            return replace(topics, renamed=shared | dict(topics.renamed))
    return topics


def _internal_topics(topics: Topics, shards: int) -> dict[str, Topic]:
    # `verify` starts from an uncompacted checkpoint once the journal's start has expired.
    verifiable = _COMPACTED | {"min.compaction.lag.ms": str(HOUR_MS)}
    expiring = _COMPACTED | {"max.compaction.lag.ms": str(WEEK_MS)}  # so that what leaves the ledger goes
    wanted = {
        COMMANDS: Topic(topics[COMMANDS]),
        JOURNAL: Topic(topics[JOURNAL]),
        HISTORY: Topic(topics[HISTORY], shards, compact=True, tuning=verifiable),
        INTAKE: Topic(topics[INTAKE], compact=True, tuning=expiring),
    }
    if shards > 1:
        wanted[PARTS] = Topic(topics[PARTS], shards * shards)
        wanted[PROGRESS] = Topic(topics[PROGRESS], shards, compact=True, tuning=_COMPACTED)
    return wanted
