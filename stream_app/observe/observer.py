"""What one worker has done, for /metrics and the console. Each batch costs a few array operations."""

import time
from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import compress
from operator import ne

import numpy as np

from stream_app.batch.columns import LATE, SENT, Columns, length, take
from stream_app.model import Model
from stream_app.model.drift import Tally
from stream_app.observe.latency import Latencies
from stream_app.scoring.policy import DECISIONS
from stream_app.scoring.scorer import DECISION, SHADOW_DECISION, SHADOW_SCORE, Scorer

SECONDS_KEPT = 120
ALERTS_KEPT = 12
DRIFT_INTERVAL_S = 0.02
DRIFT_SAMPLE_ROWS = 256
DRIFT_MEMORY_ROWS = 20_000


@dataclass
class Second:
    start: int
    scored: int = 0
    latencies: Latencies = field(default_factory=Latencies)


class Observer:
    """The worker reports here after each commit, on the event loop that the server runs on."""

    def __init__(self, app: str, scorer: Scorer) -> None:
        self.app = app
        self.ready = False
        self.stages: dict[str, str] = {}
        self.decisions = dict.fromkeys(DECISIONS, 0)
        self.rejects: Counter[str] = Counter()
        self.passed: Counter[str] = Counter()
        self.late = 0
        self.seconds: deque[Second] = deque(maxlen=SECONDS_KEPT)
        self.checkouts: Counter[int] = Counter()
        self.checkout_latencies = Latencies()
        self._older_latencies = Latencies()
        self.alerts: deque[tuple[Model, Columns]] = deque(maxlen=ALERTS_KEPT)  # each with the model behind it
        self.tally = Tally(scorer.model.profile)
        self.scorer = scorer
        self.serving(scorer)

    def serving(self, scorer: Scorer) -> None:
        """Start afresh on what describes a pair of models, and on drift if the serving one is another."""
        if scorer.model.id != self.scorer.model.id:
            self.tally = Tally(scorer.model.profile)
        self.scorer = scorer
        self.shadow = dict.fromkeys(("agreed", "differed", "failed"), 0)
        self.shadow_alerts = dict.fromkeys(("kept", "added", "dropped"), 0)
        self._next_sample = 0.0

    def scored(self, scored: Columns) -> None:
        if not (rows := length(scored)):
            return
        now = time.time()
        second = self._second(int(now))
        second.scored += rows
        if SENT in scored:
            second.latencies.add(np.fmax(now - scored[SENT] / 1e6, 0))
        self.late += int(np.count_nonzero(scored[LATE]))

        decisions = scored[DECISION].to_list()
        approved = decisions.count("approve")
        self.decisions["approve"] += approved
        if approved < rows:
            self._note_alerts(scored, decisions, rows - approved)
        if SHADOW_SCORE in scored:
            self._compare_shadow(scored, decisions, rows - approved)
        if (clock := time.monotonic()) >= self._next_sample:
            self._next_sample = clock + DRIFT_INTERVAL_S
            if self.tally.rows > DRIFT_MEMORY_ROWS:
                self.tally.decay(0.5)
            self.tally.add(scored, limit=DRIFT_SAMPLE_ROWS)

    def rejected(self, causes: Iterable[str]) -> None:
        self.rejects.update(causes)

    def latencies(self) -> Latencies:
        """From send to commit, since the worker started."""
        total = Latencies()
        for part in [self._older_latencies, *(second.latencies for second in self.seconds)]:
            total.merge(part)
        return total

    def _second(self, start: int) -> Second:
        if not self.seconds or self.seconds[-1].start < start:
            if len(self.seconds) == SECONDS_KEPT:
                self._older_latencies.merge(self.seconds[0].latencies)
            self.seconds.append(Second(start))
        return self.seconds[-1]

    def _note_alerts(self, scored: Columns, decisions: list[str], alerts: int) -> None:
        declined = decisions.count("decline")
        self.decisions["decline"] += declined
        self.decisions["review"] += alerts - declined
        latest: list[int] = []
        row = len(decisions)
        while len(latest) < min(alerts, ALERTS_KEPT):
            if decisions[row := row - 1] != "approve":
                latest.append(row)
        self.alerts.appendleft((self.scorer.model, take(scored, np.array(latest))))

    def _compare_shadow(self, scored: Columns, decisions: list[str], alerts: int) -> None:
        """An alert on which the shadow fails is one that it drops."""
        shadowed = scored[SHADOW_DECISION].to_list()
        unequal = map(ne, decisions, shadowed, strict=True)
        differing = Counter(compress(zip(decisions, shadowed, strict=True), unequal))
        self.shadow["agreed"] += len(decisions) - differing.total()
        for (live, shadow), rows in differing.items():
            self.shadow["differed" if shadow else "failed"] += rows
            if live == "approve":
                self.shadow_alerts["added"] += rows if shadow else 0
            elif shadow in ("approve", None):
                self.shadow_alerts["dropped"] += rows
                alerts -= rows
        self.shadow_alerts["kept"] += alerts
