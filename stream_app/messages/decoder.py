"""Input messages to a batch of columns, and a reason for each message that is not valid."""

import reprlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from stream_app.columns import AT, STREAM, TIME, Columns, Numbers, concat, take
from stream_app.messages.fields import MISSING, Problems, read_column, read_times
from stream_app.messages.layout import Layout
from stream_app.messages.records import Reject, parse
from stream_app.messages.times import time_rule
from stream_app.spec import FRAUDS, REPORTED_AT, TRANSACTIONS, Spec, Time

_SLICE = 1024  # records whose objects stay in the processor's cache while each column is read

_quote = reprlib.Repr()
_quote.maxstring = _quote.maxother = 40
_quote.maxlevel, _quote.maxlist, _quote.maxdict = 1, 3, 1


class Decoded(NamedTuple):
    batch: Columns  # the valid records
    rows: np.ndarray  # their positions in the input
    rejects: list[Reject]  # all the others, in order


class Decoder:
    """Reads the messages of one stream of a spec."""

    def __init__(self, spec: Spec, stream: str = TRANSACTIONS) -> None:
        self._spec, self._stream = spec, stream
        self._time = spec.time_of(stream)
        self._known: list[Time] = []  # where a fraud report may say when it became known
        if stream == FRAUDS:
            self._known = [*filter(None, [spec.events.label_time]), time_rule(spec, stream, REPORTED_AT)]
        self._fields = spec.schema(stream)
        self._time_fields = {
            n: time_rule(spec, stream, n) for n, f in self._fields.items() if f.kind == "time"
        }
        layout = Layout(spec)
        wanted = [(name,) for name in self._fields] + [time.fields for time in (self._time, *self._known)]
        self._finders = {names: layout.finder(names) for names in wanted}
        self._record = layout.record_type()
        self._json: msgspec.json.Decoder[Any] = msgspec.json.Decoder(self._record)

    def decode(self, payloads: Sequence[bytes | None]) -> Decoded:
        """Read the values of Kafka records; None is a tombstone."""
        if len(payloads) <= _SLICE:
            return self._columns(*parse(payloads, self._json))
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
        records: list[Any] = []
        rejects = []
        for row, event in enumerate(events):
            try:
                records.append(msgspec.convert(event, self._record))
            except msgspec.ValidationError:
                reason = f"expected a dict with text keys, got {_quote.repr(event)}"
                rejects.append(Reject(row, reason, "not_object"))
        return self._columns(records, rejects)

    def _columns(self, records: list[Any], rejects: list[Reject]) -> Decoded:
        found = {names: find(records) for names, find in self._finders.items()}
        invalid: dict[int, tuple[str, str]] = {}
        batch: Columns = {}
        times = self._times(found, self._time, False, invalid)
        for name, field in self._fields.items():
            if time := self._time_fields.get(name):
                batch[name] = (
                    times if time is self._time else self._times(found, time, field.optional, invalid)
                )
            else:
                problems: Problems = {}
                batch[name] = read_column(found[name,], field, problems)
                _describe(name, found[name,], problems, invalid)
        batch[TIME] = times
        batch[AT] = self._report_times(found, times, invalid) if self._known else times
        batch[STREAM] = np.full(len(records), float(self._spec.streams.index(self._stream)))

        rows = np.arange(len(records) + len(rejects))
        if rejects:
            rows = np.delete(rows, [reject.row for reject in rejects])
        if invalid:
            rejects += [Reject(int(rows[record]), *problem) for record, problem in invalid.items()]
            valid = np.delete(np.arange(len(records)), list(invalid))
            batch, rows = take(batch, valid), rows[valid]
        return Decoded(batch, rows, sorted(rejects))

    def _times(self, found: dict, time: Time, optional: bool, invalid: dict[int, tuple[str, str]]) -> Numbers:
        problems: Problems = {}
        times = read_times(found[time.fields], time, optional, problems)
        _describe(" and ".join(time.fields), found[time.fields], problems, invalid)
        return times

    def _report_times(self, found: dict, times: Numbers, invalid: dict[int, tuple[str, str]]) -> Numbers:
        known = np.full(len(times), np.nan)
        for time in self._known:
            known = np.where(np.isnan(known), self._times(found, time, True, invalid), known)
        effective = self._spec.report_time(times, known)
        name = " and ".join(self._known[0].fields)
        reason = f"{name}: expected the time at which the fraud became known, as the spec has no label_delay"
        for row in np.isnan(effective).nonzero()[0].tolist():
            invalid.setdefault(row, (reason, "missing_field"))
        return effective


def _describe(name: str, values: list[Any], problems: Problems, invalid: dict[int, tuple[str, str]]) -> None:
    """Keep a reason and a cause for each record's first problem."""
    for row, problem in problems.items():
        if problem == MISSING:
            invalid.setdefault(row, (f"{name}: {problem}", "missing_field"))
        else:
            invalid.setdefault(row, (f"{name}: {problem}, got {_quote.repr(values[row])}", "bad_value"))
