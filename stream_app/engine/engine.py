"""The whole engine in one process. The worker runs the same three steps, with Kafka between them."""

from itertools import chain

import numpy as np
from numpy.typing import NDArray

from stream_app.columns import STREAM, Columns, blank, length, take
from stream_app.engine.history import CACHE_BYTES, History
from stream_app.engine.sequencer import Sequencer
from stream_app.engine.store import SEQUENCER, Store, records_under
from stream_app.packed import pairs_in
from stream_app.spec import TEXT_KINDS, Spec


class Engine:
    def __init__(self, spec: Spec, store: Store | None = None, cache_bytes: int = 6 * CACHE_BYTES) -> None:
        self.spec, self._store = spec, store
        self._history = History(spec, store, cache_bytes=cache_bytes)
        self._sequencer = Sequencer(spec)
        if store:
            self._sequencer.restore(dict(records_under(store, SEQUENCER)))

    def process(self, batch: Columns) -> tuple[Columns, NDArray[np.intp]]:
        """The accepted transactions with their features, and the rows of the batch that were repeats."""
        if self._history.full:
            self.checkpoint()
        admitted, repeats = self._sequencer.admit(batch)
        return derive(self.spec, admitted, self._history.advance(admitted)), repeats

    def checkpoint(self) -> None:
        """Bring the store up to date, in one write."""
        if self._store:
            self._store.write(chain(pairs_in(self._history.changes()), self._sequencer.changes()))


def derive(spec: Spec, batch: Columns, prior: Columns) -> Columns:
    """A batch's transactions, with their history features and the derived ones."""
    rows = (batch if length(prior) == length(batch) else take(batch, batch[STREAM] == 0)) | prior
    for name, field in spec.fields.items():
        if name not in rows:
            rows[name] = blank(length(prior), field.kind in TEXT_KINDS)
    return spec.derivation.add_to(rows)
