"""The serial step: give input records their one order, and record it in the journal."""

import asyncio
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
from stream_app.worker.envelopes import MAX_KEY_BYTES, Envelopes
from stream_app.worker.errors import Halted
from stream_app.worker.faults import input_faults
from stream_app.worker.inputs import RECORD, Cut, Inputs, Rejected
from stream_app.worker.layout import COMMANDS, JOURNAL, SCORES
from stream_app.worker.outcomes import Outcomes
from stream_app.worker.overrides.store import TablePartition
from stream_app.worker.reader import WAIT_S, Reader
from stream_app.worker.records import (
    MANIFEST_KEY,
    POSITION_KEY,
    Deploy,
    Entry,
    Manifest,
    Position,
    Serving,
    dump,
    load,
)

log = logging.getLogger(__name__)

REMIND_S = 30


class Intake:
    """Built on a restored table, which holds the position and the ids seen."""

    def __init__(self, context: Context, table: TablePartition) -> None:
        self._context, self.table = context, table
        own = context.model.checksum
        stored, copy = table.get([POSITION_KEY, MANIFEST_KEY])
        manifest = context.layout.manifest
        if copy and load(copy, Manifest).identity != manifest.identity:
            raise Halted(f"{table.changelog.topic} holds the state of another app: check --app and --topic")
        self._unsaved = [] if copy else [(MANIFEST_KEY, dump(manifest))]  # from which a lost one is restored
        self.position = load(stored, Position) if stored else Position(Serving(own), known=[own])
        self._journalled, self._saved_inputs = self.position.serving, self.position.inputs
        self._commands = Commands(context.layout, context.library, self.position)
        self._sequencer = Sequencer(context.model.spec)
        self._sequencer.restore(dict(records_under(table, SEQUENCER)))
        self._remind_at, self._warned_of_no_history = 0.0, False

    async def cuts(self) -> AsyncGenerator[Cut, None]:
        """Until the worker stops. From then on they are empty, while the later stages finish."""
        context, position = self._context, self.position
        if context.model.checksum not in position.known:
            # A restart with a new --model deploys it; one with a model that `deploy` replaced does not.
            await self._commands.change_model(Deploy("", context.model.checksum))
        spec = (await context.scorer(position.serving)).model.spec
        async with Reader(context.layout.cluster, context.skip_expired) as reader:
            await self._check_inputs(reader)
            topics = {role: context.layout.topics[role] for role in (*spec.streams, COMMANDS)}
            ids = (await reader.identities(topics.values(), wait=True)).topics
            position.inputs = {role: (name, ids[name]) for role, name in topics.items()}
            inputs = Inputs(context.layout, reader, position.offsets, spec, position.inputs)
            async with aclosing(inputs):
                while not context.stopping:
                    spec = (await context.scorer(position.serving)).model.spec
                    cut = await inputs.next(spec, commands_only=position.backfilling)
                    self._advise(cut)
                    yield cut
                    context.offsets = position.offsets
        context.intake_paused = True
        while True:
            yield Cut(position.offsets)
            await asyncio.sleep(WAIT_S)

    async def _check_inputs(self, reader: Reader) -> None:
        for fault in await input_faults(self._context.layout, reader, self.position, deep=True):
            if fault.kind != "expired" or not self._context.skip_expired:
                raise Halted(fault.words)

    async def admit(self, cut: Cut, outcomes: Outcomes) -> tuple[Entry | None, Columns]:
        """Put the cut's journal entry, its rejects and the next position in the transaction."""
        position, outbox, layout = self.position, outcomes.outbox, self._context.layout
        keys, headers = Envelopes([], [])
        if cut.commands:
            added = [await self._commands.obey(command.value) for command in cut.commands]
            history = concat([events for events in added if length(events)])
            events = self._sequencer.admit(history)[0] if history else {}
        else:
            events, (keys, headers) = self._admit_live(cut, outcomes)

        entry = None
        if length(events) or position.serving != self._journalled:
            turn = position.turns if keys else None
            place = position.entries, turn, position.serving, position.offsets
            entry = Entry(*place, encode(events), keys, headers, layout.room_in(SCORES))
            journal.append(outbox, layout.partition(JOURNAL), entry)
            position.entries += 1
            position.turns += bool(keys)
            self._journalled = position.serving
        if entry or cut.offsets != position.offsets or position.inputs != self._saved_inputs:
            position.offsets, self._saved_inputs = cut.offsets, position.inputs
            for source, record in cut.last.items():
                position.marks.setdefault(source.topic, {})[source.partition] = (
                    record.offset,
                    record.timestamp,
                )
            changes = [*self._sequencer.changes(), *self._unsaved, (POSITION_KEY, dump(position))]
            outbox.add(self.table.changelog, *run_of(changes))
            self._unsaved = []
        return entry, events

    def _admit_live(self, cut: Cut, outcomes: Outcomes) -> tuple[Columns, Envelopes]:
        """The events that count, and the envelopes of the transactions among them."""
        outcomes.reject(cut.rejected)
        if not length(events := cut.events):
            return {}, Envelopes([], [])
        if (until := self.position.backfilled_until) is not None and (early := events[AT] < until).any():
            reason = "expected a time at or after the backfill's --until; history holds what came before"
            self._reject(take(events, early), reason, "backfilled", outcomes)
            events = take(events, ~early)
        if max(map(len, filter(None, map(attrgetter("key"), events[RECORD]))), default=0) > MAX_KEY_BYTES:
            long = np.array([len(record.key or b"") > MAX_KEY_BYTES for record in events[RECORD]])
            reason = f"expected a Kafka key of at most {MAX_KEY_BYTES} bytes"
            self._reject(take(events, long), reason, "too_large", outcomes)
            events = take(events, ~long)

        admitted, repeats = self._sequencer.admit(events)
        if len(repeats):
            reason = repeat_reason(self._context.model.spec)
            self._reject(take(events, repeats), reason, "duplicate", outcomes)
        return admitted, Envelopes.of(admitted.pop(RECORD)[admitted[STREAM] == 0].tolist())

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
