"""Recomputing every outcome from the recorded order, and comparing it with what was published."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from itertools import compress, repeat

import numpy as np
from aiokafka import TopicPartition
from msgspec import Struct, field

from stream_app.batch.columns import OFFSET, PARTITION, STREAM, Columns, only, take
from stream_app.control.published import Published, input_name
from stream_app.control.recorded import replayed
from stream_app.engine import derive
from stream_app.errors import CheckFailed
from stream_app.kafka.reader import Reader, describe
from stream_app.protocol.envelopes import Envelopes
from stream_app.protocol.integrity import faults_of
from stream_app.protocol.layout import INTAKE, REJECTS, SCORES, Layout
from stream_app.protocol.records import Entry, Offsets, Position, Resumed
from stream_app.scoring.catalog import ModelCatalog
from stream_app.scoring.outcomes import Outcomes, score_or_reject
from stream_app.spec import TRANSACTIONS, Spec

EXAMPLES = 5  # of each kind of finding
FINDINGS = ("missing", "repeated", "differing", "unexpected")


class Verification(Struct):
    scores: int = 0  # recomputed, and found identical
    rejects: int = 0
    missing: int = 0
    repeated: int = 0
    differing: int = 0
    unexpected: int = 0  # outcomes of no input, or of the wrong kind
    pending: int = 0  # journalled, and not yet scored
    waiting: int = 0  # follow-ups that wait for their transaction
    passed_over: int = 0  # records that were not a stream's
    expired: int = 0  # outcomes that retention has deleted
    first_entry: int | None = None  # above 0 if the journal's start has expired
    resumed_at: int | None = None  # the entry at which `resume` last moved an input; none before is checked
    entries: int = 0
    models: list[str] = field(default_factory=list)
    examples: list[str] = field(default_factory=list)

    @property
    def passed(self) -> bool:
        return not any(getattr(self, finding) for finding in FINDINGS)


async def verify_app(
    layout: Layout,
    catalog: ModelCatalog,
    advance: Callable[[float], None] = lambda _: None,
    on_scored: Callable[[Spec, Columns], None] = lambda *_: None,
) -> Verification:
    """Check everything committed before this call. The workers may go on running."""
    async with Reader(layout.cluster) as reader:
        next_turns = await layout.next_turns(reader)
        position = await recorded_position(layout)
        if faults := await faults_of(layout, reader, position, deep=True):
            raise CheckFailed(faults[0])
        check, resumed = _Check(layout, reader, position), position.resumed or Resumed(0, [], {}, {})
        await check.scores.read(reader, advance, resumed.outcomes)
        await check.rejects.read(reader, advance, resumed.outcomes)

        spec = catalog.model(position.serving.model).spec
        async for entry, events, prior in replayed(layout, spec, position.entries):
            if entry.number >= resumed.entry:
                check.begin(entry.number, entry.starts if entry.number > resumed.entry else resumed.inputs)
                check.note_journalled(spec, entry, events)
                if _unscored(entry, next_turns):
                    check.report.pending += len(entry.keys)
                    continue
            if entry.turn is None or not (
                entry.number >= resumed.entry or _unscored(entry, resumed.next_turns)
            ):
                continue
            scorer = catalog.scorer(entry.serving.model, entry.serving.shadow)
            rows = derive(scorer.model.spec, events, prior)
            outcomes = score_or_reject(scorer, rows, entry.max_score_bytes)
            if entry.number < resumed.entry:  # published since, under offsets that may have been used again
                check.set_aside(entry, outcomes)
                continue
            if scorer.model.id not in check.report.models:
                check.report.models.append(scorer.model.id)
            await check.compare(entry, rows, outcomes)
            on_scored(scorer.model.spec, outcomes.scored)
            advance(len(entry.keys))
        check.report.resumed_at = resumed.entry if position.resumed else None
        if resumed.entry == position.entries:
            check.begin(resumed.entry, resumed.inputs)
        await check.account_for_the_rest(spec)
    return check.report


async def recorded_position(layout: Layout) -> Position:
    async with Reader(layout.cluster) as reader:
        if position := await layout.position(reader):
            return position
    raise CheckFailed(f"{layout.topics[INTAKE]} is empty: the app has recorded nothing yet, or has lost it")


class _Check:
    def __init__(self, layout: Layout, reader: Reader, position: Position) -> None:
        self._layout, self._reader, self._position = layout, reader, position
        self.report = Verification(entries=position.entries)
        self.scores, self.rejects = Published(layout, SCORES), Published(layout, REJECTS)
        self._starts: Offsets = {}
        self._journalled: dict[TopicPartition, list[np.ndarray]] = defaultdict(list)

    def begin(self, entry: int, starts: Offsets) -> None:
        if self.report.first_entry is None:
            self.report.first_entry, self._starts = entry, starts

    def note_journalled(self, spec: Spec, entry: Entry, events: Columns) -> None:
        for stream, partitions in entry.passed.items():
            for number, passed in partitions.items():
                self._journalled[self._input(spec, stream, number)].append(np.array(passed))
                self.report.passed_over += len(passed)
        if OFFSET not in events:
            return
        # What was backfilled or is taken back has no input record.
        events = take(only(events, (STREAM, PARTITION, OFFSET)), ~np.isnan(events[OFFSET]))
        for number in np.unique(events[STREAM]).astype(int).tolist():
            rows = take(events, events[STREAM] == number)
            for partition in np.unique(rows[PARTITION]).tolist():
                offsets = rows[OFFSET][rows[PARTITION] == partition].astype(np.int64)
                self._journalled[self._input(spec, spec.streams[number], int(partition))].append(offsets)

    def set_aside(self, entry: Entry, outcomes: Outcomes) -> None:
        for source, rows, _ in self._by_source(outcomes.scored):
            self.scores.discard(source, _hashes(entry, outcomes)[rows])

    async def compare(self, entry: Entry, given: Columns, outcomes: Outcomes) -> None:
        hashes = _hashes(entry, outcomes)
        for source, rows, offsets in self._by_source(outcomes.scored):
            first, found = self._expect(self.scores, self.rejects, source, offsets)
            if not found.any():
                continue
            published = self.scores.rows[source][first[found]]
            differs = published["hash"] != hashes[rows][found]
            self.report.scores += int(np.count_nonzero(~differs))
            room = max(0, EXAMPLES - self.report.differing)
            self.report.differing += int(np.count_nonzero(differs))
            for row, actual in list(zip(rows[found][differs], published[differs], strict=True))[:room]:
                what = await self._differences(outcomes.messages[row], actual)
                self.report.examples.append(
                    f"differing: {describe(source)} offset {actual['source']}: {what}"
                )
        failed = take(given, np.array([reject.row for reject in outcomes.rejects], np.int64))
        for source, _, offsets in self._by_source(failed):
            self.report.rejects += int(self._expect(self.rejects, self.scores, source, offsets)[1].sum())

    async def account_for_the_rest(self, spec: Spec) -> None:
        """An input record that is not in the journal must be a reject, and nothing else may be published."""
        report, reached = self.report, self._position.offsets
        if report.first_entry is None and report.entries:
            raise CheckFailed("nothing can be verified: the journal has expired up to the last checkpoint")
        latest = (await self._layout.position(self._reader) or self._position).offsets
        inputs = {
            self._input(spec, stream, number): stream
            for stream in spec.streams
            for number in reached.get(self._layout.topics[stream], ())
        }
        waiting = Counter(self._position.waiting)
        for source in sorted({*inputs, *self.scores.rows, *self.rejects.rows}):
            real = self._layout.partition(inputs[source], source.partition) if source in inputs else source
            start, end, now = (
                o.get(real.topic, {}).get(real.partition, 0) for o in (self._starts, reached, latest)
            )
            journalled, repeats = np.unique(_joined(self._journalled[source]), return_counts=True)
            self._find("repeated", source, journalled[repeats > 1], "is in the journal twice")
            kept_from = max(start, await self._reader.start(real)) if source in inputs else end
            stored = [
                np.array([r.offset for r in some]) async for some in self._reader.read(real, kept_from, end)
            ]
            others = np.setdiff1d(_joined(stored), journalled)
            unanswered = others[self.rejects.find(source, others)[1] == 0]
            excused = unanswered[max(len(unanswered) - waiting[inputs.get(source, "")], 0) :]
            waiting[inputs.get(source, "")] -= len(excused)
            report.waiting += len(excused)
            report.rejects += int(
                self._expect(self.rejects, self.scores, source, np.setdiff1d(others, excused))[1].sum()
            )
            known = np.concatenate([journalled, others])
            for published, since in (self.scores, start), (self.rejects, kept_from):
                offsets = published.offsets(source)
                checkable = ((since <= offsets) & (offsets < end)) | (offsets >= now)
                strays = offsets[checkable & ~np.isin(offsets, known)]
                self._find("unexpected", source, strays, "has an outcome, but no such input was read")
        for partition, offset in [*self.scores.unreadable, *self.rejects.unreadable]:
            self._find("unexpected", partition, np.array([offset]), "does not name its source")

    def _input(self, spec: Spec, stream: str, number: int) -> TopicPartition:
        named = stream if self._layout.shares_topic(stream, spec.streams) else None
        return TopicPartition(input_name(self._layout.topics[stream], named), number)

    def _expect(
        self, right: Published, wrong: Published, source: TopicPartition, offsets: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each offset should be on the `right` topic once. Returns its row there, and whether it has one."""
        first, count = right.find(source, offsets)
        misplaced = wrong.find(source, offsets)[1] > 0
        expired = (count == 0) & right.expired(source, offsets)
        kind = "score" if right is self.scores else "reject"
        self.report.expired += int(np.count_nonzero(expired))
        self._find("missing", source, offsets[(count == 0) & ~expired], f"has no {kind}")
        self._find("repeated", source, offsets[count > 1], f"has more than one {kind}")
        self._find("unexpected", source, offsets[misplaced], f"should have only a {kind}")
        return first, count > 0

    def _find(self, finding: str, source: TopicPartition, offsets: np.ndarray, what: str) -> None:
        before = getattr(self.report, finding)
        setattr(self.report, finding, before + len(offsets))
        for offset in offsets[: max(0, EXAMPLES - before)]:
            self.report.examples.append(f"{finding}: {describe(source)} offset {offset} {what}")

    def _by_source(self, rows: Columns) -> Iterable[tuple[TopicPartition, np.ndarray, np.ndarray]]:
        for number in np.unique(rows.get(PARTITION, [])).tolist():
            chosen = np.flatnonzero(rows[PARTITION] == number)
            source = self._layout.partition(TRANSACTIONS, int(number))
            yield source, chosen, rows[OFFSET][chosen].astype(np.int64)

    async def _differences(self, expected: bytes, published: np.void) -> str:
        """The names of the values that differ; not the values, which are customers' data."""
        partition, offset = (
            self._layout.partition(SCORES, int(published["partition"])),
            int(published["offset"]),
        )
        records = await self._reader.records(partition, range(offset, offset + 1))
        values = [expected, *(record.value or b"" for record in records)]
        messages = [json.loads(value) for value in values]
        for message in messages:
            if isinstance(features := message.get("features"), dict):
                message |= {f"features.{name}": value for name, value in features.items()}
                del message["features"]
        names = list(messages[0] | messages[-1])
        unequal = [repr(messages[0].get(name, ...)) != repr(messages[-1].get(name, ...)) for name in names]
        return (
            ", ".join(map(ascii, compress(names, unequal)))
            or "its Kafka key or headers, or how it is written"
        )


def _unscored(entry: Entry, next_turns: list[int]) -> bool:
    return (
        entry.turn is not None and bool(next_turns) and entry.turn >= next_turns[entry.turn % len(next_turns)]
    )


def _hashes(entry: Entry, outcomes: Outcomes) -> np.ndarray:
    keys, headers = Envelopes(entry.keys, entry.headers).pick(outcomes.places)
    records = zip(keys, headers or repeat(b""), outcomes.messages, strict=False)
    return np.array(list(map(hash, records)), np.int64)


def _joined(arrays: list[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.empty(0, np.int64), *arrays]).astype(np.int64)
