"""The whole engine in one process. The worker runs the same three steps, with Kafka between them."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from stream_app.batch.columns import STREAM, TRANSACTION, Columns, blank, length, take
from stream_app.batch.packed import pairs_in
from stream_app.engine.history import CACHE_BYTES, History
from stream_app.engine.sequencer import Sequencer
from stream_app.engine.store import DEFINITIONS, SEQUENCER, Store, leading, records_under
from stream_app.errors import HithertoError, StateDamaged
from stream_app.spec import TEXT_KINDS, Spec


class Engine:
    def __init__(self, spec: Spec, store: Store | None = None, cache_bytes: int = 6 * CACHE_BYTES) -> None:
        self.spec, self._store = spec, store
        self._sequencer = Sequencer(spec)
        self._failure: HithertoError | None = None
        with self._intact():
            self._history = History(spec, store, cache_bytes=cache_bytes)
            if store:
                leading(store, SEQUENCER, DEFINITIONS)
                self._sequencer.restore(dict(records_under(store, SEQUENCER)))

    def process(self, batch: Columns) -> tuple[Columns, NDArray[np.intp]]:
        """The accepted transactions with their features, and the rows of the batch that were repeats."""
        if self._history.full:
            self.checkpoint()
        with self._intact():
            admitted, repeats = self._sequencer.admit(batch)
            prior = self._history.advance(admitted)
        return derive(self.spec, admitted, prior), repeats

    def checkpoint(self) -> None:
        """Bring the store up to date, in one write."""
        if self._store:
            with self._intact():
                self._store.write(chain(pairs_in(self._history.changes()), self._sequencer.changes()))

    @contextmanager
    def _intact(self) -> Iterator[None]:
        """A store that fails leaves the cache half changed, so that it must be neither used nor saved."""
        if self._failure:
            raise self._failure
        try:
            yield
        except StateDamaged as error:
            remedy = "restore the state folder from a copy, or start with an empty one and backfill it"
            self._failure = StateDamaged(f"{error}; {remedy}")
            raise self._failure from None
        except HithertoError as error:
            self._failure = error
            raise


def derive(spec: Spec, batch: Columns, prior: Columns) -> Columns:
    """A batch's transactions, with their history features and the derived ones."""
    rows = (batch if length(prior) == length(batch) else take(batch, batch[STREAM] == TRANSACTION)) | prior
    for name, field in spec.fields.items():
        if name not in rows:
            rows[name] = blank(length(prior), field.kind in TEXT_KINDS)
    return spec.derivation.add_to(rows)
