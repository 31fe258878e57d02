"""Stored records and pages into memory. Each is checked before any kernel follows it."""

import math

from stream_app.batch.columns import Numbers
from stream_app.batch.jit import int64, kernel, prefetch, subroutine
from stream_app.engine.arena import (
    BRANCH_WORDS,
    CHILD,
    CHILD_WORDS,
    DIRTY,
    ENTRIES,
    EVENT_WORDS,
    FOLDED,
    HEIGHT,
    IN_USE,
    LEAF_WORDS,
    MAX_HEIGHT,
    NEWEST,
    PAGE,
    ROOT,
    SPARE_CHUNKS,
    STEP_CHUNKS,
    TRUNK_WORDS,
    USED,
    Addresses,
    Memory,
    bits,
    copy,
    new_node,
    set_bits,
    whole,
)
from stream_app.engine.hashing import AHEAD
from stream_app.engine.records import CHANGED, STATE, current, with_room
from stream_app.engine.saving import LEVEL, STORED_LENGTH, WHERE, Nodes
from stream_app.engine.sections import (
    EVENTS,
    KIND,
    LABEL_AT,
    MAX_PAIRS,
    MAX_SERIES,
    TREE,
    TRIMMED,
    SectionName,
    SectionPlace,
    add,
    after,
    body,
    find,
    is_pair,
)
from stream_app.engine.summary import COUNT, FIRST_TIME, LAST_TIME, SUMMARY_WORDS
from stream_app.engine.timelines import rewrite

FLAWS = (
    "",
    "has a length that no such record has",
    "has an impossible height",
    "has times that are out of order",
    "names a page that was never written",
    "does not hold the events that were recorded for it",
    "has a timeline that cannot be there",
)
_SOUND, BAD_LENGTH, _HEIGHT, _ORDER, _PAGE_NUMBER, BAD_CONTENTS, _STRANGER = range(len(FLAWS))


@kernel
def flaw_in_records(words: Numbers, ends: Addresses, series: int, last_page: float) -> int:
    """The first, as a place in FLAWS."""
    start = int64(0)
    for end in ends:
        if end - start < 2 or bits(words, start) & STORED_LENGTH != end - start:
            return BAD_LENGTH
        section, count, pairs = start + 1, 0, int64(0)
        while section < end:
            tag, first, stop = bits(words, section), body(words, section), after(words, section)
            if not first < stop <= end:
                return BAD_LENGTH
            in_place = is_pair(tag) >= pairs and count < MAX_SERIES + MAX_PAIRS
            if not (in_place and 0 <= tag >> LABEL_AT < 2 * series):
                return _STRANGER
            flaw = _flaw_in_body(tag & KIND, words, first, stop, last_page)
            if flaw:
                return flaw
            section, count, pairs = stop, count + 1, is_pair(tag)
        start = end
    return _SOUND


@subroutine
def _flaw_in_body(kind: int, words: Numbers, start: int, end: int, last_page: float) -> int:
    first = start + (0 if kind == EVENTS else SUMMARY_WORDS if kind == TRIMMED else ROOT)
    if first > end or kind > TREE:
        return BAD_LENGTH
    height, folded = int64(0), -math.inf
    if kind == TREE:
        if not 0 < words[start + HEIGHT] < MAX_HEIGHT or words[start + HEIGHT] % 1:
            return _HEIGHT
        height, folded = whole(words, start + HEIGHT), words[start + FOLDED + LAST_TIME]
    elif kind == TRIMMED:
        folded = words[start + LAST_TIME]
    flaw, _, last = _survey(height, words, first, end, folded, last_page)
    if not flaw and (not math.isfinite(last) or (kind == TREE and last != words[start + NEWEST])):
        return BAD_CONTENTS
    return flaw


@kernel
def flaw_in_pages(arena: Numbers, wanted: Nodes, words: Numbers, ends: Addresses, last_page: float) -> int:
    start = int64(0)
    for page in range(len(wanted)):
        entry, end = wanted[page, WHERE] - CHILD, ends[page]
        flaw, count, last = _survey(wanted[page, LEVEL], words, start, end, -math.inf, last_page)
        if flaw:
            return flaw
        if end == start or count != arena[entry + COUNT]:
            return BAD_CONTENTS
        if words[start] != arena[entry + FIRST_TIME] or last != arena[entry + LAST_TIME]:
            return BAD_CONTENTS
        start = end
    return _SOUND


@subroutine
def _survey(
    height: int, words: Numbers, start: int, end: int, last: float, last_page: float
) -> tuple[int, float, float]:
    """A node's flaw, its number of events and its last time. None of its times may be before `last`."""
    step, most, least = (CHILD_WORDS, BRANCH_WORDS, CHILD_WORDS) if height else (EVENT_WORDS, LEAF_WORDS, 0)
    if (end - start) % step or not least <= end - start <= most:
        return BAD_LENGTH, 0.0, last
    count = 0.0
    for at in range(start, end, step):
        if not last <= words[at] or words[at] == -math.inf:
            return _ORDER, count, last
        if height and (not 0 < words[at + CHILD] <= last_page or words[at + CHILD] % 1):
            return _PAGE_NUMBER, count, last
        count += words[at + COUNT] if height else 1.0
        last = words[at + LAST_TIME] if height else words[at]
    return _SOUND, count, last


@kernel
def load_records(
    memory: Memory,
    records: Addresses,
    words: Numbers,
    ends: Addresses,
    adding: bool,
    wanted: Nodes,
    done: int,
) -> int:
    """Fill empty records, or be `adding` sections that the store does not have there.

    The pages below their roots are listed in `wanted`, whose last row counts them, and then the trees.
    Leaves stay in the store unless they are being added.
    """
    arena = memory.arena
    for number in range(done, len(records)):
        if arena[SPARE_CHUNKS] < STEP_CHUNKS:
            return number
        if number + AHEAD < len(records):
            prefetch(arena, records[number + AHEAD] + STATE)
        section, end = ends[number - 1] + 1 if number else 1, ends[number]
        record = with_room(memory, current(arena, records[number]), end - section)
        while section < end:
            tag, start, stop = bits(words, section), body(words, section), after(words, section)
            name = SectionName(tag >> LABEL_AT, bits(words, section + 1), bits(words, section + 2))
            place = find(arena, record, name) if adding else SectionPlace(record, int64(0))
            if not place.section:
                place = add(memory, record, name, is_pair(tag) == 1 or not adding)
            place = rewrite(memory, place, tag & KIND, TRUNK_WORDS if tag & KIND == TREE else stop - start)
            record, target = place.record, body(arena, place.section)
            copy(words, start, arena, target, after(arena, place.section) - target)
            if tag & KIND == TREE:
                height = whole(arena, target + HEIGHT)
                arena[target + ROOT] = _node(arena, height, words, start + ROOT, stop, adding, wanted)
                wanted[-1, LEVEL] += 1
            section = stop
        if not adding:
            set_bits(arena, record + STATE, bits(arena, record + STATE) & ~CHANGED)
    return len(records)


@kernel
def load_pages(
    arena: Numbers, targets: Nodes, words: Numbers, ends: Addresses, adding: bool, wanted: Nodes
) -> None:
    """Like `load_records`. Pages that are being added get new numbers when they are saved."""
    start = int64(0)
    for page in range(len(targets)):
        target = targets[page, WHERE]
        node = _node(arena, targets[page, LEVEL], words, start, ends[page], adding, wanted)
        if not adding:
            arena[node + PAGE], arena[node + DIRTY] = arena[target], IN_USE
        arena[target], start = node, ends[page]


@subroutine
def _node(
    arena: Numbers, height: int, words: Numbers, start: int, end: int, adding: bool, wanted: Nodes
) -> int:
    node = new_node(arena)
    arena[node + USED] = end - start
    copy(words, start, arena, node + ENTRIES, end - start)
    for at in range(CHILD, end - start if height else 0, CHILD_WORDS):
        if height == 1 and not adding:
            arena[node + ENTRIES + at] *= -1
        else:
            want(wanted, node + ENTRIES + at, height - 1)
    return node


@subroutine
def want(wanted: Nodes, where: int, height: int) -> None:
    count = wanted[-1, WHERE]
    wanted[count, WHERE], wanted[count, LEVEL], wanted[-1, WHERE] = where, height, count + 1
