"""Each transaction's one outcome: a score or a reject, keyed like its input."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from stream_app.batch.columns import OFFSET, PARTITION, Columns, take
from stream_app.engine import derive
from stream_app.kafka.transactions import Outbox
from stream_app.messages import encode_events, encode_reject
from stream_app.observe.observer import Observer
from stream_app.protocol.envelopes import MAX_KEY_BYTES, Envelopes
from stream_app.protocol.layout import REJECTS, SCORES
from stream_app.protocol.records import Entry
from stream_app.scoring.outcomes import score_or_reject
from stream_app.scoring.scorer import Scorer
from stream_app.spec import TRANSACTIONS
from stream_app.worker.arrivals import Rejected
from stream_app.worker.context import Context


class Publisher:
    """Collects outcomes in one transaction's outbox, and reports them once it has committed."""

    def __init__(self, context: Context) -> None:
        self.outbox = Outbox()
        self.passed: Counter[str] = Counter()  # by stream
        self._layout, self._streams = context.layout, context.model.spec.streams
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
            place = int(rows[PARTITION][row]), int(rows[OFFSET][row])
            self._reject(TRANSACTIONS, *place, envelopes.pick(np.array([row])), payload, reason, cause)

    def reject(self, rejected: Iterable[Rejected]) -> None:
        for stream, partition, record, reason, cause in rejected:
            self._reject(
                stream, partition, record.offset, Envelopes.of([record]), record.value, reason, cause
            )

    def report(self, observer: Observer) -> None:
        for rows in self._scored:
            observer.scored(rows)
        observer.rejected(self._causes)
        observer.passed.update(self.passed)

    def _reject(
        self,
        stream: str,
        partition: int,
        offset: int,
        envelope: Envelopes,
        payload: bytes | None,
        reason: str,
        cause: str,
    ) -> None:
        layout = self._layout
        topic = None if stream == TRANSACTIONS else layout.topics[stream]
        named = stream if layout.shares_topic(stream, self._streams) else None
        message = encode_reject(
            reason, payload, partition, offset, topic, cause, layout.room_in(REJECTS), named
        )
        keys = [key and key[:MAX_KEY_BYTES] for key in envelope.keys]
        self.outbox.add(layout.outcome(REJECTS, partition), keys, [message], envelope.headers)
        self._causes.append(cause)
