import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from stream_app.worker.merge import merge


def merged(queues, unread, limit=100):
    """The chosen rows, as (queue, row)."""
    counts, order = merge([np.array(times, float) for times in queues], unread, limit)
    rows = [(queue, row) for queue, count in enumerate(counts) for row in range(count)]
    return [rows[at] for at in order]


def test_an_idle_queue_holds_nothing_back():
    assert merged([[], [5, 6]], [False, False]) == [(1, 0), (1, 1)]


def test_a_queue_with_unread_records_holds_back_what_they_might_precede():
    assert merged([[1, 3], [2, 4, 5]], [True, False]) == [(0, 0), (1, 0), (0, 1)]
    assert merged([[], [2]], [True, False]) == []


def test_ties_wait_for_an_earlier_queue_but_not_for_a_later_one():
    assert merged([[3], [3]], [True, False]) == [(0, 0)]
    assert merged([[3], [3]], [False, True]) == [(0, 0), (1, 0)]


def test_one_absurd_time_does_not_block_its_queue():
    assert merged([[1, 2099, 3], [2, 4, 5]], [False, True])[:4] == [(0, 0), (1, 0), (0, 1), (0, 2)]


QUEUES = st.lists(st.lists(st.integers(0, 9), max_size=8), min_size=1, max_size=4)


@given(QUEUES, st.integers(1, 40))
def test_no_queue_is_reordered_even_if_its_times_are(queues, limit):
    rows = merged(queues, [False] * len(queues), limit)
    assert len(rows) == min(limit, sum(map(len, queues)))
    for queue in range(len(queues)):
        own = [row for source, row in rows if source == queue]
        assert own == list(range(len(own)))


@given(QUEUES, st.integers(1, 4), st.integers(1, 6))
def test_sorted_partitions_merge_to_one_order_however_they_are_fetched(partitions, fetch, limit):
    partitions = [sorted(times) for times in partitions]
    taken, fetched, result = [0] * len(partitions), [0] * len(partitions), []
    while len(result) < sum(map(len, partitions)):
        fetched = [end + fetch * (end <= start) for start, end in zip(taken, fetched, strict=True)]
        queues = [times[start:end] for times, start, end in zip(partitions, taken, fetched, strict=True)]
        unread = [end < len(times) for times, end in zip(partitions, fetched, strict=True)]
        for queue, _ in merged(queues, unread, limit):
            result.append((partitions[queue][taken[queue]], queue))
            taken[queue] += 1
    assert result == sorted(result)
