"""Labels for live transactions, from the fraud reports in the journal."""

import numpy as np

from stream_app.columns import STREAM, TIME, Columns, Numbers, decode, length
from stream_app.engine.clock import CLOCK
from stream_app.spec import FRAUDS, Spec
from stream_app.worker import journal
from stream_app.worker.layout import JOURNAL, Layout
from stream_app.worker.reader import Reader


class Labels:
    """1 if reported; 0 if not, once the label delay has passed; otherwise not known."""

    def __init__(self) -> None:
        self._reported: set[str | None] = set()
        self._now = -np.inf

    async def read(self, layout: Layout, spec: Spec) -> None:
        partition = layout.partition(JOURNAL)
        async with Reader(layout.cluster) as reader:
            async for entry, _ in journal.entries(reader, partition, await reader.start(partition)):
                if spec.events.id and length(events := decode(entry.events)):
                    if (reports := events[STREAM] == spec.streams.index(FRAUDS)).any():
                        self._reported.update(events[spec.events.id][reports].to_list())
                    self._now = max(self._now, events[CLOCK].max())

    def of(self, spec: Spec, rows: Columns) -> Numbers:
        events = spec.events
        if not (events.id and self._reported):  # with no report at all, nobody is sending them
            return np.full(length(rows), np.nan)
        reported = [id in self._reported for id in rows[events.id].to_list()]
        matured = rows[TIME] + (events.label_delay.us if events.label_delay else np.inf) <= self._now
        return np.where(reported, 1.0, np.where(matured, 0.0, np.nan))
