"""Input messages to a batch of columns, and a reason for each message that is not valid."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from stream_app.batch.columns import AT, LABEL, LABEL_TIME, STREAM, TIME, Columns, Numbers, concat, take
from stream_app.messages.finder import FieldFinder, Found
from stream_app.messages.records import Reject
from stream_app.spec import FRAUDS, REPORTED_AT, TRANSACTIONS, Spec
from stream_app.values.events import GOT, EventReader, Invalid, quote
from stream_app.values.times import time_rule

_SLICE = 1024  # records whose objects stay in the processor's cache while each column is read
_REPORTED = "_reported"


class Decoded(NamedTuple):
    batch: Columns  # the valid records
    rows: np.ndarray  # their positions in the input
    rejects: list[Reject]  # all the others, in order


def message_reader(spec: Spec, stream: str) -> EventReader:
    """A fraud report may also say when it became known, and repeat the label."""
    if stream != FRAUDS:
        return EventReader(spec, stream)
    known = {LABEL_TIME: spec.events.label_time, _REPORTED: time_rule(spec, stream, REPORTED_AT)}
    return EventReader(spec, stream, {name: (time, True) for name, time in known.items() if time}, label=True)


class Decoder:
    """Reads the messages of one stream of a spec."""

    def __init__(self, spec: Spec, stream: str = TRANSACTIONS, timed: bool = True) -> None:
        """Unless `timed`, a fraud report is valid although nothing says when it became known."""
        self._spec, self._stream, self._timed = spec, stream, timed
        self._reader = message_reader(spec, stream)
        self._layout = FieldFinder(self._reader.names)

    def decode(self, payloads: Sequence[bytes | None]) -> Decoded:
        """Read the values of Kafka records; None is a tombstone."""
        if len(payloads) <= _SLICE:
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
        return self._columns(self._layout.in_dicts(records), rejects, len(events))

    def _columns(self, found: Found, rejects: list[Reject], given: int) -> Decoded:
        size = given - len(rejects)
        batch, invalid = self._reader.read(found, size)
        batch[AT] = self._report_times(batch, invalid) if self._stream == FRAUDS else batch[TIME]
        batch[STREAM] = np.full(size, float(self._spec.streams.index(self._stream)))
        if LABEL in batch:
            self._refuse_other_labels(batch.pop(LABEL), found, invalid)

        rows = np.arange(given)
        if rejects:
            rows = np.delete(rows, [reject.row for reject in rejects])
        if invalid:
            rejects += [Reject(int(rows[record]), *problem) for record, problem in invalid.items()]
            valid = np.delete(np.arange(size), list(invalid))
            batch, rows = take(batch, valid), rows[valid]
        return Decoded(batch, rows, sorted(rejects))

    def _report_times(self, batch: Columns, invalid: Invalid) -> Numbers:
        reported: Numbers = batch.pop(_REPORTED)
        known: Numbers = batch.pop(LABEL_TIME, reported)
        effective = self._spec.report_time(batch[TIME], np.where(np.isnan(known), reported, known))
        name = self._reader.rules.get(LABEL_TIME, self._reader.rules[_REPORTED]).name
        reason = f"{name}: expected the time at which the fraud became known, as the spec has no label_delay"
        for row in np.isnan(effective).nonzero()[0].tolist() if self._timed else ():
            invalid.setdefault(row, (reason, "missing_field"))
        return effective

    def _refuse_other_labels(self, labels: Numbers, found: Found, invalid: Invalid) -> None:
        """A report need not have the label. One that has it must say fraud."""
        rule = self._reader.rules[LABEL]
        problem = "expected a fraud in a fraud report (this one is not counted, and withdraws no earlier one)"
        for row, value in enumerate(found.get(rule.name, ())):
            if labels[row] != 1 and row not in invalid and rule.missing.present(value) is not None:
                invalid[row] = f"{rule.name}: {problem}{GOT}{quote.repr(value)}", "bad_value"
