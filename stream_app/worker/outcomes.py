"""Each transaction's one outcome: a score or a reject, keyed like its input."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from aiokafka import TopicPartition

from stream_app.columns import OFFSET, PARTITION, Columns, take
from stream_app.engine import derive
from stream_app.messages import encode_events, encode_reject, encode_scores
from stream_app.observe.observer import Observer
from stream_app.packed import Packed
from stream_app.scorer import ERROR, SCORE, Scorer
from stream_app.spec import TRANSACTIONS
from stream_app.worker.envelopes import MAX_KEY_BYTES, Envelopes
from stream_app.worker.inputs import Rejected
from stream_app.worker.layout import REJECTS, SCORES, Layout
from stream_app.worker.records import Entry
from stream_app.worker.transactions import Outbox


class Scored(NamedTuple):
    rows: Columns
    envelopes: Envelopes
    messages: Packed
    failed: Columns  # the rows on which the model raised, or whose message is too large
    failed_envelopes: Envelopes


def score(scorer: Scorer, entry: Entry, events: Columns, prior: Columns) -> Scored:
    """From prior history to score messages. `verify` calls this too."""
    model, envelopes = scorer.model, Envelopes(entry.keys, entry.headers)
    rows = scorer.score(derive(model.spec, events, prior))
    messages = encode_scores(model.spec, model.id, rows)
    bad = np.isnan(rows[SCORE]) | (messages.sizes > entry.max_score_bytes)  # Kafka would refuse it every time
    if not bad.any():
        return Scored(rows, envelopes, messages, {}, Envelopes([], []))
    kept, failed = np.flatnonzero(~bad), np.flatnonzero(bad)
    return Scored(
        take(rows, kept), envelopes.pick(kept), messages[kept], take(rows, failed), envelopes.pick(failed)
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
            (keys, headers), messages = scored.envelopes, scored.messages
            if len(distinct) > 1:
                rows = np.flatnonzero(partitions == number)
                (keys, headers), messages = scored.envelopes.pick(rows), messages[rows]
            self.outbox.add(self._layout.outcome(SCORES, int(number)), keys, messages, headers)
        self._scored.append(scored.rows)

        if failed := scored.failed:
            # The journal keeps an event's fields, not its bytes, so the payload is written out from those.
            payloads = encode_events(scorer.model.spec, TRANSACTIONS, failed)
            details = failed[PARTITION], failed[OFFSET], payloads, failed[ERROR].to_list()
            for row, (partition, offset, payload, error) in enumerate(zip(*details, strict=True)):
                source = self._layout.partition(TRANSACTIONS, int(partition))
                reason = error or "expected features that fit a record of the scores topic"
                envelope = scored.failed_envelopes.pick(np.array([row]))
                self._reject(
                    source, int(offset), envelope, payload, reason, "model_error" if error else "too_large"
                )

    def reject(self, rejected: Iterable[Rejected]) -> None:
        for source, record, reason, cause in rejected:
            self._reject(source, record.offset, Envelopes.of([record]), record.value, reason, cause)

    def report(self, observer: Observer) -> None:
        for rows in self._scored:
            observer.scored(rows)
        observer.rejected(self._causes)

    def _reject(
        self,
        source: TopicPartition,
        offset: int,
        envelope: Envelopes,
        payload: bytes | None,
        reason: str,
        cause: str,
    ) -> None:
        topic = None if source.topic == self._layout.topics[TRANSACTIONS] else source.topic
        room = self._layout.room_in(REJECTS)
        message = encode_reject(reason, payload, source.partition, offset, topic, cause, room)
        keys = [key and key[:MAX_KEY_BYTES] for key in envelope.keys]
        self.outbox.add(self._layout.outcome(REJECTS, source.partition), keys, [message], envelope.headers)
        self._causes.append(cause)
