"""Which leaves of a tree are in memory, so that a key with millions of events takes little of the cache.

Branches always are, and so is the newest leaf, which is what trimming leaves behind. Any other is fetched
before a batch that could reach it, and leaves when no batch has wanted it between two evictions.
"""

import math

from stream_app.batch.columns import Numbers
from stream_app.batch.jit import int64, kernel, seldom, subroutine
from stream_app.engine.advance import ABSURD_US, FAR, LOOKUP, NEAR, Reads, Route, SeriesInput, name_of
from stream_app.engine.arena import (
    CHILD,
    CHILD_WORDS,
    DIRTY,
    ENTRIES,
    HEIGHT,
    IN_USE,
    NEWEST,
    PATH,
    ROOT,
    USED,
    Addresses,
    bits,
    whole,
)
from stream_app.engine.loading import want
from stream_app.engine.records import SECTIONS, current, used
from stream_app.engine.saving import WHERE, Nodes
from stream_app.engine.sections import KIND, TREE, SectionName, after, body, find
from stream_app.engine.summary import FIRST_TIME, LAST_TIME
from stream_app.engine.timelines import Retention, timeline
from stream_app.engine.withdrawals import withdrawn_after


@kernel
def needed_by_rows(
    arena: Numbers,
    retention: Retention,
    reads: Reads,
    events: SeriesInput,
    route: Route,
    wanted: Nodes,
    start: int,
) -> int:
    """List the absent leaves that `advance` could reach, until the list is full. Returns where to go on."""
    windows = reads.windows
    for visit in range(start, len(route.order)):
        row = route.order[visit]
        now = events.times[row]
        for lookup in range(len(route.records)):
            record = route.records[lookup, row]
            if not record:
                continue
            place = find(arena, current(arena, record), name_of(route, lookup, row))
            trunk = timeline(arena, place.section).trunk
            withdraws = len(events.untils) > 0 and not math.isnan(events.untils[row])
            if withdraws and trunk:
                _between(arena, trunk, -math.inf, math.inf, wanted)
            every_leaf = withdraws or now < withdrawn_after(arena, place.record, route.companions)
            for label in (route.companions.withdrawn, route.companions.serials):
                section = (
                    find(arena, place.record, SectionName(label, int64(0), int64(0))).section if label else 0
                )
                other = timeline(arena, section).trunk
                if other:
                    _between(
                        arena,
                        other,
                        -math.inf if every_leaf else now,
                        math.inf if every_leaf else now,
                        wanted,
                    )
            if not trunk:
                continue
            for window in range(len(windows) if events.reading[row] else 0):
                if windows[window, LOOKUP] == lookup:
                    _cut_by(arena, trunk, now - windows[window, FAR], wanted)
                    _cut_by(arena, trunk, now - windows[window, NEAR], wanted)
            limit, clock = now + retention.lateness_us, events.clocks[row]
            if limit < arena[trunk + NEWEST]:  # to see whether the row was overtaken
                _between(arena, trunk, limit + 1, limit + 1 if clock > -math.inf else math.inf, wanted)
                _cut_by(arena, trunk, max(now, clock) + ABSURD_US, wanted)
            for write in range(len(events.new_times) if lookup == 0 else 0):
                _cut_by(arena, trunk, events.new_times[write, row], wanted)
        if wanted[-1, WHERE] == len(wanted) - 1:
            return visit
    return len(route.order)


@kernel
def newest_of_records(arena: Numbers, records: Addresses, wanted: Nodes) -> None:
    for address in records:
        record = current(arena, address)
        section = record + SECTIONS
        while section < record + used(arena, record):
            if bits(arena, section) & KIND == TREE:
                _between(arena, body(arena, section), math.inf, math.inf, wanted)
            section = after(arena, section)


@subroutine
def _cut_by(arena: Numbers, trunk: int, time: float, wanted: Nodes) -> None:
    if -math.inf < time < arena[trunk + NEWEST]:
        _between(arena, trunk, time, time, wanted)


@seldom
def _between(arena: Numbers, trunk: int, low: float, high: float, wanted: Nodes) -> None:
    """From the last leaf that starts before `low` to the first that ends after `high`."""
    node, height, depth = whole(arena, trunk + ROOT), whole(arena, trunk + HEIGHT), int64(0)
    while True:
        entry = node + ENTRIES + whole(arena, node + USED) - CHILD_WORDS
        while entry > node + ENTRIES and arena[entry + FIRST_TIME] >= low:
            entry -= CHILD_WORDS
        while depth == height - 1:
            leaf = whole(arena, entry + CHILD)
            if leaf < 0 and wanted[-1, WHERE] < len(wanted) - 1:
                want(wanted, entry + CHILD, int64(0))
            elif leaf > 0 and not arena[leaf + DIRTY]:
                arena[leaf + DIRTY] = IN_USE
            if arena[entry + LAST_TIME] > high:
                return
            entry += CHILD_WORDS
            while entry == node + ENTRIES + whole(arena, node + USED):
                if not depth:
                    return
                depth -= 1
                node, entry = whole(arena, PATH + 2 * depth), whole(arena, PATH + 2 * depth + 1) + CHILD_WORDS
        arena[PATH + 2 * depth], arena[PATH + 2 * depth + 1] = node, entry
        node, depth = whole(arena, entry + CHILD), depth + 1
