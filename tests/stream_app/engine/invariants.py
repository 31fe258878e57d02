"""What must hold of an engine's memory, checked in plain Python."""

import math
from itertools import pairwise

import numpy as np

from stream_app.engine import arena as at
from stream_app.engine import records, sections
from stream_app.engine import summary as word


def check_engine(engine):
    lanes = engine._history._state.lanes
    detailed = {step.label // 2: step.retention.detail for lane in lanes for step in lane}
    detailed |= {
        label // 2: step.retention.detail
        for lane in lanes
        for step in lane
        for label in step._companions
        if label
    }
    for lane in filter(None, lanes):
        _Walk(lane[0].cache.memory, detailed).everything()


class _Walk:
    def __init__(self, memory, detailed):
        used, self.buckets = memory.arena[: int(memory.arena[at.TOP])], memory.buckets
        self.words, self.bits = memoryview(used), memoryview(used.view(np.int64))
        self.detailed_series, self.nodes, self.pages = detailed, set(), []

    def chain(self, head):
        while head := int(self.words[head]):
            yield head

    def everything(self):
        words, queue, free = self.words, list(self.chain(at.OLDEST)), list(self.chain(at.FREE_CHUNKS))
        assert queue[-1] == words[at.OPEN]
        live = [record for chunk in queue for record in self.records_in(chunk)]
        assert len(live) == words[at.RECORDS], "the count of records is wrong"
        addresses = (self.buckets[self.buckets > 0] & 0xFFFFFFFF).tolist()
        assert sorted(addresses) == sorted(live), "the hash table does not list exactly the records"
        names = {(*self.bits[r : r + 2], self.field(r, records.TABLE_AT)) for r in live}
        assert len(names) == len(live), "a key has two records"
        for record in live:
            self.record(record)

        spare = list(self.chain(at.FREE_NODES))
        assert len(spare) == words[at.SPARE_NODES]
        for node in spare:
            self.claim(node)
        listing = int(words[at.DELETED])
        while listing:
            self.claim(listing)
            self.pages += words[listing + at.ENTRIES :][: int(words[listing + at.USED])]
            listing = int(words[listing + at.PAGE])
        of_nodes = {node - (node - at.RESERVED) % at.CHUNK_WORDS for node in self.nodes}
        assert sorted([*queue, *free, *of_nodes]) == list(range(at.RESERVED, len(words), at.CHUNK_WORDS))
        assert len(self.nodes) == len(of_nodes) * (at.CHUNK_WORDS // at.NODE_WORDS), "a node was lost"
        assert len(set(self.pages)) == len(self.pages), "two nodes have one page number"
        assert all(0 < page <= words[at.LAST_PAGE] for page in self.pages)

    def field(self, record, place):
        return self.bits[record + records.STATE] >> place & records.FIELD

    def records_in(self, chunk):
        record, end = chunk + at.CONTENTS, self.words[chunk + at.FILLED]
        while record < end:
            assert records.SECTIONS <= self.field(record, 0) <= self.field(record, records.SIZE_AT)
            if not self.bits[record + records.STATE] & records.MOVED:
                yield record
            record += self.field(record, records.SIZE_AT)
        assert record == end <= chunk + at.CHUNK_WORDS, "records overlap"

    def claim(self, node):
        assert node not in self.nodes, "a node has two owners"
        self.nodes.add(node)

    def record(self, record):
        section, end, names = record + records.SECTIONS, record + self.field(record, 0), []
        changed = self.bits[record + records.STATE] & records.CHANGED
        assert not changed or self.bits[record + records.STATE] & records.TOUCHED, "a change would be missed"
        while section < end:
            tag = self.bits[section]
            label = tag >> sections.LABEL_AT
            body, stop = section + 1 + sections.PAIR_WORDS * (label & 1), section + (tag & sections.LENGTH)
            assert body <= stop <= end, "sections overlap"
            names.append((label, *self.bits[section + 1 : body]))
            self.detailed = self.detailed_series[label // 2]
            self.timeline(tag & sections.KIND, body, stop, changed)
            section = stop
        pairs = [label & 1 for label, *_ in names]
        assert len(set(names)) == len(names) and pairs == sorted(pairs) and sum(pairs) <= sections.MAX_PAIRS

    def timeline(self, kind, body, stop, changed):
        words = self.words
        if kind == sections.TREE:
            root, height = int(words[body + at.ROOT]), int(words[body + at.HEIGHT])
            assert stop - body == at.TRUNK_WORDS and 0 < height < at.MAX_HEIGHT
            assert not words[root + at.PAGE], "a root is stored with its trunk"
            events = self.node(root, height, changed)
            assert events[-1][1] is not None, "the newest leaf is not in memory"
            times = [words[body + at.FOLDED + word.LAST_TIME], *(time for time, _ in events)]
            assert words[body + at.NEWEST] == times[-1], "the trunk does not know its newest event"
        else:
            start = body + word.SUMMARY_WORDS * (kind == sections.TRIMMED)
            assert 0 <= stop - start <= at.LEAF_WORDS and (stop - start) % at.EVENT_WORDS == 0
            times = [words[body + word.LAST_TIME] if start > body else -math.inf, *words[start:stop:2]]
        assert all(a <= b for a, b in pairwise(times)), "events are out of order, or older than folded ones"

    def node(self, node, height, will_be_saved):
        """The (time, value) of each event below it."""
        words, step = self.words, at.CHILD_WORDS if height else at.EVENT_WORDS
        start, used = node + at.ENTRIES, int(words[node + at.USED])
        assert 0 < used <= (at.BRANCH_WORDS if height else at.LEAF_WORDS) and used % step == 0
        self.claim(node)
        entries = [words[first : first + step].tolist() for first in range(start, start + used, step)]
        if not height:
            return entries
        events = []
        for entry in entries:
            child = int(entry[at.CHILD])
            if child < 0:
                assert height == 1, "a branch is not in memory"
                self.pages.append(-child)
                events += [(entry[word.FIRST_TIME], math.nan)] * (int(entry[word.COUNT]) - 1)
                events.append((entry[word.LAST_TIME], None))
                continue
            page, dirty = words[child + at.PAGE], words[child + at.DIRTY] > 0
            assert page or dirty, "a node that was never stored is not marked"
            assert will_be_saved or not dirty, "a change would not be reached by the next checkpoint"
            self.pages += [page] * bool(page)
            events += (below := self.node(child, height - 1, dirty))
            self.summary(entry, below)
        return events

    def summary(self, entry, events):
        times, values = zip(*events, strict=True)
        exact = {word.COUNT: len(times), word.FIRST_TIME: times[0], word.LAST_TIME: times[-1]}
        assert {place: entry[place] for place in exact} == exact, "a summary is not that of its child"
        if None not in values and not any(map(math.isnan, values)):
            assert entry[word.LAST_VALUE] == values[-1], "a summary is not that of its child"
            assert math.isclose(entry[word.SUM], math.fsum(values), abs_tol=1e-12 * sum(map(abs, values)))
            assert not self.detailed or (entry[word.LOW], entry[word.HIGH]) == (min(values), max(values))
