"""One key's events as a B-tree sorted by time, whose branches hold a summary of each child.

Every window is a range query, so lags, ties and late events need no cursors, and a key with a million
events costs a few more levels than a key with a hundred. The shape of a tree depends only on the order
of its events, which is why results do not depend on batches, restarts or shards.
"""

import math

from numpy import uint64

from stream_app.batch.columns import Numbers
from stream_app.batch.jit import int64, subroutine
from stream_app.engine.arena import (
    BRANCH_WORDS,
    CHILD,
    CHILD_WORDS,
    DIRTY,
    ENTRIES,
    EVENT_WORDS,
    FOLDED,
    HEIGHT,
    LEAF_WORDS,
    NEWEST,
    PATH,
    PATH_WORDS,
    ROOT,
    SIZE,
    TRUNK_WORDS,
    USED,
    allocate,
    copy,
    new_node,
    release_node,
    whole,
)
from stream_app.engine.summary import (
    FIRST_TIME,
    LAST_TIME,
    NO_WALK,
    NOTHING,
    Summary,
    Walk,
    load,
    merge,
    of_event,
    of_events,
    of_walk,
    save,
    walk_back,
)


@subroutine
def plant(arena: Numbers, height: int, words: int) -> int:
    """A new trunk with an empty root."""
    trunk = allocate(arena, int64(TRUNK_WORDS))
    arena[trunk + NEWEST], arena[trunk + HEIGHT] = -math.inf, height
    save(arena, trunk + FOLDED, NOTHING)
    arena[trunk + ROOT] = new_node(arena, height, words)
    return trunk


@subroutine
def between(arena: Numbers, trunk: int, low: float, high: float, detailed: bool) -> Summary:
    """Summarise the events in the tree with a time in [low, high]."""
    walk, newer = descend(arena, trunk, low, high, detailed)
    return merge(of_walk(arena, walk_back(arena, walk, low), detailed), newer, detailed)


@subroutine
def descend(arena: Numbers, trunk: int, low: float, high: float, detailed: bool) -> tuple[Walk, Summary]:
    """The start of a walk in the leaf that `low` cuts through, and the later events up to `high`."""
    node, height = whole(arena, trunk + ROOT), whole(arena, trunk + HEIGHT)
    found, waiting = NOTHING, 0
    entry = node + ENTRIES + whole(arena, node + USED)
    while True:  # from the newest entry back, descending only into children that an edge cuts through
        if height == 0:
            while entry > node + ENTRIES and arena[uint64(entry - EVENT_WORDS)] > high:
                entry -= EVENT_WORDS
            walk = Walk(node + ENTRIES, entry, entry, 0.0)
            if waiting == 0:
                return walk, found
            found = merge(of_walk(arena, walk_back(arena, walk, low), detailed), found, detailed)
        else:
            entry -= CHILD_WORDS
            while entry > node and arena[uint64(entry + FIRST_TIME)] > high:
                entry -= CHILD_WORDS
            while (
                entry > node
                and arena[uint64(entry + FIRST_TIME)] >= low
                and arena[uint64(entry + LAST_TIME)] <= high
            ):
                found = merge(load(arena, entry), found, detailed)
                entry -= CHILD_WORDS
            if entry > node and arena[uint64(entry + LAST_TIME)] >= low:
                if arena[uint64(entry + FIRST_TIME)] >= low:  # the older entries are still to come
                    place = PATH + PATH_WORDS * waiting
                    arena[place], arena[place + 1], arena[place + 2] = node, entry, height
                    waiting += 1
                node, height = whole(arena, entry + CHILD), height - 1
                entry = node + ENTRIES + whole(arena, node + USED)
                continue
        if waiting == 0:
            return NO_WALK, found
        waiting -= 1
        place = PATH + PATH_WORDS * waiting
        node, entry, height = whole(arena, place), whole(arena, place + 1), whole(arena, place + 2)


@subroutine
def insert(arena: Numbers, trunk: int, time: float, value: float, detailed: bool) -> bool:
    """Add an event after those with the same time. Returns whether this is a good moment to trim."""
    event = of_event(time, value)
    if time < arena[uint64(trunk + FOLDED + LAST_TIME)]:
        _fold(arena, trunk, event, detailed)
        return False
    appending = time >= arena[uint64(trunk + NEWEST)]
    if appending:
        arena[uint64(trunk + NEWEST)] = time
    node, height = whole(arena, trunk + ROOT), whole(arena, trunk + HEIGHT)
    if arena[uint64(node + USED)] == arena[uint64(node + SIZE)]:
        node, height = _grow(arena, trunk, node, height)
    tidy = height == 0 and whole(arena, node + USED) % (4 * EVENT_WORDS) == 3 * EVENT_WORDS

    while height > 0:  # full children are split on the way down, so there is always room below
        height -= 1
        arena[uint64(node + DIRTY)] = 1.0
        entry = node + ENTRIES + whole(arena, node + USED) - CHILD_WORDS
        while entry > node + ENTRIES and arena[uint64(entry + FIRST_TIME)] > time:
            entry -= CHILD_WORDS
        if whole(arena, whole(arena, entry + CHILD) + USED) == (BRANCH_WORDS if height else LEAF_WORDS):
            _split(arena, node, entry, height, appending, detailed)
            entry += CHILD_WORDS if arena[entry + CHILD_WORDS + FIRST_TIME] <= time else 0
            tidy = True
        save(arena, entry, merge(load(arena, entry), event, detailed))
        node = whole(arena, entry + CHILD)

    at = node + ENTRIES + whole(arena, node + USED)
    while at > node + ENTRIES and arena[uint64(at - 2)] > time:
        arena[uint64(at)], arena[uint64(at + 1)] = arena[uint64(at - 2)], arena[uint64(at - 1)]
        at -= EVENT_WORDS
    arena[uint64(at)], arena[uint64(at + 1)] = time, value
    arena[uint64(node + USED)] += EVENT_WORDS
    arena[uint64(node + DIRTY)] = 1.0
    return tidy


@subroutine
def trim(arena: Numbers, trunk: int, horizon: float, detailed: bool) -> None:
    """Fold events from before the horizon into the trunk's summary, a leaf at a time."""
    while arena[trunk + HEIGHT]:
        height = whole(arena, trunk + HEIGHT)
        root = node = whole(arena, trunk + ROOT)
        if arena[root + USED] == CHILD_WORDS:
            _lower(arena, trunk, root, height - 1)
            continue
        for depth in range(height):
            arena[PATH + depth] = node
            node = whole(arena, node + ENTRIES + CHILD)
        oldest = load(arena, whole(arena, PATH + height - 1) + ENTRIES)
        if oldest[LAST_TIME] >= horizon:
            return
        _fold(arena, trunk, oldest, detailed)
        arena[node + USED] = 0.0
        for level in range(height):
            parent = whole(arena, PATH + height - 1 - level)
            if arena[node + USED]:
                _describe(arena, parent + ENTRIES, node, level, detailed)
            else:
                release_node(arena, node)
                _remove_first(arena, parent, int64(CHILD_WORDS))
            arena[parent + DIRTY] = 1.0
            node = parent

    leaf = whole(arena, trunk + ROOT)
    start = stop = leaf + ENTRIES
    while stop < start + whole(arena, leaf + USED) and arena[uint64(stop)] < horizon:
        stop += EVENT_WORDS
    if stop > start:
        _fold(arena, trunk, of_events(arena, start, stop, detailed), detailed)
        _remove_first(arena, leaf, stop - start)


@subroutine
def _fold(arena: Numbers, trunk: int, summary: Summary, detailed: bool) -> None:
    save(arena, trunk + FOLDED, merge(load(arena, trunk + FOLDED), summary, detailed))


@subroutine
def _remove_first(arena: Numbers, node: int, words: int) -> None:
    arena[node + USED] -= words
    copy(arena, node + ENTRIES + words, arena, node + ENTRIES, whole(arena, node + USED))


@subroutine
def _replace_root(arena: Numbers, trunk: int, node: int, height: int, room: int) -> int:
    root = new_node(arena, height, room)
    arena[root + USED] = arena[node + USED]
    copy(arena, node + ENTRIES, arena, root + ENTRIES, whole(arena, node + USED))
    release_node(arena, node)
    arena[trunk + ROOT], arena[trunk + HEIGHT] = root, height
    return root


@subroutine
def _lower(arena: Numbers, trunk: int, root: int, height: int) -> None:
    """Make the only child the root. It is copied, because a root is stored with its trunk, not as a page."""
    child = whole(arena, root + ENTRIES + CHILD)
    release_node(arena, root)
    _replace_root(arena, trunk, child, height, whole(arena, child + USED))


@subroutine
def _grow(arena: Numbers, trunk: int, root: int, height: int) -> tuple[int, int]:
    """Make room in a full root: a larger leaf, or a branch above it, whose entry the split will fill."""
    used = whole(arena, root + USED)
    if used < LEAF_WORDS:
        return _replace_root(arena, trunk, root, height, 2 * used), height
    branch = new_node(arena, height + 1, used)
    arena[branch + USED], arena[branch + ENTRIES + CHILD] = CHILD_WORDS, root
    arena[trunk + ROOT], arena[trunk + HEIGHT] = branch, height + 1
    return branch, height + 1


@subroutine
def _split(arena: Numbers, parent: int, entry: int, height: int, appending: bool, detailed: bool) -> None:
    """Split a full child in half or, when events come in order, so that it stays nearly full."""
    left = whole(arena, entry + CHILD)
    used = whole(arena, left + USED)
    moved = (CHILD_WORDS if height else EVENT_WORDS) if appending else used // 2
    right = new_node(arena, height, used)
    copy(arena, left + ENTRIES + used - moved, arena, right + ENTRIES, moved)
    arena[left + USED], arena[right + USED], arena[left + DIRTY] = used - moved, moved, 1.0
    for at in range(parent + ENTRIES + whole(arena, parent + USED) - 1, entry + CHILD, -1):
        arena[at + CHILD_WORDS] = arena[at]
    arena[parent + USED] += CHILD_WORDS
    _describe(arena, entry, left, height, detailed)
    _describe(arena, entry + CHILD_WORDS, right, height, detailed)


@subroutine
def _describe(arena: Numbers, entry: int, node: int, height: int, detailed: bool) -> None:
    """Write a node's entry in its parent."""
    start, stop = node + ENTRIES, node + ENTRIES + whole(arena, node + USED)
    summary = NOTHING
    if height == 0:
        summary = of_events(arena, start, stop, detailed)
    else:
        for at in range(start, stop, CHILD_WORDS):
            summary = merge(summary, load(arena, at), detailed)
    save(arena, entry, summary)
    arena[entry + CHILD] = node
