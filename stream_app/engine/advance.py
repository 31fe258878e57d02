"""The inner loop: for each event in order, read what came before it, and only then record it."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy import uint64
from numpy.typing import NDArray

from stream_app.batch.columns import Flags, Numbers
from stream_app.batch.jit import int64, kernel, prefetch, seldom, subroutine
from stream_app.batch.keys import Keys
from stream_app.engine.arena import ENTRIES, ROOT, SPARE_CHUNKS, STEP_CHUNKS, Addresses, Memory, whole
from stream_app.engine.records import current
from stream_app.engine.sections import SectionName, SectionPlace, add, find
from stream_app.engine.summary import (
    COUNT,
    FIRST_TIME,
    LAST_TIME,
    NO_WALK,
    NOTHING,
    SUMMARY_WORDS,
    UNKNOWN,
    aggregate,
    detail_for,
    load,
    merge,
    of_walk,
    save,
    walk_back,
)
from stream_app.engine.timelines import Retention, Timeline, add_event, begin_walk, newest, retire, timeline
from stream_app.engine.withdrawals import (
    Companions,
    Moment,
    Withdrawal,
    note,
    with_withdrawn,
    withdraw,
    withdrawn_after,
)

ABSURD_US = 365 * 86400e6  # an event further ahead than this does not make others late

# A row of `windows` covers the times [now - FAR, now - NEAR] under one of the lookups. It WIDENS the row
# before it if only its FAR differs. The rows of the first lookup come last.
# A row of `outputs` is one aggregate of one window.
LOOKUP, NEAR, FAR, WIDENS, DETAIL = range(5)
WINDOW, HOW, DEFAULT = range(3)

BLOCK = 128  # rows whose summaries are kept before they are turned into outputs
_AHEAD = 8  # rows between asking memory for what a row will need and reading it

# Bits of `marks`, by lookup and row: why the event is late, or that what it withdraws is gone.
BEHIND, FORGOTTEN, LOST = 1, 2, 4


class Reads(NamedTuple):
    windows: Numbers
    outputs: Numbers
    summaries: Numbers  # room for a block of rows

    @classmethod
    def of(cls, reads: Sequence[tuple[int, float, float, int, float]]) -> Self:
        """From each output's lookup, near and far edge, aggregate and default."""
        windows = sorted({read[:3] for read in reads}, key=lambda window: (-window[0], window))
        widens = [
            number > 0 and window[:2] == windows[number - 1][:2] for number, window in enumerate(windows)
        ]
        details = [detail_for(read[3] for read in reads if read[:3] == window) for window in windows]
        return cls(
            np.column_stack([np.reshape(windows, (-1, 3)), widens, details]),
            np.array([(windows.index(read[:3]), *read[3:]) for read in reads], np.float64).reshape(-1, 3),
            np.empty(len(windows) * BLOCK * SUMMARY_WORDS),
        )


class SeriesInput(NamedTuple):
    """A batch, as one series sees it."""

    reading: Flags  # the rows that want features
    times: Numbers
    clocks: Numbers
    settled: Numbers
    new_times: Numbers  # [write, row]: what a row records under its first lookup, where not NaN
    new_values: Numbers
    untils: Numbers  # where not NaN, the row's event is withdrawn instead. Empty if none is
    serials: Numbers  # of follow-ups; it may be empty too


class Route(NamedTuple):
    """Where each row's timelines are."""

    label: int  # of the series' sections
    order: Addresses  # the rows, as they are visited
    records: Addresses  # [lookup, row]; 0 where the key is missing
    pairs: Keys  # [lookup, row], if the label is that of pairs
    companions: Companions


class Results(NamedTuple):
    features: Numbers  # [output, row]
    marks: NDArray[np.uint8]  # [lookup, row]


@kernel
def advance(
    memory: Memory,
    retention: Retention,
    reads: Reads,
    events: SeriesInput,
    route: Route,
    results: Results,
    start: int,
) -> int:
    """Visit the rows from `start` in their order until the arena is full, and return where to go on."""
    arena, order, records, first = memory.arena, route.order, route.records, start
    windows, detail, companions = reads.windows, retention.detail, route.companions
    for visit in range(start, len(order)):
        row = int64(order[uint64(visit)])
        now, clock = events.times[uint64(row)], events.clocks[uint64(row)]
        cutoff, reading = events.settled[uint64(row)] - retention.idle_us, events.reading[uint64(row)]
        horizon = min(now, clock) - retention.keep_us if now <= clock + ABSURD_US else -math.inf
        withdraws = len(events.untils) > 0 and not math.isnan(events.untils[row])
        if visit + 2 * _AHEAD < len(order):
            _look_ahead(arena, events, route, visit)

        window, place = 0, SectionPlace(int64(0), int64(0))
        for lookup in range(len(records) - 1, -1, -1):  # the last is the one that the row is recorded under
            place = SectionPlace(records[uint64(lookup), uint64(row)], int64(0))
            if place.record:
                place = find(arena, current(arena, place.record), name_of(route, lookup, row))
            line = timeline(arena, place.section)
            latest = newest(arena, line)
            if -math.inf < latest < cutoff:
                place = retire(memory, place, retention.expires, detail)
                line = timeline(arena, place.section)
                latest = newest(arena, line)
            if withdraws and lookup == 0 and place.record:
                event = Withdrawal(now, events.new_values[0, row], events.serials[row], events.untils[row])
                record, found = withdraw(memory, retention, companions, place, event, Moment(horizon, cutoff))
                results.marks[lookup, row] = 0 if found else LOST
                place = find(arena, record, name_of(route, lookup, row))
                line = timeline(arena, place.section)
            stood_until = withdrawn_after(arena, place.record, companions) if place.record else -math.inf
            if now + retention.lateness_us < latest and reading and not withdraws:
                results.marks[lookup, row] = BEHIND * _overtaken(arena, line, now, clock, retention)

            walk, newer, resumes_after = NO_WALK, NOTHING, math.inf
            while window < len(windows) and windows[uint64(window), LOOKUP] == lookup:
                edges, summary = windows[uint64(window)], UNKNOWN
                low, high = now - edges[FAR], now - edges[NEAR]
                if place.record and reading:
                    summary, wanted = NOTHING, int(edges[DETAIL])
                    if place.section:
                        if not (edges[WIDENS] and low > resumes_after):
                            walk, newer, resumes_after = begin_walk(arena, line, low, high, detail)
                        walk = walk_back(arena, walk, low)
                        summary = of_walk(arena, walk, wanted)
                        if line.trunk:
                            summary = merge(summary, newer, wanted)
                        if low == -math.inf:
                            summary = merge(load(arena, line.folded), summary, wanted)
                    if now < stood_until < cutoff:
                        summary = UNKNOWN
                    elif now < stood_until:
                        summary = with_withdrawn(
                            arena, place.record, companions, summary, now, low, high, wanted
                        )
                    edge = low if low > -math.inf else high + 1  # from here on, single events must be known
                    last_folded = arena[uint64(line.folded + LAST_TIME)]
                    if (
                        edge <= last_folded
                        or (retention.expires and edge < cutoff)
                        or not summary[COUNT] >= 0
                    ):
                        summary = UNKNOWN
                        results.marks[lookup, row] |= FORGOTTEN
                save(reads.summaries, (window * BLOCK + visit - first) * SUMMARY_WORDS, summary)
                window += 1

        for write in range(0 if withdraws else len(events.new_times)):
            time, value = events.new_times[write, uint64(row)], events.new_values[write, uint64(row)]
            if place.record and not math.isnan(time):
                if not place.section:
                    place = add(memory, place.record, name_of(route, int64(0), row), route.label & 1 == 1)
                place = add_event(memory, place, time, value, horizon, detail)
                if companions.serials and len(events.serials):
                    moment = Moment(horizon, cutoff)
                    note(
                        memory, retention, place.record, companions.serials, time, events.serials[row], moment
                    )

        full = arena[SPARE_CHUNKS] < STEP_CHUNKS * len(records)
        if full or visit + 1 == min(first + BLOCK, len(order)):
            _aggregate(reads, order[first : visit + 1], events.times, results.features)
            first = visit + 1
            if full:
                break
    return first


@subroutine
def name_of(route: Route, lookup: int, row: int) -> SectionName:
    if not route.label & 1:
        return SectionName(route.label, int64(0), int64(0))
    pair = route.pairs[uint64(lookup), uint64(row)]
    return SectionName(route.label, int64(pair[0]), int64(pair[1]))


@subroutine
def _aggregate(reads: Reads, rows: Addresses, times: Numbers, out: Numbers) -> None:
    """An output at a time: between a row's walks, the processor would mispredict which aggregate is next."""
    _, outputs, summaries = reads
    for output in range(len(outputs)):
        start, how = whole(outputs[output], int64(WINDOW)) * BLOCK, whole(outputs[output], int64(HOW))
        default, column = outputs[output, DEFAULT], out[output]
        for place in range(len(rows)):
            row = uint64(rows[place])
            column[row] = aggregate(summaries, (start + place) * SUMMARY_WORDS, how, times[row], default)


@subroutine
def _look_ahead(arena: Numbers, events: SeriesInput, route: Route, visit: int) -> None:
    """Ask memory for what coming rows will need: their columns, and then their records."""
    far, near = route.order[uint64(visit + 2 * _AHEAD)], route.order[uint64(visit + _AHEAD)]
    prefetch(events.times, far)
    prefetch(events.clocks, far)
    prefetch(events.settled, far)
    prefetch(events.new_times, far)
    prefetch(events.new_values, far)
    prefetch(route.records, far)
    for lookup in range(len(route.records)):
        for line in range(3):
            prefetch(arena, route.records[lookup, uint64(near)] + 8 * line)


@seldom
def _overtaken(arena: Numbers, line: Timeline, now: float, clock: float, retention: Retention) -> bool:
    """Given that the key has events beyond the lateness, whether one of them has a believable time.

    Until the stream has a clock, the key's earliest event stands in for it.
    """
    limit = now + retention.lateness_us
    if arena[line.folded + LAST_TIME] > limit:
        return True
    if clock == -math.inf:
        clock = arena[whole(arena, line.trunk + ROOT) + ENTRIES + FIRST_TIME if line.trunk else line.start]
    ceiling = max(now, clock) + ABSURD_US
    if newest(arena, line) <= ceiling:
        return True
    walk, newer, _ = begin_walk(arena, line, limit + 1, ceiling, retention.detail)
    return newer[COUNT] > 0 or walk_back(arena, walk, limit + 1).reached < walk.end
