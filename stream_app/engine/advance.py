"""The inner loop: for each event in order, read what came before it, and only then record it."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy import uint64
from numpy.typing import NDArray

from stream_app.columns import Numbers
from stream_app.engine import tree
from stream_app.engine.arena import (
    EMPTY,
    ENTRIES,
    EVENT_WORDS,
    FOLDED,
    HEIGHT,
    NEWEST,
    ROOM_PER_EVENT,
    ROOT,
    TOP,
    TREE,
    TRUNK_WORDS,
    USED,
    release,
    release_node,
    whole,
)
from stream_app.engine.index import Slots
from stream_app.engine.summary import (
    COUNT,
    FIRST_TIME,
    LAST_TIME,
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
from stream_app.jit import int64, kernel, prefetch, subroutine

Flags = NDArray[np.bool_]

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
    expires: float  # 1 where retiring deletes a key; 0 where it folds the key's events
    detailed: float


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


@kernel
def advance(
    arena: Numbers,
    heads: Numbers,
    dirty: Flags,
    retention: Numbers,
    windows: Numbers,
    outputs: Numbers,
    summaries: Numbers,
    order: Slots,
    slots: Slots,
    reading: Flags,
    times: Numbers,
    clocks: Numbers,
    settled: Numbers,
    new_times: Numbers,
    new_values: Numbers,
    out: Numbers,
    marks: NDArray[np.uint8],
    start: int,
) -> int:
    """Process the rows `order[start:]` until the arena is full, and return where to start next.

    `slots[lookup, place]` is a key's head, for the row `order[place]`. A row records `new_times[:, row]`,
    where not NaN, under lookup 0.
    """
    lateness_us, keep_us, idle_us = retention[0], retention[1], retention[2]
    expires, detailed = retention[3] != 0, retention[4] != 0
    rows, first = len(order), start
    for place in range(start, rows):
        row = uint64(order[uint64(place)])
        now, clock = times[row], clocks[row]
        cutoff = settled[row] - idle_us
        looks_ahead = place + 3 * _AHEAD < rows
        if looks_ahead:
            coming = order[uint64(place + 3 * _AHEAD)]
            prefetch(times, coming)
            prefetch(clocks, coming)
            prefetch(settled, coming)
            prefetch(new_times, coming)
            prefetch(new_values, coming)

        for lookup in range(len(slots)):
            slot = slots[lookup, uint64(place)]
            if looks_ahead:
                _look_ahead(arena, heads, slots[lookup], place)
            if slot >= 0:
                if _newest(arena, heads, slot) < cutoff:
                    _retire(arena, heads, dirty, slot, expires, detailed)
                if now + lateness_us < _newest(arena, heads, slot) < EMPTY and reading[row]:
                    marks[lookup, row] = BEHIND * _overtaken(
                        arena, heads, slot, now + lateness_us, now, clock, detailed
                    )

        walk, newer, folded, resumes_after = (int64(0), int64(0), int64(0), 0.0), NOTHING, 0.0, math.inf
        for window in range(len(windows)):
            lookup = whole(windows[window], int64(LOOKUP))
            low, high = now - windows[window, FAR], now - windows[window, NEAR]
            slot, summary = slots[uint64(lookup), uint64(place)], UNKNOWN
            if slot >= 0 and reading[row]:
                if not (windows[window, WIDENS] and low > resumes_after):
                    walk, newer, folded, resumes_after = _open(arena, heads, slot, low, high, detailed)
                walk = walk_back(arena, walk, low)
                summary = merge(of_walk(arena, walk, detailed), newer, detailed)
                if low == -math.inf and heads[uint64(2 * slot)] == TREE:
                    summary = merge(load(arena, whole(heads, 2 * slot + 1) + FOLDED), summary, detailed)
                edge = low if low > -math.inf else high + 1  # from here on, single events must be known
                if edge <= folded or (expires and edge < cutoff):
                    summary = UNKNOWN
                    marks[lookup, row] |= FORGOTTEN
            save(summaries, (window * BLOCK + place - first) * SUMMARY_WORDS, summary)

        slot = slots[0, uint64(place)]
        for write in range(len(new_times)):
            if slot >= 0 and not math.isnan(new_times[write, row]):
                horizon = min(now, clock) - keep_us if now <= clock + ABSURD_US else -math.inf
                _record(arena, heads, slot, new_times[write, row], new_values[write, row], horizon, detailed)
                dirty[uint64(slot)] = True

        full = arena[TOP] + ROOM_PER_EVENT * len(slots) > len(arena)
        if full or place + 1 == min(first + BLOCK, rows):
            _aggregate(summaries, outputs, order[first : place + 1], times, out)
            first = place + 1
            if full:
                break
    return first


@subroutine
def _aggregate(summaries: Numbers, outputs: Numbers, rows: Slots, times: Numbers, out: Numbers) -> None:
    """An output at a time: between a row's walks, the processor would mispredict which aggregate is next."""
    for output in range(len(outputs)):
        start, how = whole(outputs[output], int64(WINDOW)) * BLOCK, whole(outputs[output], int64(HOW))
        default, column = outputs[output, DEFAULT], out[output]
        for place in range(len(rows)):
            row = uint64(rows[place])
            column[row] = aggregate(summaries, (start + place) * SUMMARY_WORDS, how, times[row], default)


@subroutine
def _look_ahead(arena: Numbers, heads: Numbers, slots: Slots, place: int) -> None:
    """Ask memory for what coming rows will need, one step of the way from head to leaf at a time."""
    near, middle = slots[uint64(place + _AHEAD)], slots[uint64(place + 2 * _AHEAD)]
    far = slots[uint64(place + 3 * _AHEAD)]
    prefetch(heads, 2 * far)
    if middle >= 0 and heads[uint64(2 * middle)] == TREE:
        trunk = whole(heads, 2 * middle + 1)
        prefetch(arena, trunk)
        prefetch(arena, trunk + ROOT)
    if near >= 0 and heads[uint64(2 * near)] == TREE:
        root = whole(arena, whole(heads, 2 * near + 1) + ROOT)
        for line in range(4):
            prefetch(arena, root + 8 * line)


@subroutine
def _newest(arena: Numbers, heads: Numbers, slot: int) -> float:
    time = heads[uint64(2 * slot)]
    return arena[uint64(whole(heads, 2 * slot + 1) + NEWEST)] if time == TREE else time


@subroutine
def _open(
    arena: Numbers, heads: Numbers, slot: int, low: float, high: float, detailed: bool
) -> tuple[Walk, Summary, float, float]:
    """Begin to read [low, high]: a walk, and the summary of what is newer than it.

    Then the time of the key's last folded event, and the time back to which the walk serves wider windows.
    """
    time = heads[uint64(2 * slot)]
    if time != TREE:
        inside = low <= time <= high and time != EMPTY
        only = of_event(time, heads[uint64(2 * slot + 1)]) if inside else NOTHING
        return (int64(0), int64(0), int64(0), 0.0), only, -math.inf, math.inf
    trunk = whole(heads, 2 * slot + 1)
    walk, newer = tree.descend(arena, trunk, low, high, detailed)
    resumes_after = arena[uint64(walk[0])] if walk[0] else math.inf
    if not arena[uint64(trunk + HEIGHT)]:
        resumes_after = -math.inf
    return walk, newer, arena[uint64(trunk + FOLDED + LAST_TIME)], resumes_after


@subroutine
def _overtaken(
    arena: Numbers, heads: Numbers, slot: int, limit: float, now: float, clock: float, detailed: bool
) -> bool:
    """Given that the key has events after `limit`, whether one of them has a believable time.

    Until the stream has a clock, the key's earliest event stands in for it.
    """
    if heads[2 * slot] != TREE:
        return clock == -math.inf or heads[2 * slot] <= max(now, clock) + ABSURD_US
    trunk = whole(heads, 2 * slot + 1)
    if clock == -math.inf:
        clock = arena[whole(arena, trunk + ROOT) + ENTRIES + FIRST_TIME]
    ceiling = max(now, clock) + ABSURD_US
    if arena[trunk + FOLDED + LAST_TIME] > limit or arena[trunk + NEWEST] <= ceiling:
        return True
    return tree.between(arena, trunk, limit + 1, ceiling, detailed)[COUNT] > 0


@subroutine
def _record(
    arena: Numbers, heads: Numbers, slot: int, time: float, value: float, horizon: float, detailed: bool
) -> None:
    head = 2 * slot
    if heads[uint64(head)] == EMPTY:
        heads[uint64(head)], heads[uint64(head + 1)] = time, value
        return
    if heads[uint64(head)] != TREE:
        trunk = tree.plant(arena, int64(0), int64(EVENT_WORDS))
        leaf = whole(arena, trunk + ROOT)
        arena[trunk + NEWEST] = arena[leaf + ENTRIES] = heads[head]
        arena[leaf + ENTRIES + 1], arena[leaf + USED] = heads[head + 1], EVENT_WORDS
        heads[head], heads[head + 1] = TREE, trunk
    trunk = whole(heads, head + 1)
    if tree.insert(arena, trunk, time, value, detailed):
        tree.trim(arena, trunk, horizon, detailed)


@subroutine
def _retire(arena: Numbers, heads: Numbers, dirty: Flags, slot: int, expires: bool, detailed: bool) -> None:
    """Delete or fold an idle key. It happens before any use of the key, so a sweep changes no result."""
    if heads[2 * slot] == TREE:
        trunk = whole(heads, 2 * slot + 1)
        if arena[whole(arena, trunk + ROOT) + USED]:
            tree.trim(arena, trunk, math.inf, detailed)
            dirty[slot] = True
        if expires:
            release_node(arena, whole(arena, trunk + ROOT))
            release(arena, trunk, int64(TRUNK_WORDS))
    if expires:
        heads[2 * slot], dirty[slot] = EMPTY, True
