"""Taking a follow-up back from a certain time on, although earlier transactions may still come.

The event leaves its timeline at once. A second timeline of the key keeps it for those transactions, as three
events at the time until which it stood: its own time, its value and its serial number. Where `last` is
read, a third has each event's serial number in place of its value, since the order of ties then matters.
"""

import math
from typing import NamedTuple

from stream_app.batch.columns import Numbers
from stream_app.batch.jit import int64, seldom, subroutine
from stream_app.engine import tree
from stream_app.engine.arena import EVENT_WORDS, NO_EVENTS, Memory
from stream_app.engine.records import CHANGED, mark
from stream_app.engine.sections import SectionName, SectionPlace, add, find, resize
from stream_app.engine.summary import COUNT, LAST_TIME, LAST_VALUE, UNKNOWN, Summary, merge, of_event
from stream_app.engine.timelines import Retention, Timeline, add_event, newest, retire, timeline, trim


class Companions(NamedTuple):
    """The labels of those two timelines; 0 where a series has none."""

    withdrawn: int
    serials: int


class Moment(NamedTuple):
    horizon: float  # earlier events may be folded
    cutoff: float  # a timeline with none since is idle


class Withdrawal(NamedTuple):
    time: float
    value: float
    serial: float
    until: float


@seldom
def withdraw(
    memory: Memory,
    retention: Retention,
    labels: Companions,
    place: SectionPlace,
    event: Withdrawal,
    moment: Moment,
) -> tuple[int, bool]:
    """Returns the record's address, and whether the event was still there by itself."""
    arena, record, line = memory.arena, place.record, timeline(memory.arena, place.section)
    rank = _rank(arena, line, event.time, event.value)
    if rank < 0:
        if (
            not retention.expires
            and line.folded != NO_EVENTS
            and event.time <= arena[line.folded + LAST_TIME]
        ):
            arena[line.folded + COUNT] = math.nan  # nothing is subtracted, so the summary is now unknown
            mark(arena, record, int64(CHANGED))
        return record, False

    twin = _companion(arena, record, labels.serials)
    twin_line = timeline(arena, twin.section)
    twin_rank = _rank(arena, twin_line, event.time, event.serial)
    if twin_rank >= 0:  # events from before there were serial numbers are the older among their ties
        exact = _newer(arena, line, event.time) + twin_rank - _newer(arena, twin_line, event.time)
        rank = exact if exact < _size(arena, line) and arena[_nth(arena, line, exact)] == event.time else rank
    record = _remove(memory, place, rank, retention.detail)
    if twin_rank >= 0:
        record = _remove(memory, _companion(arena, record, labels.serials), twin_rank, retention.detail)
    if labels.withdrawn and event.time < event.until:
        for word in (event.time, event.value, event.serial):
            record = note(memory, retention, record, labels.withdrawn, event.until, word, moment)
    return record, True


@seldom
def note(
    memory: Memory, retention: Retention, record: int, label: int, time: float, value: float, moment: Moment
) -> int:
    """Add an event to a companion, and return the record's address."""
    place = _companion(memory.arena, record, label)
    if not place.section:
        place = add(memory, record, SectionName(label, int64(0), int64(0)), label & 1 == 1)
    elif -math.inf < newest(memory.arena, timeline(memory.arena, place.section)) < moment.cutoff:
        place = retire(memory, place, retention.expires, retention.detail)
    return add_event(memory, place, time, value, moment.horizon, retention.detail).record


@subroutine
def withdrawn_after(arena: Numbers, record: int, labels: Companions) -> float:
    """The time before which a transaction sees more than the key's timeline holds."""
    return newest(arena, timeline(arena, _companion(arena, record, labels.withdrawn).section))


@seldom
def with_withdrawn(
    arena: Numbers,
    record: int,
    labels: Companions,
    summary: Summary,
    now: float,
    low: float,
    high: float,
    detail: int,
) -> Summary:
    """Add the events from `low` to `high` that still stood at `now`."""
    line = timeline(arena, _companion(arena, record, labels.withdrawn).section)
    if now < arena[line.folded + LAST_TIME]:
        return UNKNOWN
    last_serial = _last_serial(arena, _companion(arena, record, labels.serials).section, summary[LAST_TIME])
    for rank in range(0, _newer(arena, line, now) - 2, 3):
        serial, value = arena[_nth(arena, line, rank) + 1], arena[_nth(arena, line, rank + 1) + 1]
        time = arena[_nth(arena, line, rank + 2) + 1]
        if low <= time <= high:
            if time > summary[LAST_TIME] or (time == summary[LAST_TIME] and serial > last_serial):
                summary, last_serial = merge(summary, of_event(time, value), detail), serial
            else:
                summary = merge(of_event(time, value), summary, detail)
    return summary


@subroutine
def _companion(arena: Numbers, record: int, label: int) -> SectionPlace:
    if not label:
        return SectionPlace(record, int64(0))
    return find(arena, record, SectionName(label, int64(0), int64(0)))


@subroutine
def _last_serial(arena: Numbers, section: int, time: float) -> float:
    line = timeline(arena, section)
    rank = _newer(arena, line, time)
    if rank < _size(arena, line) and arena[_nth(arena, line, rank)] == time:
        return arena[_nth(arena, line, rank) + 1]
    return arena[line.folded + LAST_VALUE] if arena[line.folded + LAST_TIME] == time else -1.0


@subroutine
def _size(arena: Numbers, line: Timeline) -> int:
    return tree.size(arena, line.trunk) if line.trunk else (line.stop - line.start) // EVENT_WORDS


@seldom
def _nth(arena: Numbers, line: Timeline, newer: int) -> int:
    return tree.nth(arena, line.trunk, newer) if line.trunk else line.stop - EVENT_WORDS * (newer + 1)


@seldom
def _newer(arena: Numbers, line: Timeline, time: float) -> int:
    """How many single events are later than this time."""
    low, high = int64(0), _size(arena, line)
    while low < high:
        middle = (low + high) // 2
        if arena[_nth(arena, line, middle)] > time:
            low = middle + 1
        else:
            high = middle
    return low


@seldom
def _rank(arena: Numbers, line: Timeline, time: float, value: float) -> int:
    """Of the latest such event, or -1."""
    for rank in range(_newer(arena, line, time), _size(arena, line)):
        at = _nth(arena, line, rank)
        if arena[at] < time:
            break
        if arena[at + 1] == value:
            return rank
    return -1


@seldom
def _remove(memory: Memory, place: SectionPlace, rank: int, detail: int) -> int:
    line = timeline(memory.arena, place.section)
    if not line.trunk:
        return resize(memory, place, _nth(memory.arena, line, rank), int64(-EVENT_WORDS)).record
    tree.remove(memory.arena, line.trunk, rank, detail)
    mark(memory.arena, place.record, int64(CHANGED))
    return trim(memory, place, -math.inf, detail).record
