"""The inner loop: for each event in order, read what came before it, and only then record it."""

import math
from typing import NamedTuple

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
    Summary,
    aggregate,
    load,
    merge,
    of_event,
)
from stream_app.jit import int64, kernel, prefetch, subroutine

Flags = NDArray[np.bool_]

ABSURD_US = 365 * 86400e6  # an event further ahead than this does not make others late

# One row of `reads` for each output. It covers the times [now - FAR, now - NEAR] under one of the lookups.
LOOKUP, NEAR, FAR, HOW, DEFAULT = range(5)

# Bits of `marks`, which say for each lookup and row why the event is late.
BEHIND, FORGOTTEN = 1, 2


class Retention(NamedTuple):
    lateness_us: float
    keep_us: float  # events this far behind a key's new event are folded
    idle_us: float  # a key whose newest event is this far behind the stream clock is retired
    expires: float  # 1 where retiring deletes a key; 0 where it folds the key's events
    detailed: float


@kernel
def advance(
    arena: Numbers,
    heads: Numbers,
    dirty: Flags,
    retention: Numbers,
    reads: Numbers,
    slots: Slots,
    reading: Flags,
    times: Numbers,
    clocks: Numbers,
    new_times: Numbers,
    new_values: Numbers,
    out: Numbers,
    marks: NDArray[np.uint8],
    start: int,
) -> int:
    """Process rows from `start` until the batch ends or the arena is full, and return the next row.

    `slots[lookup, row]` is a key's head. A row records `new_times[:, row]`, where not NaN, under lookup 0.
    """
    lateness_us, keep_us, idle_us = retention[0], retention[1], retention[2]
    expires, detailed = retention[3] != 0, retention[4] != 0
    rows = len(times)
    for row in range(start, rows):
        if arena[TOP] + ROOM_PER_EVENT * len(slots) > len(arena):
            return row
        now, clock = times[row], clocks[row]
        cutoff = clock - idle_us

        for lookup in range(len(slots)):
            if row + 12 < rows and slots[lookup, row + 12] != slots[lookup, row + 3]:
                _look_ahead(
                    arena, heads, slots[lookup, row + 12], slots[lookup, row + 8], slots[lookup, row + 4]
                )
            slot = slots[lookup, row]
            if slot >= 0:
                if _newest(arena, heads, slot) < cutoff:
                    _retire(arena, heads, dirty, slot, expires, detailed)
                if reading[row] and now + lateness_us < _newest(arena, heads, slot) < EMPTY:
                    marks[lookup, row] = BEHIND * _overtaken(
                        arena, heads, slot, now + lateness_us, now, clock, detailed
                    )

        known, summary = False, NOTHING
        for read in range(len(reads)):
            lookup, near, far = int(reads[read, LOOKUP]), reads[read, NEAR], reads[read, FAR]
            if read == 0 or (
                lookup != reads[read - 1, LOOKUP]
                or near != reads[read - 1, NEAR]
                or far != reads[read - 1, FAR]
            ):
                known = reading[row] and slots[lookup, row] >= 0
                if known:
                    floor = cutoff if expires else -math.inf
                    known, summary = _read(
                        arena, heads, slots[lookup, row], now - far, now - near, floor, detailed
                    )
                    if not known:
                        marks[lookup, row] |= FORGOTTEN
            out[read, row] = (
                aggregate(summary, int(reads[read, HOW]), now, reads[read, DEFAULT]) if known else math.nan
            )

        for write in range(len(new_times)):
            if slots[0, row] >= 0 and not math.isnan(new_times[write, row]):
                horizon = min(now, clock) - keep_us if now <= clock + ABSURD_US else -math.inf
                _record(
                    arena,
                    heads,
                    slots[0, row],
                    new_times[write, row],
                    new_values[write, row],
                    horizon,
                    detailed,
                )
                dirty[slots[0, row]] = True
    return rows


@subroutine
def _look_ahead(arena: Numbers, heads: Numbers, far: int, middle: int, near: int) -> None:
    """Ask memory for what coming rows will need, one step of the way from head to leaf at a time."""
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
def _read(
    arena: Numbers, heads: Numbers, slot: int, low: float, high: float, floor: float, detailed: bool
) -> tuple[bool, Summary]:
    """Whether the events in [low, high] can still be known, and their summary."""
    edge = low if low > -math.inf else high + 1  # the earliest time at which single events must be known
    time = heads[uint64(2 * slot)]
    if time != TREE:
        inside = low <= time <= high and time != EMPTY
        return edge >= floor, of_event(time, heads[uint64(2 * slot + 1)]) if inside else NOTHING
    trunk = whole(heads, 2 * slot + 1)
    summary = tree.between(arena, trunk, low, high, detailed)
    if low == -math.inf:
        summary = merge(load(arena, trunk + FOLDED), summary, detailed)
    return edge >= floor and edge > arena[uint64(trunk + FOLDED + LAST_TIME)], summary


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
