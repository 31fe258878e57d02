"""The memory that timelines live in: one float64 array, with addresses as whole numbers inside it.

head    time, value      a key's only event; or EMPTY; or TREE and the address of a trunk
trunk   NEWEST, HEIGHT, a summary of the FOLDED (trimmed) events, ROOT
node    USED words, SIZE, PAGE number in the store, DIRTY flag, then entries sorted by time
entry   in a leaf, (time, value); in a branch, the summary of a child and then its address
"""

import math
from typing import NamedTuple

from numpy import uint64

from stream_app.batch.columns import Flags, Numbers
from stream_app.batch.jit import subroutine
from stream_app.engine.summary import SUMMARY_WORDS

EMPTY, TREE = math.inf, -math.inf
HEAD_WORDS = 2

NEWEST, HEIGHT, FOLDED = range(3)
ROOT = FOLDED + SUMMARY_WORDS
TRUNK_WORDS = ROOT + 1

USED, SIZE, PAGE, DIRTY, ENTRIES = range(5)
EVENT_WORDS, CHILD_WORDS = 2, SUMMARY_WORDS + 1
CHILD = SUMMARY_WORDS
LEAF_WORDS, BRANCH_WORDS = 64 * EVENT_WORDS, 16 * CHILD_WORDS
MAX_HEIGHT = 16

# The start of the array: the first unused address, the last page number given out, the list of pages to
# delete from the store, the way down to the current leaf, and a list of free blocks for each size.
TOP, LAST_PAGE, DELETED, PATH = range(4)
PATH_WORDS = 3  # a node, an entry in it, and its height
FREE = PATH + PATH_WORDS * MAX_HEIGHT
RESERVED = FREE + ENTRIES + BRANCH_WORDS + 1

ROOM_PER_EVENT = 2 * (MAX_HEIGHT + 2) * (ENTRIES + BRANCH_WORDS)


class Memory(NamedTuple):
    arena: Numbers
    heads: Numbers  # by a key's slot
    dirty: Flags  # whether the store lacks a slot's latest change


@subroutine
def head_time(memory: Memory, slot: int) -> float:
    return memory.heads[uint64(HEAD_WORDS * slot)]


@subroutine
def head_value(memory: Memory, slot: int) -> float:
    return memory.heads[uint64(HEAD_WORDS * slot + 1)]


@subroutine
def trunk_of(memory: Memory, slot: int) -> int:
    return int(head_value(memory, slot))


@subroutine
def set_head(memory: Memory, slot: int, time: float, value: float) -> None:
    memory.heads[uint64(HEAD_WORDS * slot)], memory.heads[uint64(HEAD_WORDS * slot + 1)] = time, value


@subroutine
def whole(words: Numbers, at: int) -> int:
    return int(words[uint64(at)])


@subroutine
def copy(source: Numbers, start: int, target: Numbers, to: int, count: int) -> None:
    """Safe within one array when moving towards its start."""
    for offset in range(count):
        target[uint64(to + offset)] = source[uint64(start + offset)]


@subroutine
def allocate(arena: Numbers, size: int) -> int:
    block = whole(arena, FREE + size)
    if block:
        arena[FREE + size] = arena[block]
        return block
    arena[TOP] += size
    return whole(arena, TOP) - size


@subroutine
def release(arena: Numbers, block: int, size: int) -> None:
    arena[block], arena[FREE + size] = arena[FREE + size], block


@subroutine
def new_node(arena: Numbers, height: int, words: int) -> int:
    """A branch, or a leaf with room for at least that many words."""
    size = BRANCH_WORDS if height else 2 * EVENT_WORDS
    while size < words:
        size *= 2
    node = allocate(arena, ENTRIES + size)
    arena[node + USED], arena[node + SIZE], arena[node + PAGE], arena[node + DIRTY] = 0.0, size, 0.0, 1.0
    return node


@subroutine
def release_node(arena: Numbers, node: int) -> None:
    """A node that the store holds stays on a list until its record has been deleted."""
    if arena[node + PAGE]:
        arena[node], arena[DELETED] = arena[DELETED], node
    else:
        release(arena, node, ENTRIES + whole(arena, node + SIZE))
