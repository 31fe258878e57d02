"""The whole engine in one process. The worker runs the same three steps, with Kafka between them."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain

from stream_app.batch.columns import STREAM, TRANSACTION, Columns, blank, length, take
from stream_app.batch.packed import pairs_in
from stream_app.engine.history import CACHE_BYTES, History
from stream_app.engine.sequencer import Sequencer
from stream_app.engine.store import DEFINITIONS, SEQUENCER, Store, leading
from stream_app.errors import HithertoError, StateDamaged
from stream_app.spec import TEXT_KINDS, Spec


class Engine:
    def __init__(
        self,
        spec: Spec,
        store: Store | None = None,
        cache_bytes: int = 6 * CACHE_BYTES,
        spill: Store | None = None,
        by_id: bool = True,
    ) -> None:
        """Without a `store`, history stays in memory, and only the Sequencer may `spill`."""
        self.spec, self._store, self._spill = spec, store, store or spill
        self._failure: HithertoError | None = None
        with self._intact():
            self._history = History(spec, store, cache_bytes=cache_bytes)
            leading(store, SEQUENCER, DEFINITIONS)
            self._sequencer = Sequencer(spec, self._spill, by_id)

    def process(self, batch: Columns, now: float = 0.0) -> tuple[Columns, Columns]:
        """The accepted transactions with their features, and the events that were refused."""
        admitted, refused = self.admit(batch, now)
        with self._intact():
            prior = self._history.advance(admitted)
        return derive(self.spec, admitted, prior), refused

    def admit(self, batch: Columns, now: float = 0.0) -> tuple[Columns, Columns]:
        """Only the first step, for a caller that runs History itself."""
        if self._history.full or self._sequencer.full:
            self.checkpoint()
        with self._intact():
            return self._sequencer.admit(batch, now)

    def expired(self, now: float) -> Iterator[Columns]:
        """The follow-ups that have waited too long for their transaction."""
        with self._intact():
            yield from filter(length, iter(lambda: self._sequencer.expire(now), None))

    def checkpoint(self) -> None:
        """Bring the store up to date, in one write."""
        if self._spill:
            with self._intact():
                history = pairs_in(self._history.changes()) if self._store else ()
                self._spill.write(chain(self._sequencer.changes(), history))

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
