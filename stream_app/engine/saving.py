"""Records and nodes as the store holds them: runs of little-endian 64-bit words.

A stored record is a header and then its sections. The header has the record's length in its low half, and in
its high half the hour from which retiring would shrink it. In a tree's section, the entries of the root take
the place of its address. Every other node is a page of its entries, and stored branches name their children
by page number. Only changed nodes are written, so nothing grows with the number of a key's events.
"""

import math

from stream_app.batch.columns import Numbers
from stream_app.batch.jit import int64, kernel, prefetch, subroutine
from stream_app.engine.arena import (
    BRANCH_WORDS,
    CHILD,
    CHILD_WORDS,
    DELETED,
    DIRTY,
    ENTRIES,
    HEIGHT,
    LAST_PAGE,
    PAGE,
    ROOT,
    SPARE_CHUNKS,
    STEP_CHUNKS,
    USED,
    Addresses,
    Memory,
    bits,
    copy,
    free_node,
    set_bits,
    whole,
)
from stream_app.engine.hashing import AHEAD
from stream_app.engine.records import CHANGED, FIELD, KEY, SECTIONS, STATE, TABLE_AT, TOUCHED, current, used
from stream_app.engine.sections import KIND, LABEL_AT, LENGTH, TREE, SectionPlace, after, body, shift
from stream_app.engine.timelines import can_shrink, newest, retire, timeline

HOUR_US, NEVER = 3600e6, 2**31 - 1
STORED_LENGTH = 2**32 - 1  # the bits of a header that hold it

# A row of `lifetimes` has these parts of a series' Retention.
IDLE_US, EXPIRES, DETAIL = range(3)
# A row of `Changed`: the record's address, its stored header (0 if it is to be deleted), and its name.
Changed = Addresses
RECORD, HEADER, TABLE, NAME = range(4)
CHANGED_WORDS = NAME + 2
# A row of `Nodes` to write or to read: its address (or the address to put that at) and its height.
Nodes = Addresses
WHERE, LEVEL = range(2)


@kernel
def tidy(memory: Memory, lifetimes: Numbers, clock: float, touched: Changed, start: int) -> int:
    """Retire the idle timelines of each RECORD and drop the empty ones. Then fill in its row.

    RECORD becomes 0 where the store has it as it is.
    """
    arena = memory.arena
    for number in range(start, len(touched)):
        if arena[SPARE_CHUNKS] < STEP_CHUNKS:
            return number
        if number + AHEAD < len(touched):
            for line_number in range(3):
                prefetch(arena, touched[number + AHEAD, RECORD] + 8 * line_number)
        record, offset = current(arena, touched[number, RECORD]), int64(SECTIONS)
        words, due = 1, -math.inf
        while offset < used(arena, record):
            lifetime = lifetimes[bits(arena, record + offset) >> LABEL_AT + 1]
            expires, line = lifetime[EXPIRES] > 0, timeline(arena, record + offset)
            if -math.inf < newest(arena, line) < clock - lifetime[IDLE_US]:
                place = SectionPlace(record, record + offset)
                record = retire(memory, place, expires, int(lifetime[DETAIL])).record
                line = timeline(arena, record + offset)
            length, latest = bits(arena, record + offset) & LENGTH, newest(arena, line)
            if latest == -math.inf:
                record = shift(memory, record, offset, -length)
                continue
            if can_shrink(line, expires):
                due = max(due, latest + lifetime[IDLE_US])
            if line.trunk:
                words += whole(arena, whole(arena, line.trunk + ROOT) + USED) - 1
            words, offset = words + length, offset + length

        state, row = bits(arena, record + STATE), touched[number]
        hour = int(max(min(due / HOUR_US + 1, NEVER), -NEVER)) if due > -math.inf else NEVER
        row[RECORD], row[HEADER] = record if state & CHANGED else 0, hour << 32 | words if words > 1 else 0
        row[TABLE] = state >> TABLE_AT & FIELD
        row[NAME], row[NAME + 1] = bits(arena, record + KEY), bits(arena, record + KEY + 1)
        set_bits(arena, record + STATE, state & ~(CHANGED | TOUCHED))
    return len(touched)


@kernel
def write_records(arena: Numbers, changed: Changed, words: Numbers, below: Nodes) -> int:
    """End to end. Returns how many changed children of their roots it listed in `below`."""
    end = count = int64(0)
    for number in range(len(changed)):
        if number + AHEAD < len(changed):
            for line_number in range(3):
                prefetch(arena, changed[number + AHEAD, RECORD] + 8 * line_number)
        record = changed[number, RECORD]
        if changed[number, HEADER]:
            set_bits(words, end, changed[number, HEADER])
            end += 1
        section = record + SECTIONS
        while section < record + used(arena, record):
            tag, start = bits(arena, section), end
            copy(arena, section, words, end, tag & LENGTH)
            end += tag & LENGTH
            if tag & KIND == TREE:
                trunk = body(arena, section)
                root, height = whole(arena, trunk + ROOT), whole(arena, trunk + HEIGHT)
                end, count = _write_entries(arena, root, height, words, end - 1, below, count)
                set_bits(words, start, tag & ~LENGTH | end - start)
            section = after(arena, section)
    return count


@kernel
def write_pages(arena: Numbers, nodes: Nodes, words: Numbers, below: Nodes) -> int:
    """Like `write_records`."""
    end = count = int64(0)
    for number in range(len(nodes)):
        node, height = nodes[number, WHERE], nodes[number, LEVEL]
        end, count = _write_entries(arena, node, height, words, end, below, count)
    return count


@subroutine
def _write_entries(
    arena: Numbers, node: int, height: int, words: Numbers, start: int, below: Nodes, count: int
) -> tuple[int, int]:
    end = start + whole(arena, node + USED)
    copy(arena, node + ENTRIES, words, start, end - start)
    for at in range(start + CHILD, end if height else 0, CHILD_WORDS):
        child = whole(words, at)
        if child < 0:
            words[at] = -child
            continue
        if not arena[child + PAGE]:
            arena[child + PAGE] = arena[LAST_PAGE] = arena[LAST_PAGE] + 1
        if arena[child + DIRTY] > 0:
            below[count, WHERE], below[count, LEVEL], arena[child + DIRTY] = child, height - 1, 0.0
            count += 1
        words[at] = arena[child + PAGE]
    return end, count


@kernel
def take_deleted_pages(arena: Numbers, numbers: Numbers) -> int:
    count = int64(0)
    while arena[DELETED] and count + BRANCH_WORDS <= len(numbers):
        node = int(arena[DELETED])
        copy(arena, node + ENTRIES, numbers, count, whole(arena, node + USED))
        arena[DELETED], count = arena[node + PAGE], count + whole(arena, node + USED)
        free_node(arena, node)
    return count
