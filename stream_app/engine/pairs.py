"""Where the timeline of a pair (a key and one of its values) lies.

A key's first pairs are sections of its own record. Those that no longer fit have a record each, whose key
starts with a hash of their owner's. The owner then has a plain timeline in that series, of one event: the
latest time of any such pair. So it says to look for them exactly as long as they can matter.
"""

import math

import numpy as np
from numpy.typing import NDArray

from stream_app.batch.columns import Numbers
from stream_app.batch.jit import int64, kernel, prefetch, subroutine
from stream_app.batch.keys import Keys, compound_keys
from stream_app.engine.advance import Route, name_of
from stream_app.engine.arena import EVENT_WORDS, SPARE_CHUNKS, STEP_CHUNKS, Addresses, Memory, bits
from stream_app.engine.cache import Cache, KeyTable
from stream_app.engine.hashing import AHEAD
from stream_app.engine.records import CHANGED, SECTIONS, current, mark, used
from stream_app.engine.sections import (
    EVENTS,
    MAX_PAIRS,
    PAIR_WORDS,
    SectionName,
    add,
    after,
    body,
    find,
    is_pair,
)
from stream_app.engine.timelines import rewrite

PAIR_ROOM = 1 + PAIR_WORDS + EVENT_WORDS


def pair_records(
    cache: Cache, table: KeyTable, route: Route, owners: list[Keys], times: Numbers
) -> Addresses:
    """From the route to the owners' records, the records of the pairs.

    `times` is [lookup, row], and holds the time of what will be recorded there, or NaN.
    """
    records, apart = route.records.copy(), np.zeros(times.shape, bool)
    cache.run(_place, times.shape[1], route._replace(records=records), times, apart, changing=len(times))
    for lookup, keys in enumerate(owners):
        if len(rows := np.flatnonzero(apart[lookup])):
            own = compound_keys([keys.take(rows, axis=0)] * 2)
            own[:, 1] = route.pairs[lookup, :, 1].take(rows)
            records[lookup, rows] = cache.locate(KeyTable(table.number, PAIR_ROOM), own)
    return records


@kernel
def _place(memory: Memory, route: Route, times: Numbers, apart: NDArray[np.bool_], start: int) -> int:
    """Make the sections of new pairs that fit, so that `advance` never has to choose a record."""
    arena, records = memory.arena, route.records
    for row in range(start, times.shape[1]):
        if arena[SPARE_CHUNKS] < STEP_CHUNKS * len(records):
            return row
        for lookup in range(len(records)):
            if row + AHEAD < times.shape[1]:
                for line in range(3):
                    prefetch(arena, records[lookup, row + AHEAD] + 8 * line)
            name, time = name_of(route, lookup, int64(row)), times[lookup, row]
            if not name.high:
                records[lookup, row] = 0
                continue
            records[lookup, row] = record = current(arena, records[lookup, row])
            if find(arena, record, name).section:
                continue
            plain = SectionName(route.label - 1, int64(0), int64(0))
            notice = find(arena, record, plain)
            if notice.section:
                apart[lookup, row] = True
                if time > arena[body(arena, notice.section)]:
                    arena[body(arena, notice.section)] = time
                    mark(arena, record, int64(CHANGED))
            elif not math.isnan(time):
                apart[lookup, row] = crowded = _pairs_in(arena, record) >= MAX_PAIRS
                place = add(memory, record, plain if crowded else name, not crowded)
                if crowded:
                    event = body(arena, rewrite(memory, place, int64(EVENTS), int64(EVENT_WORDS)).section)
                    arena[event], arena[event + 1] = time, 0.0
    return times.shape[1]


@subroutine
def _pairs_in(arena: Numbers, record: int) -> int:
    section, count = record + SECTIONS, 0
    while section < record + used(arena, record):
        section, count = after(arena, section), count + is_pair(bits(arena, section))
    return count
