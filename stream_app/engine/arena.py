"""The cache's memory: one float64 array, cut into chunks, with addresses as whole numbers inside it.

chunk   NEXT chunk, how far it is FILLED, then records end to end; or else nodes, which all have one size
node    USED words, PAGE number in the store, DIRTY flag, then entries sorted by time
entry   in a leaf, (time, value); in a branch, the summary of a child and then its address, or else minus
        the page number of a leaf that only the store holds
trunk   NEWEST, HEIGHT, a summary of the FOLDED (trimmed) events, ROOT; it lies inside a record

Chunks of records form a queue. New records go to its open end, and memory is won back from its oldest.
"""

from typing import NamedTuple

import numpy as np
from numpy import uint64
from numpy.typing import NDArray

from stream_app.batch.columns import Numbers
from stream_app.batch.jit import subroutine
from stream_app.engine.summary import NOTHING, SUMMARY_WORDS

Addresses = NDArray[np.int64]

CHUNK_WORDS = 1 << 15
NEXT, FILLED, CONTENTS = range(3)

NEWEST, HEIGHT, FOLDED = range(3)
ROOT = FOLDED + SUMMARY_WORDS
TRUNK_WORDS = ROOT + 1

USED, PAGE, DIRTY, ENTRIES = range(4)
IN_USE = -1.0  # as DIRTY: it is saved, and the next eviction passes over it
EVENT_WORDS, CHILD_WORDS = 2, SUMMARY_WORDS + 1
CHILD = SUMMARY_WORDS
LEAF_WORDS, BRANCH_WORDS = 64 * EVENT_WORDS, 16 * CHILD_WORDS
NODE_WORDS = ENTRIES + BRANCH_WORDS
MAX_HEIGHT = 16

# The start of the array: the first address that was never used; the ends of the queue of records; the heads
# of the lists of free chunks, of free nodes and of pages to delete from the store; and the last page number.
TOP, OLDEST, OPEN, FREE_CHUNKS, FREE_NODES, DELETED, LAST_PAGE = range(7)
# Counts: of the chunks that are not in use, of free nodes, of records, and of the words that records left.
SPARE_CHUNKS, SPARE_NODES, RECORDS, VACATED = range(7, 11)
NO_EVENTS = 11  # the summary of nothing
PATH, PATH_WORDS = NO_EVENTS + SUMMARY_WORDS, 3  # the way down a tree: a node, an entry in it, and its height
RESERVED = PATH + PATH_WORDS * MAX_HEIGHT

STEP_CHUNKS = 3  # the most that a kernel takes between two looks at SPARE_CHUNKS, for each record it changes


class Memory(NamedTuple):
    arena: Numbers
    buckets: NDArray[np.uint64]  # the hash table of its records


def new_arena() -> Numbers:
    """With one open chunk and none to spare."""
    arena = np.zeros(RESERVED + CHUNK_WORDS)
    arena[[OLDEST, OPEN, RESERVED + FILLED, TOP]] = RESERVED, RESERVED, RESERVED + CONTENTS, len(arena)
    arena[NO_EVENTS:PATH] = NOTHING
    return arena


@subroutine
def whole(words: Numbers, at: int) -> int:
    return int(words[uint64(at)])


@subroutine
def bits(words: Numbers, at: int) -> int:
    """A word that holds an integer's bits, and not a number."""
    return np.float64(words[uint64(at)]).view(np.int64)  # type: ignore[return-value]


@subroutine
def set_bits(words: Numbers, at: int, value: int) -> None:
    words[uint64(at)] = np.int64(value).view(np.float64)


@subroutine
def copy(source: Numbers, start: int, target: Numbers, to: int, count: int) -> None:
    """Safe within one array when moving towards its start."""
    for offset in range(count):
        target[uint64(to + offset)] = source[uint64(start + offset)]


@subroutine
def _take_chunk(arena: Numbers) -> int:
    arena[SPARE_CHUNKS] -= 1
    chunk = int(arena[FREE_CHUNKS])
    if chunk:
        arena[FREE_CHUNKS] = arena[chunk + NEXT]
        return chunk
    arena[TOP] += CHUNK_WORDS
    return int(arena[TOP]) - CHUNK_WORDS


@subroutine
def open_chunk(arena: Numbers) -> int:
    chunk = _take_chunk(arena)
    arena[int(arena[OPEN]) + NEXT] = chunk
    arena[OPEN] = chunk
    arena[chunk + NEXT], arena[chunk + FILLED] = 0.0, chunk + CONTENTS
    return chunk


@subroutine
def release_oldest_chunk(arena: Numbers) -> None:
    chunk = int(arena[OLDEST])
    arena[OLDEST], arena[chunk + NEXT], arena[FREE_CHUNKS] = arena[chunk + NEXT], arena[FREE_CHUNKS], chunk
    arena[SPARE_CHUNKS] += 1


@subroutine
def allocate(arena: Numbers, words: int) -> int:
    """Room for a record."""
    chunk = int(arena[OPEN])
    if arena[uint64(chunk + FILLED)] + words > chunk + CHUNK_WORDS:
        chunk = open_chunk(arena)
    record = whole(arena, chunk + FILLED)
    arena[uint64(chunk + FILLED)] = record + words
    return record


@subroutine
def new_node(arena: Numbers) -> int:
    if not arena[FREE_NODES]:
        chunk = _take_chunk(arena)
        for node in range(chunk + CHUNK_WORDS - NODE_WORDS, chunk - 1, -NODE_WORDS):
            free_node(arena, node)
    node = int(arena[FREE_NODES])
    arena[FREE_NODES] = arena[node]
    arena[SPARE_NODES] -= 1
    arena[node + USED], arena[node + PAGE], arena[node + DIRTY] = 0.0, 0.0, 1.0
    return node


@subroutine
def free_node(arena: Numbers, node: int) -> None:
    arena[node], arena[FREE_NODES] = arena[FREE_NODES], node
    arena[SPARE_NODES] += 1


@subroutine
def delete_node(arena: Numbers, child: int) -> None:
    """Given a branch's CHILD. Its page is listed for deletion, in nodes whose PAGE links them."""
    page = -child
    if child > 0:
        page = whole(arena, child + PAGE)
        free_node(arena, child)
    if page:
        head = int(arena[DELETED])
        if not head or arena[head + USED] == BRANCH_WORDS:
            head = new_node(arena)
            arena[head + PAGE], arena[DELETED] = arena[DELETED], head
        arena[head + ENTRIES + whole(arena, head + USED)] = page
        arena[head + USED] += 1
