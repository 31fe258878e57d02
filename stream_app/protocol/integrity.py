"""Whether an app's topics are still the ones that it wrote and read."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from aiokafka import TopicPartition

from stream_app.errors import Halted
from stream_app.kafka.reader import Reader, describe
from stream_app.protocol import journal
from stream_app.protocol.layout import HISTORY, INTAKE, JOURNAL, REBUILD, SCORES, Layout, replaced_topics
from stream_app.protocol.records import Position

LOOKS, LOOK_AGAIN_S = 3, 0.5


class InputFault(NamedTuple):
    kind: str  # replaced, cut or expired
    topic: str
    partition: int | None
    words: str
    role: str = ""  # whose topic was replaced


async def faults_of(
    layout: Layout, reader: Reader, position: Position | None, deep: bool = False
) -> list[str]:
    """Each with its remedy."""
    inputs = await input_faults(layout, reader, position, deep) if position else []
    return [*await lost_state(layout, reader), *(fault.words for fault in inputs)]


async def require_state(layout: Layout, reader: Reader) -> None:
    if lost := await lost_state(layout, reader):
        raise Halted(lost[0])


async def lost_state(layout: Layout, reader: Reader) -> list[str]:
    async def look() -> list[str]:
        if replaced := await replaced_topics(layout.manifest, reader):
            return replaced
        # Compaction never moves the start of a topic. Only deleting does.
        changelogs = [*layout.partitions(INTAKE), *layout.partitions(HISTORY)]
        starts = {partition: await reader.start(partition) for partition in changelogs}
        return [
            f"the first {start:,} records of {describe(partition)} were deleted, and with them part of the "
            f"app's state. {REBUILD}"
            for partition, start in starts.items()
            if start
        ]

    return await _lasting(look)


async def input_faults(layout: Layout, reader: Reader, position: Position, deep: bool) -> list[InputFault]:
    """With `deep`, each partition's last record that was read is fetched, to see that it is still there."""

    async def look() -> list[InputFault]:
        ids = (await reader.identities(topic for topic, _ in position.inputs.values())).topics
        faults = []
        for role, (topic, known_id) in position.inputs.items():
            if layout.topics[role] != topic:
                words = (
                    f"the app reads its {role} from {topic}, not {layout.topics[role]}. Leave out that "
                    "--topic, or give it to `hitherto resume` to read the other topic from its beginning"
                )
            elif topic not in ids or (known_id and ids[topic] != known_id):
                words = (
                    f"topic {topic} was deleted{' and created again' * (topic in ids)}, so the stored "
                    "offsets mean nothing. Run `hitherto resume` to read the new topic from its beginning"
                )
            else:
                continue
            faults.append(InputFault("replaced", topic, None, words, role))
        for topic in position.offsets.keys() - {fault.topic for fault in faults}:
            held = await reader.partitions(topic)
            for number, offset in position.offsets[topic].items():
                if (source := TopicPartition(topic, number)) in held:
                    mark = position.marks.get(topic, {}).get(number) if deep else None
                    faults += await _offset_fault(reader, source, offset, mark)
        return faults

    return await _lasting(look)


async def entries_written(layout: Layout, reader: Reader) -> int:
    """At least how many journal entries the stored position must cover. Ask before reading it."""
    async for entry in journal.backwards(reader, layout.partition(JOURNAL)):
        return entry.number + 1
    if await reader.start(layout.partition(JOURNAL)):
        return 0  # it has all expired
    for partition in [] if SCORES in layout.topics.renamed else layout.partitions(SCORES):
        async for _ in reader.backwards(partition):
            return 1
    return 0


def require_position(layout: Layout, position: Position, written: int) -> None:
    if position.entries < written:
        raise Halted(
            f"{layout.topics[INTAKE]} has lost the app's position: it covers {position.entries} journal "
            f"entries, and the journal or the scores show more. Going on would score input twice. {REBUILD}"
        )


async def _offset_fault(
    reader: Reader, source: TopicPartition, offset: int, mark: tuple[int, int] | None
) -> list[InputFault]:
    start, end = await reader.start(source), await reader.end(source, committed=False)
    if offset < start:
        words = (
            f"input expired before it was read: offsets {offset} to {start - 1} of {describe(source)}. "
            "History lacks those events: backfill a new --app, or accept the gap by starting once with "
            "--skip-expired"
        )
        return [InputFault("expired", source.topic, source.partition, words)]
    if offset > end:
        cause = f"ends at offset {end}, before the {offset} that the app had reached"
    elif mark and await _rewritten(reader, source, *mark):
        cause = f"holds another record at offset {mark[0]} than the one that the app read"
    else:
        return []
    words = (
        f"{describe(source)} {cause}: Kafka has lost its end. Find the first offset that was written "
        f"since, and run `hitherto resume --at {source.topic}:{source.partition}=OFFSET`"
    )
    return [InputFault("cut", source.topic, source.partition, words)]


async def _rewritten(reader: Reader, source: TopicPartition, offset: int, timestamp: int) -> bool:
    held = await reader.start(source) <= offset < await reader.end(source)
    return held and any(
        r.timestamp != timestamp for r in await reader.records(source, range(offset, offset + 1))
    )


async def _lasting[T](look: Callable[[], Awaitable[list[T]]]) -> list[T]:
    """A broker that has just come back may answer from stale metadata, for a moment."""
    for _ in range(LOOKS - 1):
        if not await look():
            return []
        await asyncio.sleep(LOOK_AGAIN_S)
    return await look()
