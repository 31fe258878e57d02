"""Each transaction's one outcome: a score or a reject, keyed like its input."""

from collections.abc import Iterable

import numpy as np
from aiokafka import TopicPartition

from stream_app.batch.columns import OFFSET, PARTITION, Columns, take
from stream_app.engine import derive
from stream_app.kafka.transactions import Outbox
from stream_app.messages import encode_events, encode_reject
from stream_app.observe.observer import Observer
from stream_app.protocol.envelopes import MAX_KEY_BYTES, Envelopes
from stream_app.protocol.layout import REJECTS, SCORES, Layout
from stream_app.protocol.records import Entry
from stream_app.scoring.outcomes import score_or_reject
from stream_app.scoring.scorer import Scorer
from stream_app.spec import TRANSACTIONS
from stream_app.worker.inputs import Rejected


class Publisher:
    """Collects outcomes in one transaction's outbox, and reports them once it has committed."""

    def __init__(self, layout: Layout) -> None:
        self.outbox = Outbox()
        self._layout = layout
        self._scored: list[Columns] = []
        self._causes: list[str] = []

    def score(self, scorer: Scorer, entry: Entry, events: Columns, prior: Columns) -> None:
        spec, envelopes = scorer.model.spec, Envelopes(entry.keys, entry.headers)
        rows = derive(spec, events, prior)
        scored, places, messages, rejects = score_or_reject(scorer, rows, entry.max_score_bytes)
        distinct = np.unique(scored[PARTITION]).tolist()
        for number in distinct:
            (keys, headers), some = envelopes, messages
            if len(distinct) > 1 or rejects:
                chosen = np.flatnonzero(scored[PARTITION] == number)
                (keys, headers), some = envelopes.pick(places[chosen]), messages[chosen]
            self.outbox.add(self._layout.outcome(SCORES, int(number)), keys, some, headers)
        self._scored.append(scored)

        for row, reason, cause in rejects:
            # The journal keeps an event's fields, not its bytes, so the payload is written out from those.
            (payload,) = encode_events(spec, TRANSACTIONS, take(rows, slice(row, row + 1)))
            source = self._layout.partition(TRANSACTIONS, int(rows[PARTITION][row]))
            self._reject(
                source, int(rows[OFFSET][row]), envelopes.pick(np.array([row])), payload, reason, cause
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
