"""Reading and changing one timeline. A short one lies in its key's record; a long one is a tree."""

import math
from typing import NamedTuple

from numpy import uint64

from stream_app.batch.columns import Numbers
from stream_app.batch.jit import int64, seldom, subroutine
from stream_app.engine import tree
from stream_app.engine.arena import (
    ENTRIES,
    EVENT_WORDS,
    FOLDED,
    HEIGHT,
    LEAF_WORDS,
    NEWEST,
    NO_EVENTS,
    ROOT,
    TRUNK_WORDS,
    USED,
    Memory,
    bits,
    copy,
    free_node,
    new_node,
    whole,
)
from stream_app.engine.records import CHANGED, mark
from stream_app.engine.sections import (
    EVENTS,
    KIND,
    TREE,
    TRIMMED,
    SectionPlace,
    after,
    body,
    resize,
    set_kind,
)
from stream_app.engine.summary import (
    LAST_TIME,
    NOTHING,
    SUMMARY_WORDS,
    Summary,
    Walk,
    load,
    merge,
    of_event,
    of_events,
    save,
)


class Retention(NamedTuple):
    lateness_us: float
    keep_us: float  # events this far behind a key's new event are folded
    idle_us: float  # a timeline whose newest event is this far behind the settled clock is retired
    expires: bool  # whether retiring deletes it, or only folds its events
    detail: int
    holds: bool = False  # its events may yet be taken back, so it goes by HELD in place of the clocks


class Timeline(NamedTuple):
    """The addresses of a timeline's parts."""

    trunk: int  # 0 unless it is a tree
    folded: int
    start: int  # of its events, if it is not
    stop: int


@subroutine
def timeline(words: Numbers, section: int) -> Timeline:
    """Empty, for the section 0."""
    if not section:
        return Timeline(int64(0), int64(NO_EVENTS), int64(0), int64(0))
    kind, start, stop = bits(words, section) & KIND, body(words, section), after(words, section)
    if kind == EVENTS:
        return Timeline(int64(0), int64(NO_EVENTS), start, stop)
    if kind == TRIMMED:
        return Timeline(int64(0), start, start + SUMMARY_WORDS, stop)
    return Timeline(start, start + FOLDED, stop, stop)


@subroutine
def newest(arena: Numbers, line: Timeline) -> float:
    """Minus infinity if it is empty."""
    if line.stop > line.start:
        return arena[uint64(line.stop - EVENT_WORDS)]
    return arena[uint64(line.trunk + NEWEST if line.trunk else line.folded + LAST_TIME)]


@subroutine
def begin_walk(
    arena: Numbers, line: Timeline, low: float, high: float, detail: int
) -> tuple[Walk, Summary, float]:
    """To read [low, high]: a walk, what is newer than it, and how far back it serves wider windows."""
    if line.trunk:
        walk, newer = tree.descend(arena, line.trunk, low, high, detail)
        return walk, newer, arena[uint64(walk.oldest)] if walk.oldest else math.inf
    end = line.stop
    while end > line.start and arena[uint64(end - EVENT_WORDS)] > high:
        end -= EVENT_WORDS
    return Walk(line.start, end, end, 0.0), NOTHING, -math.inf


@subroutine
def add_event(
    memory: Memory, place: SectionPlace, time: float, value: float, horizon: float, detail: int
) -> SectionPlace:
    """Now and then, this also folds the events from before the horizon."""
    arena, line = memory.arena, timeline(memory.arena, place.section)
    words = line.stop - line.start
    mark(arena, place.record, int64(CHANGED))
    if time < arena[uint64(line.folded + LAST_TIME)]:
        tree.fold(arena, line.folded, of_event(time, value), detail)
        return place
    if line.trunk or words == LEAF_WORDS:
        place = place if line.trunk else _plant(memory, place)
        tidy = tree.insert(arena, body(arena, place.section), time, value, detail)
    else:
        place = resize(memory, place, line.stop, int64(EVENT_WORDS))
        stop = after(arena, place.section) - EVENT_WORDS
        tree.insert_sorted(arena, stop - words, stop, time, value)
        tidy = words % (4 * EVENT_WORDS) == 3 * EVENT_WORDS and arena[uint64(stop - words)] < horizon
    return trim(memory, place, horizon, detail) if tidy else place


@subroutine
def can_shrink(line: Timeline, expires: bool) -> bool:
    """Whether retiring would change it. A lone event is shorter than its summary, and so is never folded."""
    lone = line.folded == NO_EVENTS and line.stop - line.start == EVENT_WORDS
    return expires or line.trunk != 0 or (line.stop > line.start and not lone)


@seldom
def retire(memory: Memory, place: SectionPlace, expires: bool, detail: int) -> SectionPlace:
    """Empty or fold an idle timeline. It happens before any use, so a sweep changes no result."""
    line = timeline(memory.arena, place.section)
    if line.trunk or (not expires and can_shrink(line, expires)):
        place = trim(memory, place, math.inf, detail)
    return rewrite(memory, place, int64(EVENTS), int64(0)) if expires else place


@seldom
def trim(memory: Memory, place: SectionPlace, horizon: float, detail: int) -> SectionPlace:
    arena, line = memory.arena, timeline(memory.arena, place.section)
    if line.trunk:
        tree.trim(arena, line.trunk, horizon, detail)
        if arena[line.trunk + HEIGHT]:
            return place
        folded, leaf = load(arena, line.folded), whole(arena, line.trunk + ROOT)
        place = rewrite(memory, place, int64(TRIMMED), SUMMARY_WORDS + whole(arena, leaf + USED))
        line = timeline(arena, place.section)
        save(arena, line.folded, folded)
        copy(arena, leaf + ENTRIES, arena, line.start, line.stop - line.start)
        free_node(arena, leaf)

    kept = line.start
    while kept < line.stop and arena[uint64(kept)] < horizon:
        kept += EVENT_WORDS
    if kept > line.start:
        folded = merge(load(arena, line.folded), of_events(arena, line.start, kept, detail), detail)
        start = body(arena, place.section)
        place = resize(memory, place, start, SUMMARY_WORDS - (kept - start))
        set_kind(arena, place.section, int64(TRIMMED))
        save(arena, body(arena, place.section), folded)
    return place


@seldom
def _plant(memory: Memory, place: SectionPlace) -> SectionPlace:
    """Move a leaf's worth of events into a tree."""
    arena, line = memory.arena, timeline(memory.arena, place.section)
    folded, leaf = load(arena, line.folded), new_node(arena)
    arena[leaf + USED] = LEAF_WORDS
    copy(arena, line.start, arena, leaf + ENTRIES, int64(LEAF_WORDS))
    place = rewrite(memory, place, int64(TREE), int64(TRUNK_WORDS))
    trunk = body(arena, place.section)
    arena[trunk + NEWEST] = arena[leaf + ENTRIES + LEAF_WORDS - EVENT_WORDS]
    arena[trunk + HEIGHT], arena[trunk + ROOT] = 0.0, leaf
    save(arena, trunk + FOLDED, folded)
    return place


@subroutine
def rewrite(memory: Memory, place: SectionPlace, kind: int, words: int) -> SectionPlace:
    """Give a section a body of this kind and length, which the caller fills."""
    start = body(memory.arena, place.section)
    set_kind(memory.arena, place.section, kind)
    return resize(memory, place, start, words - (after(memory.arena, place.section) - start))
