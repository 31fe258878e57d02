"""The inner loop: for each event in order, read what came before it, and only then record it."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy import uint64
from numpy.typing import NDArray

from stream_app.batch.columns import Flags, Numbers
from stream_app.batch.jit import int64, kernel, prefetch, subroutine
from stream_app.engine import tree
from stream_app.engine.arena import (
    EMPTY,
    ENTRIES,
    EVENT_WORDS,
    FOLDED,
    HEAD_WORDS,
    HEIGHT,
    NEWEST,
    ROOM_PER_EVENT,
    ROOT,
    TOP,
    TREE,
    TRUNK_WORDS,
    USED,
    Memory,
    head_time,
    head_value,
    release,
    release_node,
    set_head,
    trunk_of,
    whole,
)
from stream_app.engine.index import Slots
from stream_app.engine.summary import (
    COUNT,
    FIRST_TIME,
    LAST_TIME,
    NO_WALK,
    NOTHING,
    SUMMARY_WORDS,
    UNKNOWN,
    Summary,
    Walk,
    aggregate,
    load,
    merge,
    of_event,
    of_walk,
    save,
    walk_back,
)

ABSURD_US = 365 * 86400e6  # an event further ahead than this does not make others late

# A row of `windows` covers the times [now - FAR, now - NEAR] under one of the lookups. It WIDENS the row
# before it if only its FAR differs. A row of `outputs` is one aggregate of one window.
LOOKUP, NEAR, FAR, WIDENS = range(4)
WINDOW, HOW, DEFAULT = range(3)

BLOCK = 128  # rows whose summaries are kept before they are turned into outputs
_AHEAD = 4  # rows between the steps of asking memory for what a row will need

# Bits of `marks`, which say for each lookup and row why the event is late.
BEHIND, FORGOTTEN = 1, 2


class Retention(NamedTuple):
    lateness_us: float
    keep_us: float  # events this far behind a key's new event are folded
    idle_us: float  # a key whose newest event is this far behind the settled clock is retired
    expires: bool  # whether retiring deletes a key, or only folds its events
    detailed: bool


class Reads(NamedTuple):
    windows: Numbers
    outputs: Numbers
    summaries: Numbers  # room for a block of rows

    @classmethod
    def of(cls, reads: Sequence[tuple[int, float, float, int, float]]) -> Self:
        """From each output's lookup, near and far edge, aggregate and default."""
        windows = sorted({read[:3] for read in reads})
        widens = [
            number > 0 and window[:2] == windows[number - 1][:2] for number, window in enumerate(windows)
        ]
        return cls(
            np.column_stack([np.reshape(windows, (-1, 3)), widens]),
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


class Route(NamedTuple):
    order: Slots  # the rows, as they are visited
    slots: Slots  # [lookup, place]: the key's slot for the row `order[place]`, or -1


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
    """Visit the rows from place `start` on until the arena is full, and return where to start next."""
    arena, (order, slots), first = memory.arena, route, start
    for place in range(start, len(order)):
        row = uint64(order[uint64(place)])
        now, clock, cutoff = events.times[row], events.clocks[row], events.settled[row] - retention.idle_us
        if place + 3 * _AHEAD < len(order):
            _look_ahead(memory, events, route, place)

        for lookup in range(len(slots)):
            slot = slots[lookup, uint64(place)]
            if slot >= 0:
                if _newest(memory, slot) < cutoff:
                    _retire(memory, slot, retention)
                if now + retention.lateness_us < _newest(memory, slot) < EMPTY and events.reading[row]:
                    results.marks[lookup, row] = BEHIND * _overtaken(memory, slot, now, clock, retention)

        walk, newer, folded, resumes_after = NO_WALK, NOTHING, 0.0, math.inf
        windows, detailed = reads.windows, retention.detailed
        for window in range(len(windows)):
            lookup = whole(windows[window], int64(LOOKUP))
            low, high = now - windows[window, FAR], now - windows[window, NEAR]
            slot, summary = slots[uint64(lookup), uint64(place)], UNKNOWN
            if slot >= 0 and events.reading[row]:
                if not (windows[window, WIDENS] and low > resumes_after):
                    walk, newer, folded, resumes_after = _open(memory, slot, low, high, detailed)
                walk = walk_back(arena, walk, low)
                summary = merge(of_walk(arena, walk, detailed), newer, detailed)
                if low == -math.inf and head_time(memory, slot) == TREE:
                    summary = merge(load(arena, trunk_of(memory, slot) + FOLDED), summary, detailed)
                edge = low if low > -math.inf else high + 1  # from here on, single events must be known
                if edge <= folded or (retention.expires and edge < cutoff):
                    summary = UNKNOWN
                    results.marks[lookup, row] |= FORGOTTEN
            save(reads.summaries, (window * BLOCK + place - first) * SUMMARY_WORDS, summary)

        slot = slots[0, uint64(place)]
        for write in range(len(events.new_times)):
            time, value = events.new_times[write, row], events.new_values[write, row]
            if slot >= 0 and not math.isnan(time):
                horizon = min(now, clock) - retention.keep_us if now <= clock + ABSURD_US else -math.inf
                _record(memory, slot, time, value, horizon, detailed)

        full = arena[TOP] + ROOM_PER_EVENT * len(slots) > len(arena)
        if full or place + 1 == min(first + BLOCK, len(order)):
            _aggregate(reads, order[first : place + 1], events.times, results.features)
            first = place + 1
            if full:
                break
    return first


@subroutine
def _aggregate(reads: Reads, rows: Slots, times: Numbers, out: Numbers) -> None:
    """An output at a time: between a row's walks, the processor would mispredict which aggregate is next."""
    _, outputs, summaries = reads
    for output in range(len(outputs)):
        start, how = whole(outputs[output], int64(WINDOW)) * BLOCK, whole(outputs[output], int64(HOW))
        default, column = outputs[output, DEFAULT], out[output]
        for place in range(len(rows)):
            row = uint64(rows[place])
            column[row] = aggregate(summaries, (start + place) * SUMMARY_WORDS, how, times[row], default)


@subroutine
def _look_ahead(memory: Memory, events: SeriesInput, route: Route, place: int) -> None:
    """Ask memory for what coming rows will need, one step of the way from head to leaf at a time."""
    coming = route.order[uint64(place + 3 * _AHEAD)]
    prefetch(events.times, coming)
    prefetch(events.clocks, coming)
    prefetch(events.settled, coming)
    prefetch(events.new_times, coming)
    prefetch(events.new_values, coming)
    for lookup in range(len(route.slots)):
        slots = route.slots[lookup]
        near, middle = slots[uint64(place + _AHEAD)], slots[uint64(place + 2 * _AHEAD)]
        prefetch(memory.heads, HEAD_WORDS * slots[uint64(place + 3 * _AHEAD)])
        if middle >= 0 and head_time(memory, middle) == TREE:
            prefetch(memory.arena, trunk_of(memory, middle))
            prefetch(memory.arena, trunk_of(memory, middle) + ROOT)
        if near >= 0 and head_time(memory, near) == TREE:
            root = whole(memory.arena, trunk_of(memory, near) + ROOT)
            for line in range(4):
                prefetch(memory.arena, root + 8 * line)


@subroutine
def _newest(memory: Memory, slot: int) -> float:
    time = head_time(memory, slot)
    return memory.arena[uint64(trunk_of(memory, slot) + NEWEST)] if time == TREE else time


@subroutine
def _open(
    memory: Memory, slot: int, low: float, high: float, detailed: bool
) -> tuple[Walk, Summary, float, float]:
    """Begin to read [low, high]: a walk, and the summary of what is newer than it.

    Then the time of the key's last folded event, and the time back to which the walk serves wider windows.
    """
    arena, time = memory.arena, head_time(memory, slot)
    if time != TREE:
        inside = low <= time <= high and time != EMPTY
        return NO_WALK, of_event(time, head_value(memory, slot)) if inside else NOTHING, -math.inf, math.inf
    trunk = trunk_of(memory, slot)
    walk, newer = tree.descend(arena, trunk, low, high, detailed)
    resumes_after = arena[uint64(walk.oldest)] if walk.oldest else math.inf
    if not arena[uint64(trunk + HEIGHT)]:
        resumes_after = -math.inf
    return walk, newer, arena[uint64(trunk + FOLDED + LAST_TIME)], resumes_after


@subroutine
def _overtaken(memory: Memory, slot: int, now: float, clock: float, retention: Retention) -> bool:
    """Given that the key has events beyond the lateness, whether one of them has a believable time.

    Until the stream has a clock, the key's earliest event stands in for it.
    """
    if head_time(memory, slot) != TREE:
        return clock == -math.inf or head_time(memory, slot) <= max(now, clock) + ABSURD_US
    arena, trunk, limit = memory.arena, trunk_of(memory, slot), now + retention.lateness_us
    if clock == -math.inf:
        clock = arena[whole(arena, trunk + ROOT) + ENTRIES + FIRST_TIME]
    ceiling = max(now, clock) + ABSURD_US
    if arena[trunk + FOLDED + LAST_TIME] > limit or arena[trunk + NEWEST] <= ceiling:
        return True
    return tree.between(arena, trunk, limit + 1, ceiling, retention.detailed)[COUNT] > 0


@subroutine
def _record(memory: Memory, slot: int, time: float, value: float, horizon: float, detailed: bool) -> None:
    arena, memory.dirty[uint64(slot)] = memory.arena, True
    if head_time(memory, slot) == EMPTY:
        set_head(memory, slot, time, value)
        return
    if head_time(memory, slot) != TREE:
        trunk = tree.plant(arena, int64(0), int64(EVENT_WORDS))
        leaf = whole(arena, trunk + ROOT)
        arena[trunk + NEWEST] = arena[leaf + ENTRIES] = head_time(memory, slot)
        arena[leaf + ENTRIES + 1], arena[leaf + USED] = head_value(memory, slot), EVENT_WORDS
        set_head(memory, slot, TREE, float(trunk))
    if tree.insert(arena, trunk_of(memory, slot), time, value, detailed):
        tree.trim(arena, trunk_of(memory, slot), horizon, detailed)


@subroutine
def _retire(memory: Memory, slot: int, retention: Retention) -> None:
    """Delete or fold an idle key. It happens before any use of the key, so a sweep changes no result."""
    if head_time(memory, slot) == TREE:
        arena, trunk = memory.arena, trunk_of(memory, slot)
        if arena[whole(arena, trunk + ROOT) + USED]:
            tree.trim(arena, trunk, math.inf, retention.detailed)
            memory.dirty[slot] = True
        if retention.expires:
            release_node(arena, whole(arena, trunk + ROOT))
            release(arena, trunk, int64(TRUNK_WORDS))
    if retention.expires:
        set_head(memory, slot, EMPTY, 0.0)
        memory.dirty[slot] = True
