"""Scoring events as they come, inside your own process."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np

from hitherto.api import ModelLike, load
from hitherto.training.replay import References, Sources, read_events
from stream_app.batch.columns import length
from stream_app.engine import Engine
from stream_app.errors import InputError, nearest
from stream_app.messages import Decoded, Decoder, encode_reject, repeat_reason
from stream_app.scoring.outcomes import score_or_reject
from stream_app.scoring.scorer import Scorer
from stream_app.spec import FRAUDS, TRANSACTIONS, require_servable
from stream_app.storage.rocks import RocksStore

Event = Mapping[str, Any]


class Stream:
    """The worker's decoder, engine and scorer without Kafka. Each event sees those given before it.

    Events and results are the worker's messages. Use a stream from one thread at a time.
    """

    def __init__(
        self, model: ModelLike, *, shadow: ModelLike | None = None, state_dir: str | Path | None = None
    ) -> None:
        """With a `state_dir`, history is saved there on closing, and the next stream goes on from it."""
        self.model = load(model)
        self._spec = spec = self.model.spec
        self._scorer = Scorer(self.model, load(shadow) if shadow else None)
        for served in filter(None, [self.model, self._scorer.shadow]):
            require_servable(served.spec)
        self._decoders = {stream: Decoder(spec, stream) for stream in spec.streams}
        with ExitStack() as cleanup:
            store = cleanup.enter_context(
                closing(_locked(state_dir)) if state_dir else RocksStore.temporary()
            )
            self._open: Engine | None = Engine(spec, store)
            if state_dir:
                cleanup.callback(self._open.checkpoint)
            self._cleanup = cleanup.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._open = None
        self._cleanup.close()

    @property
    def _engine(self) -> Engine:
        if self._open is None:
            raise InputError("the stream is closed")
        return self._open

    def backfill(self, data: Sources, references: References = None) -> int:
        """Add past transactions to history without scoring them. Returns how many were accepted."""
        batches = read_events(data, self._spec, references)
        accepted = sum(length(self._engine.process(batch)[0]) for batch in batches)
        self._engine.checkpoint()
        return accepted

    def score(self, event: Event) -> dict[str, Any]:
        """Score one transaction, then add it to history. What the worker would reject raises InputError."""
        (outcome,) = self.score_many([event])
        if "reason" in outcome:
            raise InputError(outcome["reason"])
        return outcome

    def score_many(self, events: Sequence[Event]) -> list[dict[str, Any]]:
        """One outcome for each event, in order: its score, or a reject with a `reason`."""
        if not isinstance(events, list | tuple):
            raise InputError(f"expected a list of dicts, got {type(events).__name__}")
        decoded = self._decoders[TRANSACTIONS].from_dicts(events)
        return list(map(msgspec.json.decode, self._outcomes(decoded, [None] * len(events))))

    def score_json(self, payloads: Sequence[bytes]) -> list[bytes]:
        """Like `score_many`, from and to JSON."""
        return self._outcomes(self._decoders[TRANSACTIONS].decode(payloads), payloads)

    def report_fraud(self, event: Event) -> None:
        """Say that a transaction was a fraud: its fields, and optionally `reported_at`.

        One whose label says otherwise raises InputError.
        """
        self._record(FRAUDS, event)

    def update_reference(self, name: str, row: Event) -> None:
        """Add one timed change to the spec's `[reference.NAME]`."""
        if name not in self._spec.reference:
            raise InputError(f"the spec has no [reference.{name}]; {nearest(name, self._spec.reference)}")
        self._record(name, row)

    def _record(self, stream: str, event: Event) -> None:
        batch, _, rejects = self._decoders[stream].from_dicts([event])
        if rejects:
            raise InputError(rejects[0].reason)
        self._engine.process(batch)

    def _outcomes(self, decoded: Decoded, payloads: Sequence[bytes | None]) -> list[bytes]:
        batch, positions, rejects = decoded
        rejected: list[tuple[int, str, str]] = [*rejects]
        rows, repeats = self._engine.process(batch)
        if len(repeats):
            reason = repeat_reason(self._spec)
            rejected += [(row, reason, "duplicate") for row in positions[repeats].tolist()]
            positions = np.delete(positions, repeats)
        _, _, messages, failures = score_or_reject(self._scorer, rows)
        rejected += [(int(positions[row]), reason, cause) for row, reason, cause in failures]
        outcomes = list(messages)
        for row, reason, cause in sorted(rejected):
            outcomes.insert(row, encode_reject(reason, payloads[row], None, None, cause=cause))
        return outcomes


def _locked(folder: str | Path) -> RocksStore:
    """Open the store now, so that a second user of its folder is refused before it has scored anything."""
    store = RocksStore(folder)
    try:
        store.get([])
    except Exception as error:  # RocksDB's errors have no class of their own
        raise InputError(f"cannot open the state folder {store.path}: {error}") from None
    return store
