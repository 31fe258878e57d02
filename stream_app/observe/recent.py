"""What became of an app's latest records, read from the ends of its topics."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
from aiokafka import TopicPartition

from stream_app.batch.columns import length, missing
from stream_app.kafka.reader import Reader
from stream_app.kafka.registry import RegistryDown, as_json
from stream_app.kafka.topics import Topics
from stream_app.messages import Decoder, Heading
from stream_app.model import Model
from stream_app.model.drift import Presence, hidden_fields
from stream_app.protocol.layout import COMMANDS, REJECTS, SCORES
from stream_app.protocol.records import Offsets
from stream_app.spec import TRANSACTIONS

RECORDS = 200  # of each topic
OFFSETS = 2 * RECORDS  # each record may be followed by a transaction marker
MIN_OFFSETS = 64  # of a partition


class Admission(NamedTuple):
    """The latest records that were read from one input topic."""

    records: int
    rejects: Counter[str]  # by cause


class Recent(NamedTuple):
    inputs: dict[str, Admission]
    scores: int
    late: int
    presence: list[Presence]  # empty without the model
    strangers: int = 0  # the latest records, if of none it can be told whether it is a transaction


class _Score(msgspec.Struct, gc=False):
    model: str
    late: bool
    features: msgspec.Raw


class _Read(NamedTuple):
    timestamp: int
    partition: int
    offset: int
    value: Any


class Sampler:
    """No one worker sees both the rejects and the scores of a sharded app, but its topics do."""

    def __init__(self, reader: Reader, topics: Topics) -> None:
        self._reader, self._topics = reader, topics
        self._tails: dict[TopicPartition, tuple[int, list[_Read]]] = {}

    async def look(self, offsets: Offsets, model: Model | None) -> Recent:
        """`offsets` is where intake stood a moment ago."""
        topics = self._topics
        reached = {topic: dict(ends) for topic, ends in offsets.items() if topic != topics[COMMANDS]}
        causes = {}
        for read in await self._outcomes(REJECTS, Heading, at_least=2 * OFFSETS):
            source = read.value.source
            topic = source.topic or topics[TRANSACTIONS]
            causes[topic, source.partition, source.offset] = read.value.cause
            ends = reached.setdefault(topic, {})
            ends[source.partition] = max(ends.get(source.partition, 0), source.offset + 1)

        records = {topic: _latest(await self._read(topic, ends, bytes)) for topic, ends in reached.items()}
        inputs = {}
        for topic, some in records.items():
            found = (causes.get((topic, read.partition, read.offset)) for read in some)
            inputs[topic] = Admission(len(some), Counter(filter(None, found)))
        scores = [read.value for read in _latest(await self._outcomes(SCORES, _Score))]
        payloads: Sequence[bytes | None] = [read.value for read in records.get(topics[TRANSACTIONS], [])]
        with suppress(RegistryDown):
            payloads = await as_json(self._reader.cluster, payloads) if model else payloads
        presence = _presence(model, scores, payloads) if model else []
        strangers = len(payloads) if model and Decoder(model.spec).cannot_tell(payloads) else 0
        return Recent(inputs, len(scores), sum(score.late for score in scores), presence, strangers)

    async def _outcomes(self, role: str, kind: type, at_least: int = MIN_OFFSETS) -> list[_Read]:
        topic = self._topics[role]
        ends = {each.partition: await self._reader.end(each) for each in await self._reader.partitions(topic)}
        return await self._read(topic, ends, msgspec.json.Decoder(kind).decode, at_least)

    async def _read(
        self, topic: str, ends: dict[int, int], parse: Callable[[bytes], Any], at_least: int = MIN_OFFSETS
    ) -> list[_Read]:
        """The records just before these ends. Only those that the last look did not have are fetched."""
        used = [each for each in await self._reader.partitions(topic) if ends.get(each.partition)]
        for source in used:
            end = ends[source.partition]
            had, tail = self._tails.get(source, (0, []))
            if end != had:
                start, held = await self._reader.start(source), await self._reader.end(source)
                span = range(max(start, end - max(at_least, OFFSETS // len(used))), min(end, held))
                tail = [read for read in tail if read.offset in span]
                for record in await self._reader.records(source, range(max(had, span.start), span.stop)):
                    with suppress(msgspec.DecodeError):  # someone else wrote it
                        value = parse(record.value or b"")
                        tail.append(_Read(record.timestamp or 0, source.partition, record.offset, value))
                self._tails[source] = end, tail
        return [read for source in used for read in self._tails[source][1]]


def _latest(reads: list[_Read]) -> list[_Read]:
    """By their timestamps, so that a partition that has gone quiet does not speak for the topic."""
    return sorted(reads, key=lambda read: read[:3])[-RECORDS:]


def _presence(model: Model, scores: list[_Score], payloads: Sequence[bytes | None]) -> list[Presence]:
    """The model's inputs are in its scores. A field that only history reads is in the transactions."""
    rows = [msgspec.json.decode(score.features) for score in scores if score.model == model.id]
    hidden = set(hidden_fields(model.spec))
    found = [
        Presence(
            _described(name, model.spec.sources(name) & hidden),
            len(rows),
            sum(row[name] is not None for row in rows),
            each.present,
        )
        for name, each in model.profile.distributions.items()
        if rows and name in rows[0]
    ]
    if model.profile.fields:
        batch = Decoder(model.spec).decode(payloads).batch
        for name, trained in model.profile.fields.items():
            found.append(Presence(name, length(batch), int((~missing(batch[name])).sum()), trained))
    return found


def _described(name: str, fields: set[str]) -> str:
    """A feature goes missing with the field that it reads, and that is what a producer must mend."""
    return f"{name} (from {', '.join(sorted(fields))})" if fields else name
