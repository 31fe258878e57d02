"""One record for each key, which holds all of its timelines, and the hash table that finds it.

record  the two words of its KEY, its STATE, then SECTIONS
state   bits: the words in use, the words that it has room for, its table, and flags

A record that outgrows its room moves, and leaves its new address in its first word. Addresses that were
handed out therefore stay good, through `current`, until the next eviction.
"""

import numpy as np
from numpy import uint64

from stream_app.batch.columns import Numbers
from stream_app.batch.jit import int64, kernel, prefetch, subroutine
from stream_app.batch.keys import Keys
from stream_app.engine.arena import (
    CHUNK_WORDS,
    CONTENTS,
    RECORDS,
    VACATED,
    Addresses,
    Memory,
    allocate,
    bits,
    copy,
    set_bits,
    whole,
)
from stream_app.engine.hashing import AHEAD, HALF, LOW_HALF, hash_of, home_of

KEY, STATE, SECTIONS = 0, 2, 3
FIELD, SIZE_AT, TABLE_AT = 0xFFFF, 16, 32
CHANGED = 1 << 48  # the store lacks its latest change
TOUCHED = 1 << 49  # it has been located since the last checkpoint
WANTED_AGAIN = 1 << 50  # so the next eviction passes over it
MOVED = 1 << 51


@subroutine
def used(arena: Numbers, record: int) -> int:
    return bits(arena, record + STATE) & FIELD


@subroutine
def size(arena: Numbers, record: int) -> int:
    return bits(arena, record + STATE) >> SIZE_AT & FIELD


@subroutine
def mark(arena: Numbers, record: int, flags: int) -> None:
    set_bits(arena, record + STATE, bits(arena, record + STATE) | flags)


@subroutine
def current(arena: Numbers, record: int) -> int:
    while bits(arena, record + STATE) & MOVED:
        record = whole(arena, record)
    return record


@kernel
def locate(memory: Memory, table: int, room: int, keys: Keys, found: Addresses, first: Addresses) -> int:
    """Find each key's record, or make an empty one with `room` words. A missing key gets 0.

    Returns how many rows it left in `first`: those that touched their record first, as ~row if it is new.
    """
    arena, buckets = memory
    mask, count, salt = uint64(len(buckets) - 1), 0, uint64(table)
    for row in range(len(keys)):
        if row + AHEAD < len(keys):
            far, near = row + AHEAD, row + AHEAD // 2
            prefetch(buckets, int64(home_of(hash_of(keys[far, 0] + salt, keys[far, 1]), buckets)))
            coming = hash_of(keys[near, 0] + salt, keys[near, 1])
            first_try = home_of(coming, buckets)
            for likely in (buckets[first_try], buckets[(first_try + uint64(1)) & mask]):
                prefetch(arena, int64(likely & LOW_HALF) * (likely >> HALF == coming) + STATE)
        low, high, record = int64(keys[row, 0]), int64(keys[row, 1]), int64(0)
        if high:
            hashed = hash_of(keys[row, 0] + salt, keys[row, 1])
            at = home_of(hashed, buckets)
            while buckets[at] and not record:
                other = int64(buckets[at] & LOW_HALF)
                if (
                    buckets[at] >> HALF == hashed
                    and bits(arena, other + KEY) == low
                    and bits(arena, other + KEY + 1) == high
                    and bits(arena, other + STATE) >> TABLE_AT & FIELD == table
                ):
                    record = other
                else:
                    at = (at + uint64(1)) & mask
            if record:
                if not bits(arena, record + STATE) & TOUCHED:
                    first[count], count = row, count + 1
                mark(arena, record, int64(TOUCHED | WANTED_AGAIN))
            else:
                record = allocate(arena, SECTIONS + room)
                set_bits(arena, record + KEY, low)
                set_bits(arena, record + KEY + 1, high)
                state = SECTIONS | (SECTIONS + room) << SIZE_AT | table << TABLE_AT | TOUCHED
                set_bits(arena, record + STATE, state)
                buckets[at] = hashed << HALF | uint64(record)
                arena[RECORDS] += 1
                first[count], count = ~row, count + 1
        found[row] = record
    return count


@subroutine
def with_room(memory: Memory, record: int, words: int) -> int:
    """The record, moved if that many more words would not fit."""
    needed = used(memory.arena, record) + words
    if needed <= size(memory.arena, record):
        return record
    return move(memory, record, min(needed + needed // 2, CHUNK_WORDS - CONTENTS))


@subroutine
def move(memory: Memory, record: int, words: int) -> int:
    arena, buckets = memory
    moved, at = allocate(arena, words), _bucket_of(memory, record)
    copy(arena, record, arena, moved, used(arena, record))
    set_bits(arena, moved + STATE, bits(arena, record + STATE) & ~(FIELD << SIZE_AT) | words << SIZE_AT)
    buckets[at] = buckets[at] & ~LOW_HALF | uint64(moved)
    mark(arena, record, int64(MOVED))
    arena[record] = moved
    arena[VACATED] += size(arena, record)
    return moved


@subroutine
def remove(memory: Memory, record: int) -> None:
    """Take it out of the hash table, and close the gap in its run of buckets."""
    buckets, mask = memory.buckets, uint64(len(memory.buckets) - 1)
    gap = _bucket_of(memory, record)
    at = (gap + uint64(1)) & mask
    while buckets[at]:
        if (at - home_of(buckets[at] >> HALF, buckets)) & mask >= (at - gap) & mask:
            buckets[gap], gap = buckets[at], at
        at = (at + uint64(1)) & mask
    buckets[gap] = 0
    memory.arena[RECORDS] -= 1


@subroutine
def home(memory: Memory, record: int) -> uint64:
    arena = memory.arena
    table = bits(arena, record + STATE) >> TABLE_AT & FIELD
    hashed = hash_of(uint64(bits(arena, record + KEY) + table), uint64(bits(arena, record + KEY + 1)))
    return home_of(hashed, memory.buckets)


@subroutine
def _bucket_of(memory: Memory, record: int) -> uint64:
    at = home(memory, record)
    while int64(memory.buckets[at] & LOW_HALF) != record:
        at = (at + uint64(1)) & uint64(len(memory.buckets) - 1)
    return at


def by_record(records: Addresses, top: int) -> Addresses:
    """An order of rows that brings nearby records together, and keeps each record's rows in order."""
    shift, order = max(top.bit_length() - 14, 0), np.empty_like(records)
    _counting_sort(records, shift, np.zeros((top >> shift) + 2, np.int32), order)
    return order


@kernel
def _counting_sort(records: Addresses, shift: int, starts: np.ndarray, order: Addresses) -> None:
    for row in range(len(records)):
        starts[uint64((records[row] >> shift) + 1)] += 1
    for group in range(1, len(starts)):
        starts[group] += starts[group - 1]
    for row in range(len(records)):
        next_place = uint64(records[row] >> shift)
        order[uint64(starts[next_place])] = row
        starts[next_place] += 1
