"""Taking made-up events down the whole path, so that no real one waits for a kernel to load or compile."""

from contextlib import suppress

import numpy as np

from stream_app.batch.columns import AT, SENT, STREAM, TIME, Columns, Text, concat, decode, encode, take
from stream_app.batch.packed import Packed
from stream_app.engine import Engine
from stream_app.kafka.record_batches import batches_of
from stream_app.kafka.transactions import no_headers
from stream_app.messages import Decoder, encode_events
from stream_app.observe.observer import Observer
from stream_app.scoring.outcomes import score_or_reject
from stream_app.scoring.scorer import Scorer
from stream_app.spec import TEXT_KINDS, TRANSACTIONS
from stream_app.storage.rocks import RocksStore

ROWS = 2048


def warm_up(scorer: Scorer) -> None:
    spec = scorer.model.spec
    numbers = np.arange(1.0, ROWS + 1)
    times = 1.6e15 + numbers * 1e6
    made_up: Columns = {TIME: times, AT: times, STREAM: np.zeros(ROWS)}
    for name, field in spec.fields.items():
        if field.kind in TEXT_KINDS:
            made_up[name] = Text.of([str(row if name == spec.events.id else row % 7) for row in range(ROWS)])
        else:
            made_up[name] = {"time": times, "bool": numbers % 2}.get(field.kind, numbers)
    events = concat([made_up, Decoder(spec).decode(encode_events(spec, TRANSACTIONS, made_up)).batch])
    with RocksStore.temporary() as store:
        for half in slice(1, None, 2), slice(0, None, 2):  # the second engine reads what the first stored
            engine = Engine(spec, store, cache_bytes=0)
            rows, _ = engine.process(decode(encode(take(events, half))))
            engine.checkpoint()
    for batch in rows, take(rows, slice(1)):
        scored, _, messages, _ = score_or_reject(scorer, batch)
        batches_of(Packed.of([None] * len(messages)), messages, no_headers(len(messages)))
        Observer("", scorer).scored(scored | {SENT: scored[TIME]})
    with suppress(Exception):  # a model may refuse made-up values
        scorer.model.explain(take(rows, slice(1)))
