"""Merging partitions by event time, without ever reordering one partition's records."""

from collections.abc import Sequence

import numpy as np

from stream_app.batch.columns import Numbers


def merge(times: Sequence[Numbers], unread: Sequence[bool], limit: int) -> tuple[list[int], np.ndarray]:
    """Choose up to `limit` rows from queues, which are listed in the order that breaks ties.

    A queue with `unread` records on the broker holds back whatever those might precede. An idle one holds
    back nothing. Returns how many rows to take from the head of each queue, and the order in which to
    arrange those rows once they are laid end to end.
    """
    keys = [_sort_keys(queue) for queue in times]
    counts = [len(queue) for queue in keys]
    if bounds := [
        (queue[-1] if len(queue) else -np.inf, rank) for rank, queue in enumerate(keys) if unread[rank]
    ]:
        bound, holder = min(bounds)
        counts = [
            int(np.searchsorted(queue, bound, "right" if rank <= holder else "left"))
            for rank, queue in enumerate(keys)
        ]
    order = np.argsort(np.concatenate([q[:n] for q, n in zip(keys, counts, strict=True)]), kind="stable")
    if len(order) <= limit:
        return counts, order
    ranks = np.repeat(np.arange(len(counts)), counts)[order[:limit]]
    return np.bincount(ranks, minlength=len(counts)).tolist(), np.argsort(np.argsort(order[:limit]))


def _sort_keys(times: Numbers) -> Numbers:
    """Times made non-decreasing. One absurd future time takes the next row's, so it blocks nothing."""
    if len(times) < 2:
        return times
    return np.maximum.accumulate(np.append(np.minimum(times[:-1], times[1:]), times[-1]))
