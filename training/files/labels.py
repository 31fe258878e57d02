"""Labels from a file of fraud reports, in which a transaction's latest report stands."""

from collections.abc import Iterable, Iterator

import numpy as np

from stream_app.batch.columns import (
    AT,
    GENUINE,
    LABEL,
    LABEL_TIME,
    STREAM,
    TIME,
    TRANSACTION,
    UNTIMED,
    Columns,
    Numbers,
    Text,
    concat,
    length,
    only,
)
from stream_app.batch.vocabulary import Vocabulary
from stream_app.errors import InputError, SpecError
from stream_app.spec import Spec

_OUTLIERS, _ABSURD_US = 15, 365 * 86400e6  # this few times, so far beyond all others, do not end the data


class FileLabels:
    def __init__(self, spec: Spec, reports: list[Columns]) -> None:
        """The `reports` are in order."""
        if not spec.events.id:
            raise SpecError("events.id: a file of fraud reports needs it, to find their transactions")
        self._spec, self._id = spec, spec.events.id
        empty = {self._id: Text([]), AT: np.empty(0), GENUINE: np.empty(0)}
        rows = concat([empty, *(only(batch, empty) for batch in reports)])
        names, frauds = rows[self._id].to_list(), rows[GENUINE] != 1
        latest = dict(zip(names, range(len(names)), strict=True))
        standing, unreported = np.array(list(latest.values()), np.intp), [np.nan] * 2
        self._ids = Vocabulary(Text(list(latest)))
        self._labels = np.append(frauds[standing], unreported)
        self._times = np.append(np.where(rows[AT] == UNTIMED, np.nan, rows[AT])[standing], unreported)
        self._ever_reported = np.zeros(len(self._labels), bool)
        self._ever_reported[self._ids.codes(rows[self._id][frauds])] = True
        self._newest = np.empty(0)
        self._note(rows[AT])

    def watching(self, transactions: Iterable[Columns]) -> Iterator[Columns]:
        """To learn where the data ends. A fraud that the file reports is not reported again by its label."""
        events = self._spec.events
        for batch in transactions:
            self._note(batch[TIME])
            if LABEL in batch:
                batch[LABEL] = np.where(
                    self._ever_reported[self._ids.codes(batch[self._id])], np.nan, batch[LABEL]
                )
            elif events.label and not events.label_delay:
                raise InputError(
                    "set events.label_delay: how long after it a transaction with no report is genuine"
                )
            yield batch

    def labelled(self, batch: Columns) -> Columns:
        """By the standing report, or else by the row's own label, or else genuine if it is old enough."""
        if self._id not in batch:
            return batch
        codes, blank, delay = (
            self._ids.codes(batch[self._id]),
            np.full(length(batch), np.nan),
            self._spec.events.label_delay,
        )
        end = self._newest[self._newest <= self._newest[0] + _ABSURD_US][-1]
        labels = np.where(batch[TIME] <= end - (delay.us if delay else np.inf), 0.0, np.nan)
        for said in batch.get(LABEL, blank), self._labels[codes]:
            labels = np.where(np.isnan(said), labels, said)
        times = np.where(np.isnan(self._labels[codes]), batch.get(LABEL_TIME, blank), self._times[codes])
        return batch | {LABEL: np.where(batch[STREAM] == TRANSACTION, labels, np.nan), LABEL_TIME: times}

    def _note(self, times: Numbers) -> None:
        self._newest = np.sort(np.append(self._newest, times[times > UNTIMED]))[-_OUTLIERS - 1 :]
