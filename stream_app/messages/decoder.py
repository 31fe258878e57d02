"""Input messages to a batch of columns, and a reason for each message that is not valid."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec import UNSET

from stream_app.batch.columns import Columns, concat, without
from stream_app.messages.debezium import unwrapped, unwrapped_dict
from stream_app.messages.finder import FieldFinder, Found
from stream_app.messages.records import Reject
from stream_app.spec import TRANSACTIONS, Spec
from stream_app.values.events import ADDRESSEE, GOT, EventReader, quote

_SLICE = 1024  # records whose objects stay in the processor's cache while each column is read


class Decoded(NamedTuple):
    batch: Columns  # the valid records
    rows: np.ndarray  # their positions in the input
    rejects: list[Reject]  # in order; any other record is passed over

    def passed(self, given: int) -> np.ndarray:
        if len(self.rows) + len(self.rejects) == given:
            return self.rows[:0]
        return np.delete(np.arange(given), [*self.rows.tolist(), *(reject.row for reject in self.rejects)])


class Decoder:
    """Reads the messages of one stream of a spec."""

    def __init__(self, spec: Spec, stream: str = TRANSACTIONS, timed: bool = True) -> None:
        self._reader, self._changes = EventReader(spec, stream, timed=timed), spec.stream[stream].changes
        self._layout = FieldFinder(self._reader.names)

    def decode(self, payloads: Sequence[bytes | None]) -> Decoded:
        """Read the values of Kafka records; None is a tombstone."""
        if len(payloads) <= _SLICE:
            payloads = unwrapped(payloads, self._changes)
            return self._columns(*self._layout.in_payloads(payloads), len(payloads))
        parts = {
            start: self.decode(payloads[start : start + _SLICE]) for start in range(0, len(payloads), _SLICE)
        }
        return Decoded(
            concat(part.batch for part in parts.values()),
            np.concatenate([part.rows + start for start, part in parts.items()]),
            [one._replace(row=one.row + start) for start, part in parts.items() for one in part.rejects],
        )

    def from_dicts(self, events: Sequence[Mapping[str, Any]]) -> Decoded:
        """Read events from Python, which may also hold NumPy scalars, datetimes, and NaN for missing."""
        records, rejects = [], []
        for row, event in enumerate(events):
            try:
                records.append(event if type(event) is dict else msgspec.convert(event, dict))
            except msgspec.ValidationError:
                rejects.append(Reject(row, f"expected a dict{GOT}{quote.repr(event)}", "not_object"))
        if self._changes:
            records = [unwrapped_dict(record, self._changes) for record in records]
        return self._columns(self._layout.in_dicts(records), rejects, len(events))

    def cannot_tell(self, payloads: Sequence[bytes | None]) -> bool:
        """Whether these are all passed over without having any field that `where` tests."""
        if not self._reader.tests or len(self.decode(payloads).passed(len(payloads))) < len(payloads):
            return False
        found, _ = self._layout.in_payloads(unwrapped(payloads, self._changes))
        return all(
            value is UNSET for name in (*self._reader.tests, ADDRESSEE) for value in found.get(name, ())
        )

    def _columns(self, found: Found, rejects: list[Reject], given: int) -> Decoded:
        rows = np.arange(given)
        if rejects:
            rows = np.delete(rows, [reject.row for reject in rejects])
        chosen, unclear = self._reader.select(found, len(rows))
        rejects += [Reject(int(rows[record]), *problem) for record, problem in unclear.items()]
        if chosen is not None and len(chosen) < len(rows):
            rows, numbers = rows[chosen], chosen.tolist()
            found = {name: list(map(values.__getitem__, numbers)) for name, values in found.items()}
        batch, invalid = self._reader.read(found, len(rows))
        if invalid:
            rejects += [Reject(int(rows[record]), *problem) for record, problem in invalid.items()]
            batch, rows = without(batch, list(invalid)), np.delete(rows, list(invalid))
        return Decoded(batch, rows, sorted(rejects))
