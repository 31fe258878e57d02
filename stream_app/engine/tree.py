"""A long timeline as a B-tree sorted by time, whose branches hold a summary of each child.

Every window is a range query, so lags, ties and late events need no cursors, and a key with a million
events costs a few more levels than a key with a hundred. The shape of a tree depends only on the order
of its events, which is why results do not depend on batches, restarts or shards.
"""

from numpy import uint64

from stream_app.batch.columns import Numbers
from stream_app.batch.jit import subroutine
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
    PAGE,
    PATH,
    PATH_WORDS,
    ROOT,
    USED,
    copy,
    delete_node,
    free_node,
    new_node,
    whole,
)
from stream_app.engine.summary import (
    COUNT,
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
def descend(arena: Numbers, trunk: int, low: float, high: float, detail: int) -> tuple[Walk, Summary]:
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
            found = merge(of_walk(arena, walk_back(arena, walk, low), detail), found, detail)
        else:
            entry -= CHILD_WORDS
            while entry > node and arena[uint64(entry + FIRST_TIME)] > high:
                entry -= CHILD_WORDS
            while (
                entry > node
                and arena[uint64(entry + FIRST_TIME)] >= low
                and arena[uint64(entry + LAST_TIME)] <= high
            ):
                found = merge(load(arena, entry), found, detail)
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
def insert(arena: Numbers, trunk: int, time: float, value: float, detail: int) -> bool:
    """Add an event that is not older than the folded ones. Returns whether this is a good moment to trim."""
    event, appending, tidy = of_event(time, value), time >= arena[uint64(trunk + NEWEST)], False
    if appending:
        arena[uint64(trunk + NEWEST)] = time
    node, height = whole(arena, trunk + ROOT), whole(arena, trunk + HEIGHT)
    if whole(arena, node + USED) == (BRANCH_WORDS if height else LEAF_WORDS):
        node, height = _grow(arena, trunk), height + 1

    while height > 0:  # full children are split on the way down, so there is always room below
        height -= 1
        arena[uint64(node + DIRTY)] = 1.0
        entry = node + ENTRIES + whole(arena, node + USED) - CHILD_WORDS
        while entry > node + ENTRIES and arena[uint64(entry + FIRST_TIME)] > time:
            entry -= CHILD_WORDS
        if whole(arena, whole(arena, entry + CHILD) + USED) == (BRANCH_WORDS if height else LEAF_WORDS):
            _split(arena, node, entry, height, appending, detail)
            entry += CHILD_WORDS if arena[entry + CHILD_WORDS + FIRST_TIME] <= time else 0
            tidy = True
        save(arena, entry, merge(load(arena, entry), event, detail))
        node = whole(arena, entry + CHILD)

    insert_sorted(arena, node + ENTRIES, node + ENTRIES + whole(arena, node + USED), time, value)
    arena[uint64(node + USED)] += EVENT_WORDS
    arena[uint64(node + DIRTY)] = 1.0
    return tidy


@subroutine
def insert_sorted(arena: Numbers, start: int, at: int, time: float, value: float) -> None:
    """Among the events from `start` to `at`, where there is room for one more: after any of its time."""
    while at > start and arena[uint64(at - 2)] > time:
        arena[uint64(at)], arena[uint64(at + 1)] = arena[uint64(at - 2)], arena[uint64(at - 1)]
        at -= EVENT_WORDS
    arena[uint64(at)], arena[uint64(at + 1)] = time, value


@subroutine
def trim(arena: Numbers, trunk: int, horizon: float, detail: int) -> None:
    """Fold whole leaves from before the horizon into the trunk's summary, until only one is left."""
    while arena[trunk + HEIGHT]:
        height = whole(arena, trunk + HEIGHT)
        root = node = whole(arena, trunk + ROOT)
        if arena[root + USED] == CHILD_WORDS:
            _lower(arena, trunk)
            continue
        for depth in range(height):
            arena[PATH + depth] = node
            node = whole(arena, node + ENTRIES + CHILD)
        oldest = load(arena, whole(arena, PATH + height - 1) + ENTRIES)
        if oldest[LAST_TIME] >= horizon:
            return
        fold(arena, trunk + FOLDED, oldest, detail)
        for level in range(height):
            parent = whole(arena, PATH + height - 1 - level)
            if level and arena[node + USED]:
                _describe(arena, parent + ENTRIES, node, level, detail)
            else:
                delete_node(arena, node)
                arena[parent + USED] -= CHILD_WORDS
                first = parent + ENTRIES
                copy(arena, first + CHILD_WORDS, arena, first, whole(arena, parent + USED))
            arena[parent + DIRTY] = 1.0
            node = parent


@subroutine
def size(arena: Numbers, trunk: int) -> int:
    """The number of its events that are not folded."""
    root, events = whole(arena, trunk + ROOT), 0.0
    for entry in range(root + ENTRIES, root + ENTRIES + whole(arena, root + USED), CHILD_WORDS):
        events += arena[entry + COUNT]
    return int(events)


@subroutine
def nth(arena: Numbers, trunk: int, newer: int) -> int:
    """The address of the event that has this many after it. PATH is left with each node and entry above."""
    node = whole(arena, trunk + ROOT)
    for depth in range(whole(arena, trunk + HEIGHT)):
        entry = node + ENTRIES + whole(arena, node + USED) - CHILD_WORDS
        while newer >= arena[entry + COUNT]:
            newer, entry = newer - whole(arena, entry + COUNT), entry - CHILD_WORDS
        arena[PATH + 2 * depth], arena[PATH + 2 * depth + 1] = node, entry
        node = whole(arena, entry + CHILD)
    return node + ENTRIES + whole(arena, node + USED) - EVENT_WORDS * (newer + 1)


@subroutine
def remove(arena: Numbers, trunk: int, newer: int, detail: int) -> None:
    """Take out the `nth` event. The summaries above it are made anew, so it leaves no residue."""
    at, height, words = nth(arena, trunk, newer), whole(arena, trunk + HEIGHT), EVENT_WORDS
    node = whole(arena, whole(arena, PATH + 2 * height - 1) + CHILD)
    for level in range(height + 1):
        arena[node + USED] -= words
        arena[node + DIRTY] = 1.0
        copy(arena, at + words, arena, at, node + ENTRIES + whole(arena, node + USED) - at if words else 0)
        if level < height:
            above = PATH + 2 * (height - 1 - level)
            at, words = whole(arena, above + 1), 0 if arena[node + USED] else CHILD_WORDS
            if words:
                delete_node(arena, node)
            else:
                _describe(arena, at, node, level, detail)
            node = whole(arena, above)
    arena[trunk + NEWEST] = arena[node + ENTRIES + whole(arena, node + USED) - CHILD_WORDS + LAST_TIME]


@subroutine
def fold(arena: Numbers, folded: int, summary: Summary, detail: int) -> None:
    save(arena, folded, merge(load(arena, folded), summary, detail))


@subroutine
def forget(arena: Numbers, trunk: int) -> None:
    """Free every node, and leave the store as it is. DIRTY links the waiting ones, and PAGE is a height."""
    waiting = whole(arena, trunk + ROOT)
    arena[waiting + DIRTY], arena[waiting + PAGE] = 0.0, arena[trunk + HEIGHT]
    while waiting:
        node, height = waiting, arena[waiting + PAGE]
        waiting = whole(arena, node + DIRTY)
        for entry in range(0, whole(arena, node + USED) if height else 0, CHILD_WORDS):
            child = whole(arena, node + ENTRIES + entry + CHILD)
            if child > 0:
                arena[child + DIRTY], arena[child + PAGE], waiting = waiting, height - 1, child
        free_node(arena, node)


@subroutine
def _lower(arena: Numbers, trunk: int) -> None:
    """Give the root the entries of its only child. A root is stored with its trunk, not as a page."""
    root = whole(arena, trunk + ROOT)
    child = whole(arena, root + ENTRIES + CHILD)
    arena[root + USED] = arena[child + USED]
    copy(arena, child + ENTRIES, arena, root + ENTRIES, whole(arena, child + USED))
    delete_node(arena, child)
    arena[trunk + HEIGHT] -= 1


@subroutine
def _grow(arena: Numbers, trunk: int) -> int:
    """Put a branch above a full root. The split that follows fills its entry."""
    branch = new_node(arena)
    arena[branch + USED], arena[branch + ENTRIES + CHILD] = CHILD_WORDS, arena[trunk + ROOT]
    arena[trunk + ROOT] = branch
    arena[trunk + HEIGHT] += 1
    return branch


@subroutine
def _split(arena: Numbers, parent: int, entry: int, height: int, appending: bool, detail: int) -> None:
    """Split a full child in half or, when events come in order, so that it stays nearly full."""
    left = whole(arena, entry + CHILD)
    used = whole(arena, left + USED)
    moved = (CHILD_WORDS if height else EVENT_WORDS) if appending else used // 2
    right = new_node(arena)
    copy(arena, left + ENTRIES + used - moved, arena, right + ENTRIES, moved)
    arena[left + USED], arena[right + USED], arena[left + DIRTY] = used - moved, moved, 1.0
    for at in range(parent + ENTRIES + whole(arena, parent + USED) - 1, entry + CHILD, -1):
        arena[at + CHILD_WORDS] = arena[at]
    arena[parent + USED] += CHILD_WORDS
    _describe(arena, entry, left, height, detail)
    _describe(arena, entry + CHILD_WORDS, right, height, detail)


@subroutine
def _describe(arena: Numbers, entry: int, node: int, height: int, detail: int) -> None:
    """Write a node's entry in its parent."""
    start, stop = node + ENTRIES, node + ENTRIES + whole(arena, node + USED)
    summary = NOTHING
    if height == 0:
        summary = of_events(arena, start, stop, detail)
    else:
        for at in range(start, stop, CHILD_WORDS):
            summary = merge(summary, load(arena, at), detail)
    save(arena, entry, summary)
    arena[entry + CHILD] = node
