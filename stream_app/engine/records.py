"""Timelines as stored records, each a run of little-endian float64 words.

A head record is (time, value) for a key with one event. Otherwise it is the trunk followed by the entries of
its root. Every other node is a page record of its entries. Stored branches name children by page number.
Only changed nodes are written, so no record grows with the number of a key's events.
"""

import math

from stream_app.batch.columns import Numbers
from stream_app.batch.jit import int64, kernel, subroutine
from stream_app.engine import tree
from stream_app.engine.arena import (
    BRANCH_WORDS,
    CHILD,
    CHILD_WORDS,
    DELETED,
    DIRTY,
    EMPTY,
    ENTRIES,
    EVENT_WORDS,
    FOLDED,
    HEAD_WORDS,
    HEIGHT,
    LAST_PAGE,
    LEAF_WORDS,
    MAX_HEIGHT,
    NEWEST,
    PAGE,
    ROOT,
    TREE,
    USED,
    Memory,
    copy,
    head_time,
    new_node,
    release_node,
    set_head,
    trunk_of,
    whole,
)
from stream_app.engine.index import Slots
from stream_app.engine.summary import COUNT, FIRST_TIME, LAST_TIME

# A list of nodes to write or to read: for each, its address (or the address to put it at) and height.
Nodes = Slots
WHERE, LEVEL = range(2)

# What `flaw` finds in a record.
FLAWS = (
    "",
    "has a length that no such record has",
    "has an impossible height",
    "has times that are out of order",
    "names a page that was never written",
    "does not hold the events that were recorded for it",
)
_SOUND, _LENGTH, _HEIGHT, _ORDER, _PAGE_NUMBER, _CONTENTS = range(len(FLAWS))


@kernel
def dump(memory: Memory, slots: Slots, words: Numbers, ends: Slots, pages: Nodes) -> int:
    """Write a record for each slot, then for each changed or deleted page. An empty record is a deletion.

    Returns the number of pages, and leaves their page numbers in `pages[:, WHERE]`.
    """
    arena = memory.arena
    end = count = done = int64(0)
    while done < len(slots) + count:
        node = height = 0
        if done >= len(slots):
            node, height = pages[done - len(slots), WHERE], pages[done - len(slots), LEVEL]
            pages[done - len(slots), WHERE] = whole(arena, node + PAGE)
        elif head_time(memory, slots[done]) == TREE:
            trunk = trunk_of(memory, slots[done])
            copy(arena, trunk, words, end, int64(ROOT))
            node, height, end = whole(arena, trunk + ROOT), whole(arena, trunk + HEIGHT), end + ROOT
        elif head_time(memory, slots[done]) != EMPTY:
            copy(memory.heads, HEAD_WORDS * slots[done], words, end, int64(EVENT_WORDS))
            end += EVENT_WORDS
        if node:
            used = whole(arena, node + USED)
            copy(arena, node + ENTRIES, words, end, used)
            for at in range(end + CHILD, end + used if height else 0, CHILD_WORDS):
                child = whole(words, at)
                if not arena[child + PAGE]:
                    arena[child + PAGE] = arena[LAST_PAGE] = arena[LAST_PAGE] + 1
                if arena[child + DIRTY]:
                    pages[count, WHERE], pages[count, LEVEL], arena[child + DIRTY] = child, height - 1, 0.0
                    count += 1
                words[at] = arena[child + PAGE]
            end += used
        ends[done], done = end, done + 1

    while arena[DELETED]:
        node = whole(arena, int64(DELETED))
        pages[count, WHERE], ends[len(slots) + count] = whole(arena, node + PAGE), end
        arena[DELETED], arena[node + PAGE] = arena[node], 0.0
        release_node(arena, node)
        count += 1
    return count


@kernel
def flaw(arena: Numbers, targets: Nodes, words: Numbers, ends: Slots) -> int:
    """The first flaw in the records that `load` is about to trust, as a place in FLAWS."""
    start = int64(0)
    for record in range(len(targets)):
        height, end = targets[record, LEVEL], ends[record]
        if height >= 0:
            entry = targets[record, WHERE] - CHILD
            found, count, last = _survey(arena, height, words, start, end, -math.inf)
            if found:
                return found
            if end == start or count != arena[entry + COUNT]:
                return _CONTENTS
            if words[start] != arena[entry + FIRST_TIME] or last != arena[entry + LAST_TIME]:
                return _CONTENTS
        elif end - start == EVENT_WORDS:
            if not math.isfinite(words[start]):
                return _ORDER
        elif end - start < ROOT:
            return _LENGTH
        elif not 0 <= words[start + HEIGHT] < MAX_HEIGHT or words[start + HEIGHT] % 1:
            return _HEIGHT
        else:
            height, folded = whole(words, start + HEIGHT), words[start + FOLDED + LAST_TIME]
            found, _, last = _survey(arena, height, words, start + ROOT, end, folded)
            if found:
                return found
            if last != words[start + NEWEST] or not math.isfinite(last):
                return _CONTENTS
        start = end
    return _SOUND


@subroutine
def _survey(
    arena: Numbers, height: int, words: Numbers, start: int, end: int, last: float
) -> tuple[int, float, float]:
    """A node's flaw, its number of events and its last time. None of its times may be before `last`."""
    step, most, least = (CHILD_WORDS, BRANCH_WORDS, CHILD_WORDS) if height else (EVENT_WORDS, LEAF_WORDS, 0)
    if (end - start) % step or not least <= end - start <= most:
        return _LENGTH, 0.0, last
    count = 0.0
    for at in range(start, end, step):
        if not last <= words[at] or words[at] == -math.inf:
            return _ORDER, count, last
        if height and (not 0 < words[at + CHILD] <= arena[LAST_PAGE] or words[at + CHILD] % 1):
            return _PAGE_NUMBER, count, last
        count += words[at + COUNT] if height else 1.0
        last = words[at + LAST_TIME] if height else words[at]
    return _SOUND, count, last


@kernel
def load(memory: Memory, targets: Nodes, words: Numbers, ends: Slots, wanted: Nodes) -> int:
    """Read head records (a slot, and a height of -1) or pages. Returns the number of pages now wanted."""
    arena, count, start = memory.arena, int64(0), int64(0)
    for record in range(len(targets)):
        target, height, end = targets[record, WHERE], targets[record, LEVEL], ends[record]
        if height >= 0:
            node = new_node(arena, height, int64(LEAF_WORDS))
            arena[node + PAGE], arena[node + DIRTY], arena[target] = arena[target], 0.0, node
            count = _fill(arena, node, height, words, start, end, wanted, count)
        elif end - start == EVENT_WORDS:
            set_head(memory, target, words[start], words[start + 1])
        else:
            height = whole(words, start + HEIGHT)
            trunk = tree.plant(arena, height, end - start - ROOT)
            copy(words, start, arena, trunk, int64(ROOT))
            set_head(memory, target, TREE, float(trunk))
            count = _fill(arena, whole(arena, trunk + ROOT), height, words, start + ROOT, end, wanted, count)
        start = end
    return count


@subroutine
def _fill(
    arena: Numbers, node: int, height: int, words: Numbers, start: int, end: int, wanted: Nodes, count: int
) -> int:
    arena[node + USED] = end - start
    copy(words, start, arena, node + ENTRIES, end - start)
    for at in range(CHILD, end - start if height else 0, CHILD_WORDS):
        wanted[count, WHERE], wanted[count, LEVEL] = node + ENTRIES + at, height - 1
        count += 1
    return count
