"""The serial step: give input records their one order, and record it in the journal."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from operator import attrgetter

import numpy as np

from stream_app.batch.columns import (
    AT,
    OFFSET,
    PARTITION,
    SENT,
    STREAM,
    TRANSACTION,
    UNTIMED,
    Columns,
    concat,
    encode,
    length,
    take,
)
from stream_app.batch.packed import run_of
from stream_app.engine import CAUSE, ROW, Sequencer
from stream_app.errors import Halted
from stream_app.kafka.reader import WAIT_S, Reader, Record
from stream_app.messages import encode_events, refusal_reason
from stream_app.protocol import journal
from stream_app.protocol.envelopes import MAX_KEY_BYTES, Envelopes
from stream_app.protocol.integrity import input_faults
from stream_app.protocol.layout import COMMANDS, JOURNAL, SCORES
from stream_app.protocol.records import (
    MANIFEST_KEY,
    POSITION_KEY,
    AppManifest,
    Deploy,
    Entry,
    Position,
    Serving,
    dump,
    load,
)
from stream_app.spec import Spec
from stream_app.worker.arrivals import Arrivals, Rejected
from stream_app.worker.commands import Commands
from stream_app.worker.context import Context
from stream_app.worker.inputs import InputBatch, Inputs
from stream_app.worker.overrides.store import TablePartition
from stream_app.worker.publisher import Publisher

log = logging.getLogger(__name__)

REMIND_S = 30


class Intake:
    """Built on a restored table, which holds the position and the ids seen."""

    def __init__(self, context: Context, table: TablePartition) -> None:
        self._context, self.table = context, table
        own = context.model.checksum
        stored, copy = table.get([POSITION_KEY, MANIFEST_KEY])
        manifest = context.layout.manifest
        if copy and load(copy, AppManifest).identity != manifest.identity:
            raise Halted(f"{table.changelog.topic} holds the state of another app: check --app and --topic")
        self._unsaved = [] if copy else [(MANIFEST_KEY, dump(manifest))]  # from which a lost one is restored
        self.position = load(stored, Position) if stored else Position(Serving(own), known=[own])
        self._journalled, self._saved_inputs = self.position.serving, self.position.inputs
        self._commands = Commands(context.layout, context.catalog, self.position, context.model.spec.streams)
        self._sequencer = Sequencer(context.model.spec, table)
        self._remind_at, self._warned_of_no_history = 0.0, False

    async def batches(self) -> AsyncGenerator[InputBatch]:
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
                    batch = await inputs.next(spec, commands_only=position.backfilling)
                    self._advise(batch)
                    yield batch
                    context.offsets = position.offsets
        context.intake_paused = True
        while True:
            yield InputBatch(position.offsets)
            await asyncio.sleep(WAIT_S)

    async def _check_inputs(self, reader: Reader) -> None:
        for fault in await input_faults(self._context.layout, reader, self.position, deep=True):
            if fault.kind != "expired" or not self._context.skip_expired:
                raise Halted(fault.words)

    async def admit(self, batch: InputBatch, publisher: Publisher) -> tuple[Entry | None, Columns]:
        """Put the batch's journal entry, its rejects and the next position in the transaction."""
        position, outbox, layout = self.position, publisher.outbox, self._context.layout
        keys, headers = Envelopes([], [])
        if batch.commands:
            added = [await self._commands.obey(command.value) for command in batch.commands]
            history = concat([events for events in added if length(events)])
            events, refused = self._sequencer.admit(history, time.time()) if history else ({}, {})
            self._reject(refused, None, publisher)
        else:
            events, (keys, headers) = self._admit_live(batch, publisher)

        events.pop(ROW, None)
        # A follow-up cannot be given up while its transaction may be among those that have yet to be read.
        expired = None if batch.behind else self._sequencer.expire(time.time())
        self._reject(expired or {}, None, publisher)
        for stream, partitions in batch.passed.items():
            publisher.passed[stream] = count = sum(map(len, partitions.values()))
            position.passed[stream] = position.passed.get(stream, 0) + count

        entry = None
        if length(events) or batch.passed or position.serving != self._journalled:
            turn = position.turns if keys else None
            place = position.entries, turn, position.serving, position.offsets
            entry = Entry(*place, encode(events), keys, headers, layout.room_in(SCORES), batch.passed)
            journal.append(outbox, layout.partition(JOURNAL), entry)
            position.entries += 1
            position.turns += bool(keys)
            self._journalled = position.serving
        stood = position.offsets, self._saved_inputs, position.obstacle
        if entry or expired or (batch.offsets, position.inputs, batch.obstacle) != stood:
            position.waiting, position.obstacle = self._sequencer.waiting, batch.obstacle
            position.offsets, self._saved_inputs = batch.offsets, position.inputs
            for source, record in batch.last.items():
                marks = position.marks.setdefault(source.topic, {})
                marks[source.partition] = record.offset, record.timestamp
            changes = [*self._sequencer.changes(), *self._unsaved, (POSITION_KEY, dump(position))]
            outbox.add(self.table.changelog, *run_of(changes))
            self._unsaved = []
        return entry, events

    def _admit_live(self, batch: InputBatch, publisher: Publisher) -> tuple[Columns, Envelopes]:
        """The events that count, and the envelopes of the transactions among them."""
        publisher.reject(batch.rejected)
        if not len((arrivals := batch.arrivals).records):
            return {}, Envelopes([], [])

        def without(rows: np.ndarray, reason: str, cause: str) -> Arrivals:
            events, records, partitions = arrivals.take(rows)
            for stream, number, record in zip(events[STREAM], partitions, records, strict=True):
                publisher.reject(
                    [Rejected(self._spec.streams[int(stream)], int(number), record, reason, cause)]
                )
            return arrivals.take(~rows)

        until, times = self.position.backfilled_until, arrivals.events[AT]
        if until is not None and (early := (times < until) & (times > UNTIMED)).any():
            reason = "expected a time at or after the backfill's --until; history holds what came before"
            arrivals = without(early, reason, "backfilled")
        if max(map(len, filter(None, map(attrgetter("key"), arrivals.records))), default=0) > MAX_KEY_BYTES:
            long = np.array([len(record.key or b"") > MAX_KEY_BYTES for record in arrivals.records])
            arrivals = without(long, f"expected a Kafka key of at most {MAX_KEY_BYTES} bytes", "too_large")

        records = arrivals.records.tolist()
        sources = {
            PARTITION: arrivals.partitions,
            OFFSET: np.array([record.offset for record in records], float),
            SENT: np.array([record.timestamp for record in records], float) * 1000,
        }
        admitted, refused = self._sequencer.admit(arrivals.events | sources, time.time())
        self._reject(refused, arrivals.records, publisher)
        scored = admitted[ROW][admitted[STREAM] == TRANSACTION].astype(np.intp)
        return admitted, Envelopes.of(arrivals.records[scored].tolist())

    def _reject(self, refused: Columns, records: np.ndarray | None, publisher: Publisher) -> None:
        """A follow-up that has waited is written out from its fields. One from a backfill has no reject."""
        spec, causes, backfilled = self._spec, refused[CAUSE].to_list() if refused else [], 0
        for row, cause in enumerate(causes):
            stream = spec.streams[int(refused[STREAM][row])]
            if OFFSET not in refused or np.isnan(offset := refused[OFFSET][row]):
                backfilled += cause == "unknown_id"
                continue
            if records is None or np.isnan(refused[ROW][row]):
                event = take(refused, slice(row, row + 1))
                key = event[str(spec.events.id)].to_list()[0].encode()
                record = Record(int(offset), 0, key, encode_events(spec, stream, event)[0], [])
            else:
                record = records[int(refused[ROW][row])]
            reason = refusal_reason(spec, stream, cause)
            publisher.reject([Rejected(stream, int(refused[PARTITION][row]), record, reason, cause)])
        if backfilled:
            log.warning(
                "left out backfilled follow-ups whose transaction is unknown", extra={"count": backfilled}
            )

    @property
    def _spec(self) -> Spec:
        return self._context.catalog.model(self.position.serving.model).spec

    def _advise(self, batch: InputBatch) -> None:
        if batch.obstacle and (
            batch.obstacle != self.position.obstacle or time.monotonic() > self._remind_at
        ):
            self._remind_at = time.monotonic() + REMIND_S
            log.warning("input is waiting for the schema registry", extra={"reason": batch.obstacle})
        elif batch.commands:
            self._remind_at = time.monotonic() + REMIND_S
        elif not self.position.entries and not self._warned_of_no_history:
            self._warned_of_no_history = True
            log.warning("starting with no history, so every account looks new; `hitherto backfill` loads it")
        elif self.position.backfilling and time.monotonic() > self._remind_at:
            self._remind_at = time.monotonic() + REMIND_S
            log.warning("live input is waiting for an unfinished backfill: run that backfill again")
