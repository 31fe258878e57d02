"""Winning memory back from the oldest chunk of records."""

from numpy import uint64

from stream_app.batch.columns import Numbers
from stream_app.batch.jit import int64, kernel, prefetch, subroutine
from stream_app.batch.keys import Keys
from stream_app.engine import tree
from stream_app.engine.arena import (
    CHILD,
    CHILD_WORDS,
    CONTENTS,
    DIRTY,
    ENTRIES,
    FILLED,
    HEIGHT,
    OLDEST,
    OPEN,
    PAGE,
    PATH,
    ROOT,
    USED,
    VACATED,
    Memory,
    bits,
    free_node,
    open_chunk,
    release_oldest_chunk,
    set_bits,
    whole,
)
from stream_app.engine.hashing import AHEAD
from stream_app.engine.records import (
    CHANGED,
    KEY,
    MOVED,
    SECTIONS,
    STATE,
    WANTED_AGAIN,
    home,
    move,
    remove,
    size,
    used,
)
from stream_app.engine.sections import KIND, TREE, after, body


@kernel
def empty_oldest_chunk(memory: Memory, evicted: Keys) -> int:
    """Records that are unsaved, or were wanted again, move to the open end. The others leave the cache.

    Returns how many left that the store holds, with their keys in `evicted`.
    """
    arena, count = memory.arena, 0
    chunk = whole(arena, int64(OLDEST))
    if chunk == arena[OPEN]:
        open_chunk(arena)
    record, coming, end, lead = chunk + CONTENTS, chunk + CONTENTS, whole(arena, chunk + FILLED), 0
    while record < end:
        while lead < AHEAD and coming < end:
            prefetch(memory.buckets, int64(home(memory, coming)))
            coming, lead = coming + size(arena, coming), lead + 1
        state, words = bits(arena, record + STATE), size(arena, record)
        if state & MOVED:
            arena[VACATED] -= words
        elif state & (CHANGED | WANTED_AGAIN):
            set_bits(arena, record + STATE, state & ~WANTED_AGAIN)
            _lighten_trees(arena, record, False)
            move(memory, record, words)
            arena[VACATED] -= words
        else:
            _lighten_trees(arena, record, True)
            remove(memory, record)
            evicted[count, 0] = uint64(bits(arena, record + KEY))
            evicted[count, 1] = uint64(bits(arena, record + KEY + 1))
            count += used(arena, record) > SECTIONS
        record, lead = record + words, lead - 1
    release_oldest_chunk(arena)
    return count


@subroutine
def _lighten_trees(arena: Numbers, record: int, leaving: bool) -> None:
    section = record + SECTIONS
    while section < record + used(arena, record):
        if bits(arena, section) & KIND == TREE:
            if leaving:
                tree.forget(arena, body(arena, section))
            else:
                _drop_idle_leaves(arena, body(arena, section))
        section = after(arena, section)


@subroutine
def _drop_idle_leaves(arena: Numbers, trunk: int) -> None:
    """From the newest, which stays, to the oldest."""
    node, height, depth, newest = whole(arena, trunk + ROOT), whole(arena, trunk + HEIGHT), 0, True
    entry = node + ENTRIES + whole(arena, node + USED)
    while depth or entry > node + ENTRIES:
        if entry == node + ENTRIES:
            depth -= 1
            node, entry = whole(arena, PATH + 2 * depth), whole(arena, PATH + 2 * depth + 1)
            continue
        entry -= CHILD_WORDS
        child = whole(arena, entry + CHILD)
        if depth < height - 1:
            arena[PATH + 2 * depth], arena[PATH + 2 * depth + 1] = node, entry
            node, entry, depth = child, child + ENTRIES + whole(arena, child + USED), depth + 1
            continue
        if child > 0 and arena[child + DIRTY] < 0:
            arena[child + DIRTY] = 0.0
        elif child > 0 and not (newest or arena[child + DIRTY]):
            arena[entry + CHILD] = -arena[child + PAGE]
            free_node(arena, child)
        newest = False
