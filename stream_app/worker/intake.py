"""The serial step: give input records their one order, and record it in the journal."""

import logging
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from operator import attrgetter

import numpy as np

from stream_app.columns import AT, PARTITION, STREAM, Columns, concat, encode, length, take
from stream_app.engine import Sequencer
from stream_app.engine.store import SEQUENCER, records_under
from stream_app.messages import repeat_reason
from stream_app.packed import run_of
from stream_app.worker import journal
from stream_app.worker.commands import Commands
from stream_app.worker.context import Context
from stream_app.worker.inputs import RECORD, Cut, Inputs, Rejected
from stream_app.worker.layout import JOURNAL
from stream_app.worker.outcomes import MAX_KEY_BYTES, Outcomes
from stream_app.worker.overrides.store import TablePartition
from stream_app.worker.reader import Reader
from stream_app.worker.records import (
    POSITION_KEY,
    Deploy,
    Entry,
    Position,
    Serving,
    dump,
    load,
)

log = logging.getLogger(__name__)

REMIND_S = 30
KEY = "_key"


class Intake:
    """Built on a restored table, which holds the position and the ids seen."""

    def __init__(self, context: Context, table: TablePartition) -> None:
        self._context, self.table = context, table
        own = context.model.checksum
        stored = table.get([POSITION_KEY])[0]
        self.position = load(stored, Position) if stored else Position(Serving(own), known=[own])
        self._journalled = self.position.serving
        self._commands = Commands(context.layout, context.library, self.position)
        self._sequencer = Sequencer(context.model.spec)
        self._sequencer.restore(dict(records_under(table, SEQUENCER)))
        self._remind_at, self._warned_of_no_history = 0.0, False

    async def cuts(self) -> AsyncGenerator[Cut, None]:
        context, position = self._context, self.position
        if context.model.checksum not in position.known:
            # A restart with a new --model deploys it; one with a model that `deploy` replaced does not.
            await self._commands.change_model(Deploy("", context.model.checksum))
        spec = (await context.scorer(position.serving)).model.spec
        async with (
            Reader(context.layout.cluster, context.skip_expired) as reader,
            aclosing(Inputs(context.layout, reader, position.offsets, spec)) as inputs,
        ):
            while True:
                spec = (await context.scorer(position.serving)).model.spec
                cut = await inputs.next(spec, commands_only=position.backfilling)
                context.observer.lag("intake", inputs.lag)
                self._advise(cut)
                yield cut

    async def admit(self, cut: Cut, outcomes: Outcomes) -> tuple[Entry | None, Columns]:
        """Put the cut's journal entry, its rejects and the next position in the transaction."""
        position, outbox = self.position, outcomes.outbox
        keys: list[bytes | None] = []
        if cut.commands:
            added = [await self._commands.obey(command.value) for command in cut.commands]
            history = concat([events for events in added if length(events)])
            events = self._sequencer.admit(history)[0] if history else {}
        else:
            events, keys = self._admit_live(cut, outcomes)

        entry = None
        if length(events) or position.serving != self._journalled:
            turn = position.turns if keys else None
            entry = Entry(position.entries, turn, position.serving, position.offsets, encode(events), keys)
            journal.append(outbox, self._context.layout.partition(JOURNAL), entry)
            position.entries += 1
            position.turns += bool(keys)
            self._journalled = position.serving
        if entry or cut.offsets != position.offsets:
            position.offsets = cut.offsets
            changes = [*self._sequencer.changes(), (POSITION_KEY, dump(position))]
            outbox.add(self.table.changelog, *run_of(changes))
        return entry, events

    def _admit_live(self, cut: Cut, outcomes: Outcomes) -> tuple[Columns, list[bytes | None]]:
        """The events that count, and the Kafka keys of the transactions among them."""
        outcomes.reject(cut.rejected)
        if not length(events := cut.events):
            return {}, []
        events[KEY] = np.fromiter(map(attrgetter("key"), events[RECORD]), object, length(events))
        if (until := self.position.backfilled_until) is not None and (early := events[AT] < until).any():
            reason = "expected a time at or after the backfill's --until; history holds what came before"
            self._reject(take(events, early), reason, "backfilled", outcomes)
            events = take(events, ~early)
        if max(map(len, filter(None, events[KEY])), default=0) > MAX_KEY_BYTES:
            long = np.array([len(key or b"") > MAX_KEY_BYTES for key in events[KEY]])
            reason = f"expected a Kafka key of at most {MAX_KEY_BYTES} bytes"
            self._reject(take(events, long), reason, "too_large", outcomes)
            events = take(events, ~long)

        admitted, repeats = self._sequencer.admit(events)
        if len(repeats):
            reason = repeat_reason(self._context.model.spec)
            self._reject(take(events, repeats), reason, "duplicate", outcomes)
        del admitted[RECORD]
        return admitted, admitted.pop(KEY)[admitted[STREAM] == 0].tolist()

    def _reject(self, events: Columns, reason: str, cause: str, outcomes: Outcomes) -> None:
        streams = self._context.library.model(self.position.serving.model).spec.streams
        for stream, number, record in zip(events[STREAM], events[PARTITION], events[RECORD], strict=True):
            source = self._context.layout.partition(streams[int(stream)], int(number))
            outcomes.reject([Rejected(source, record, reason, cause)])

    def _advise(self, cut: Cut) -> None:
        if cut.commands:
            self._remind_at = time.monotonic() + REMIND_S
        elif not self.position.entries and not self._warned_of_no_history:
            self._warned_of_no_history = True
            log.warning("starting with no history, so every account looks new; `hitherto backfill` loads it")
        elif self.position.backfilling and time.monotonic() > self._remind_at:
            self._remind_at = time.monotonic() + REMIND_S
            log.warning("live input is waiting for an unfinished backfill: run that backfill again")
