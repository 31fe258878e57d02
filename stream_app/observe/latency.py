"""A latency histogram that takes whole arrays."""

import numpy as np

from stream_app.batch.columns import Numbers

_SHORT_MS = [1, 2, 5, 10, 15, 20, 30, 50, 75, 100, 200, 500]
_LONG_S = [1, 2, 5, 10, 15, 20, 30, 45, 60, 75, 90, 120, 180, 240, 300, 450, 600, 1200, 1800, 3600, np.inf]
EDGES_S = np.append(np.array(_SHORT_MS) / 1000, _LONG_S)


class Latencies:
    def __init__(self) -> None:
        self.counts = np.zeros(len(EDGES_S), np.int64)
        self.total_s = self.longest_s = 0.0

    def add(self, seconds: Numbers) -> None:
        self.counts += np.bincount(EDGES_S.searchsorted(seconds), minlength=len(EDGES_S))
        self.total_s += float(seconds.sum())
        self.longest_s = float(seconds.max(initial=self.longest_s))

    def merge(self, other: Latencies) -> None:
        self.counts += other.counts
        self.total_s += other.total_s
        self.longest_s = max(self.longest_s, other.longest_s)

    def quantile(self, share: float) -> float | None:
        """Interpolated within its bucket, and at most the longest that was seen."""
        cumulative = self.counts.cumsum()
        if not cumulative[-1]:
            return None
        bucket = int(cumulative.searchsorted(share * cumulative[-1]))
        low, high = EDGES_S[bucket - 1] if bucket else 0.0, min(EDGES_S[bucket], self.longest_s)
        return float(
            high - (high - low) * (cumulative[bucket] - share * cumulative[-1]) / self.counts[bucket]
        )
