"""What must hold of every timeline in an engine's memory, checked in plain Python."""

import math
from itertools import pairwise

from stream_app.engine import arena as at
from stream_app.engine import summary as word


def check_engine(engine):
    for runner in engine._history._steps:
        timelines = runner.timelines
        check_memory(timelines.memory, timelines._index.count, timelines._retention.detailed)


def check_memory(memory, keys, detailed):
    words = memory.arena[: int(memory.arena[at.TOP])].tolist()
    walk = _Walk(words, detailed)
    for slot, (time, value) in enumerate(memory.heads[: 2 * keys].reshape(-1, 2).tolist()):
        assert not math.isnan(time)
        if time == at.TREE:
            walk.tree(int(value), memory.dirty[slot])

    for size in range(at.RESERVED - at.FREE):
        block = int(words[at.FREE + size])
        while block:
            walk.claim(block, size)
            block = int(words[block])
    node = int(words[at.DELETED])
    while node:
        walk.claim(node, at.ENTRIES + int(words[node + at.SIZE]))
        walk.pages.append(words[node + at.PAGE])
        node = int(words[node])

    starts = sorted(walk.blocks)
    ends = [at.RESERVED, *(start + walk.blocks[start] for start in starts)]
    assert [*starts, len(words)] == ends, "blocks overlap, or one is neither in use nor free"
    assert len(set(walk.pages)) == len(walk.pages), "two nodes have one page number"
    assert all(0 < page <= words[at.LAST_PAGE] for page in walk.pages)


class _Walk:
    def __init__(self, words, detailed):
        self.words, self.detailed, self.blocks, self.pages = words, detailed, {}, []

    def claim(self, block, size):
        assert block not in self.blocks, "a block has two owners"
        self.blocks[block] = size

    def tree(self, trunk, dirty):
        words = self.words
        self.claim(trunk, at.TRUNK_WORDS)
        root, height = int(words[trunk + at.ROOT]), int(words[trunk + at.HEIGHT])
        assert 0 <= height < at.MAX_HEIGHT and not words[root + at.PAGE], "a root is stored with its trunk"
        times = [
            words[trunk + at.FOLDED + word.LAST_TIME],
            *(time for time, _ in self.node(root, height, dirty)),
        ]
        assert all(a <= b for a, b in pairwise(times)), "events are out of order, or older than folded ones"
        assert words[trunk + at.NEWEST] == times[-1], "the trunk does not know its newest event"

    def node(self, node, height, will_be_saved):
        """The (time, value) of each event below it."""
        words, step = self.words, at.CHILD_WORDS if height else at.EVENT_WORDS
        used, size = int(words[node + at.USED]), int(words[node + at.SIZE])
        assert 0 <= used <= size <= (at.BRANCH_WORDS if height else at.LEAF_WORDS) and used % step == 0
        self.claim(node, at.ENTRIES + size)
        entries = [
            words[start : start + step] for start in range(node + at.ENTRIES, node + at.ENTRIES + used, step)
        ]
        if not height:
            return entries
        events = []
        for entry in entries:
            child = int(entry[at.CHILD])
            page, dirty = words[child + at.PAGE], words[child + at.DIRTY]
            assert page or dirty, "a node that was never stored is not marked"
            assert will_be_saved or not dirty, "a change would not be reached by the next checkpoint"
            self.pages += [page] * bool(page)
            events += (below := self.node(child, height - 1, dirty))
            self.summary(entry, below)
        assert events, "only a root leaf may be empty"
        return events

    def summary(self, entry, events):
        assert events, "only a root leaf may be empty"
        times, values = zip(*events, strict=True)
        exact = {word.COUNT: len(times), word.FIRST_TIME: times[0], word.LAST_TIME: times[-1]}
        assert {place: entry[place] for place in exact} == exact, "a summary is not that of its child"
        if not any(map(math.isnan, values)):
            assert entry[word.LAST_VALUE] == values[-1], "a summary is not that of its child"
            assert math.isclose(entry[word.SUM], math.fsum(values), abs_tol=1e-12 * sum(map(abs, values)))
            assert not self.detailed or (entry[word.LOW], entry[word.HIGH]) == (min(values), max(values))
