"""Scoring events as they come, inside your own process."""

import time
import warnings
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np

from hitherto.api import ModelLike, joined, load
from hitherto.training.recording import Sources, Streams
from hitherto.training.replay import read_events
from stream_app.batch.columns import STREAM, Columns, length, take
from stream_app.engine import CAUSE, ROW, Engine
from stream_app.errors import InputError, nearest
from stream_app.messages import Decoded, Decoder, Reject, encode_reject, passing_reason, refusal_reason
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

    def backfill(self, data: Sources, references: Streams = None, *, streams: Streams = None) -> int:
        """Add past transactions to history without scoring them. Returns how many were accepted."""
        batches = read_events(data, self._spec, joined(streams, references))
        accepted = sum(length(self._process(batch)[0]) for batch in batches)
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

    def record(self, stream: str, event: Event) -> None:
        """Add an event of a stream, a follow-up or a reference table. An invalid one raises InputError.

        A repeat changes nothing. A follow-up whose transaction has not come waits for it.
        """
        for reject in self.record_many(stream, [event]):
            if reject["cause"] != "duplicate":
                raise InputError(reject["reason"])

    def record_many(self, stream: str, events: Sequence[Event]) -> list[dict[str, Any]]:
        """Returns the `row`, `reason` and `cause` of each event that is rejected."""
        if stream not in (names := self._spec.streams[1:]):
            raise InputError(
                f"the spec has no stream or reference table {stream!r}; {nearest(stream, names)}"
            )
        batch, positions, rejects = self._decoders[stream].from_dicts(events)
        rejects += self._rejects(stream, self._process(batch)[1], positions)
        return [reject._asdict() for reject in sorted(rejects)]

    def report_fraud(self, event: Event) -> None:
        """Say that a transaction was a fraud or, by a genuine label, that it was none after all."""
        self.record(FRAUDS, event)

    def update_reference(self, name: str, row: Event) -> None:
        """Add one timed change to the spec's `[reference.NAME]`."""
        if name not in self._spec.reference:
            raise InputError(f"the spec has no [reference.{name}]; {nearest(name, self._spec.reference)}")
        self.record(name, row)

    def _process(self, batch: Columns) -> tuple[Columns, Columns]:
        """A follow-up that has waited has no caller left to refuse, so it becomes a warning."""
        rows, refused = self._engine.process(batch, now := time.time())
        waited = np.isnan(refused[ROW]) if refused else np.empty(0, bool)
        for some in [take(refused, waited)] * bool(waited.any()) + list(self._engine.expired(now)):
            reason = refusal_reason(
                self._spec, self._spec.streams[int(some[STREAM][0])], some[CAUSE].to_list()[0]
            )
            first = some[str(self._spec.events.id)].to_list()[0]
            warnings.warn(
                f"left out {length(some):,} follow-up(s); first {first!r:.60}: {reason}", stacklevel=4
            )
        return rows, take(refused, ~waited)

    def _rejects(self, stream: str, refused: Columns, positions: np.ndarray) -> list[Reject]:
        if not refused:
            return []
        places = zip(positions[refused[ROW].astype(np.intp)].tolist(), refused[CAUSE].to_list(), strict=True)
        return [Reject(row, refusal_reason(self._spec, stream, cause), cause) for row, cause in places]

    def _outcomes(self, decoded: Decoded, payloads: Sequence[bytes | None]) -> list[bytes]:
        rows, refused = self._process(decoded.batch)
        rejected: list[tuple[int, str, str]] = [*decoded.rejects]
        rejected += self._rejects(TRANSACTIONS, refused, decoded.rows)
        for row in decoded.passed(len(payloads)).tolist():
            rejected.append((row, passing_reason(self._spec), "passed_over"))
        positions = decoded.rows[rows[ROW].astype(np.intp)]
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
