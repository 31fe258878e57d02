"""A latency histogram that takes whole arrays."""

import numpy as np

from stream_app.columns import Numbers

EDGES_S = (
    np.array([1, 2, 5, 10, 15, 20, 30, 50, 75, 100, 200, 500, 1e3, 2e3, 5e3, 1e4, 6e4, 6e5, np.inf]) / 1000
)


class Latencies:
    def __init__(self) -> None:
        self.counts = np.zeros(len(EDGES_S), np.int64)
        self.total_s = 0.0

    def add(self, seconds: Numbers) -> None:
        self.counts += np.bincount(EDGES_S.searchsorted(seconds), minlength=len(EDGES_S))
        self.total_s += float(seconds.sum())

    def merge(self, other: "Latencies") -> None:
        self.counts += other.counts
        self.total_s += other.total_s

    def quantile(self, share: float) -> float | None:
        """Interpolated within its bucket, and at most the last finite edge."""
        cumulative = self.counts.cumsum()
        if not cumulative[-1]:
            return None
        bucket = int(cumulative.searchsorted(share * cumulative[-1]))
        low, high = EDGES_S[bucket - 1] if bucket else 0.0, min(EDGES_S[bucket], EDGES_S[-2])
        return float(
            high - (high - low) * (cumulative[bucket] - share * cumulative[-1]) / self.counts[bucket]
        )
