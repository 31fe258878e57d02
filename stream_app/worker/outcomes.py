"""Each transaction's one outcome: a score or a reject, keyed like its input."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from aiokafka import TopicPartition

from stream_app.columns import OFFSET, PARTITION, Columns, take
from stream_app.engine import derive
from stream_app.messages import encode_events, encode_reject, encode_scores
from stream_app.packed import Packed
from stream_app.scorer import ERROR, SCORE, Scorer
from stream_app.spec import TRANSACTIONS
from stream_app.web.observer import Observer
from stream_app.worker.inputs import Rejected
from stream_app.worker.layout import REJECTS, SCORES, Layout
from stream_app.worker.transactions import Outbox

MAX_KEY_BYTES = 4096
MAX_SCORE_BYTES = 900_000


class Scored(NamedTuple):
    rows: Columns
    keys: list[bytes | None]
    messages: Packed
    failed: Columns  # the rows on which the model raised, or whose message is too large
    failed_keys: list[bytes | None]


def score(scorer: Scorer, events: Columns, prior: Columns, keys: list[bytes | None]) -> Scored:
    """From prior history to score messages. `verify` calls this too."""
    model = scorer.model
    rows = scorer.score(derive(model.spec, events, prior))
    messages = encode_scores(model.spec, model.id, rows)
    bad = np.isnan(rows[SCORE]) | (messages.sizes > MAX_SCORE_BYTES)  # Kafka would refuse it at every attempt
    if not bad.any():
        return Scored(rows, keys, messages, {}, [])
    kept, failed = np.flatnonzero(~bad), np.flatnonzero(bad)
    return Scored(
        take(rows, kept), _pick(keys, kept), messages[kept], take(rows, failed), _pick(keys, failed)
    )


class Outcomes:
    """Collects outcomes in one transaction's outbox, and reports them once it has committed."""

    def __init__(self, layout: Layout) -> None:
        self.outbox = Outbox()
        self._layout = layout
        self._scored: list[Columns] = []
        self._causes: list[str] = []

    def publish(self, scorer: Scorer, scored: Scored) -> None:
        partitions = scored.rows[PARTITION]
        distinct = np.unique(partitions).tolist()
        for number in distinct:
            keys, messages = scored.keys, scored.messages
            if len(distinct) > 1:
                rows = np.flatnonzero(partitions == number)
                keys, messages = _pick(keys, rows), messages[rows]
            self.outbox.add(self._layout.outcome(SCORES, int(number)), keys, messages)
        self._scored.append(scored.rows)

        if failed := scored.failed:
            # The journal keeps an event's fields, not its bytes, so the payload is written out from those.
            payloads = encode_events(scorer.model.spec, TRANSACTIONS, failed)
            details = failed[PARTITION], failed[OFFSET], scored.failed_keys, payloads, failed[ERROR].to_list()
            for partition, offset, key, payload, error in zip(*details, strict=True):
                source = self._layout.partition(TRANSACTIONS, int(partition))
                reason = error or f"expected features that fit a score message of {MAX_SCORE_BYTES} bytes"
                self._reject(
                    source, int(offset), key, payload, reason, "model_error" if error else "too_large"
                )

    def reject(self, rejected: Iterable[Rejected]) -> None:
        for source, record, reason, cause in rejected:
            self._reject(source, record.offset, record.key, record.value, reason, cause)

    def report(self, observer: Observer) -> None:
        for rows in self._scored:
            observer.scored(rows)
        observer.rejected(self._causes)

    def _reject(
        self,
        source: TopicPartition,
        offset: int,
        key: bytes | None,
        payload: bytes | None,
        reason: str,
        cause: str,
    ) -> None:
        topic = None if source.topic == self._layout.topics[TRANSACTIONS] else source.topic
        message = encode_reject(reason, payload, source.partition, offset, topic, cause)
        self.outbox.add(
            self._layout.outcome(REJECTS, source.partition), [key and key[:MAX_KEY_BYTES]], [message]
        )
        self._causes.append(cause)


def _pick(items: list, rows: np.ndarray) -> list:
    return [items[row] for row in rows.tolist()]
