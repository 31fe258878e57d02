"""What `deploy` and `backfill` do to intake's position. Each takes effect at one journal entry."""

import asyncio
import logging

import numpy as np

from stream_app.batch.columns import (
    AT,
    STREAM,
    TIME,
    UNTIMED,
    Columns,
    length,
    missing,
    take,
)
from stream_app.errors import InputError
from stream_app.protocol.journal import backfilled_columns, checked_events
from stream_app.protocol.layout import (
    ROLES,
    Layout,
    digest_of,
    require_open_to_backfill,
    require_same_history,
)
from stream_app.protocol.records import (
    Backfill,
    Command,
    Deploy,
    Loaded,
    Position,
    RollBack,
    Serving,
    SetShadow,
    Verdict,
    load,
)
from stream_app.scoring.catalog import ModelCatalog
from stream_app.spec import FRAUDS, Spec, require_servable

log = logging.getLogger(__name__)

REMEMBERED_MODELS = 20
REMEMBERED_VERDICTS = 8


class Commands:
    def __init__(
        self, layout: Layout, catalog: ModelCatalog, position: Position, streams: tuple[str, ...]
    ) -> None:
        self._streams = streams
        self._layout, self._catalog, self._position = layout, catalog, position
        self._digest = digest_of(layout.manifest.definitions)

    async def obey(self, message: bytes | None) -> Columns:
        """Apply one command, and record the answer. Returns the events that it adds to history, if any."""
        try:
            command: Command = load(message, Command)
        except InputError as error:
            log.warning("ignored a command", extra={"reason": str(error)})
            return {}
        if command.request in self._position.verdicts:
            return {}
        try:
            if isinstance(command, Backfill):
                events = self._backfill(command)
                if command.last:
                    self._answer(command, None)
                return events
            await self.change_model(command)
        except Exception as error:  # a model that fails in any way must not take down the one that serves
            reason = str(error) if isinstance(error, InputError) else f"it raised {type(error).__name__}"
            log.warning("refused a command", extra={"reason": reason})
            self._answer(command, reason)
        else:
            self._answer(command, None)
        return {}

    async def change_model(self, command: Deploy | SetShadow | RollBack) -> None:
        position = self._position
        now, replaced = position.serving, position.replaced
        if isinstance(command, SetShadow):
            wanted = Serving(now.model, command.model)
        else:
            if isinstance(command, Deploy):
                model, replaced = command.model, replaced + [now.model] * (command.model != now.model)
            elif replaced:
                *replaced, model = replaced
            else:
                raise InputError("there is no earlier model to roll back to")
            wanted = Serving(model, None if now.shadow == model else now.shadow)

        spec = (await asyncio.to_thread(self._catalog.model, wanted.model)).spec
        require_same_history(self._layout.manifest, spec, self._layout.topics.app)
        if spec.streams != (streams := self._streams):
            raise InputError(f"list the reference tables as the app numbers them: {', '.join(streams[2:])}")
        self._layout.topics.check(spec, ROLES)
        scorer = await asyncio.to_thread(self._catalog.scorer, wanted.model, wanted.shadow)
        for served in filter(None, [scorer.model, scorer.shadow]):
            require_servable(served.spec)
        position.serving, position.replaced = wanted, replaced[-REMEMBERED_MODELS:]
        if wanted.model not in position.known:
            position.known = [*position.known[:1], *position.known[1:][1 - REMEMBERED_MODELS :], wanted.model]
        shadow = wanted.shadow and wanted.shadow[:12]
        log.info(
            "changing model", extra={"entry": position.entries, "model": wanted.model[:12], "shadow": shadow}
        )

    def _backfill(self, chunk: Backfill) -> Columns:
        position = self._position
        if chunk.definitions != self._digest:
            raise InputError("the backfill's spec defines other history than the app's")
        require_open_to_backfill(position, chunk.job)
        loaded = position.backfills.get(chunk.job, Loaded())
        if loaded.done:
            return {}
        if not 0 <= chunk.first_row <= loaded.rows:
            raise InputError("part of the backfill expired before a worker read it; run it again")
        spec = self._catalog.model(position.serving.model).spec
        try:
            events = checked_events(chunk.events, spec)
            _require_whole(events, spec)
        except ValueError as error:
            raise InputError(f"a part of the backfill is unusable: {error}. Run it again") from None
        events = take(events, slice(loaded.rows - chunk.first_row, None))
        position.backfills[chunk.job] = Loaded(loaded.rows + length(events), chunk.last)
        if position.backfilled_until is not None and length(events):
            events = take(events, (events[AT] >= position.backfilled_until) | (events[AT] == UNTIMED))
        if chunk.last and chunk.until is not None:
            position.backfilled_until = max(chunk.until, position.backfilled_until or chunk.until)
        return events

    def _answer(self, command: Command, refusal: str | None) -> None:
        position = self._position
        earlier = list(position.verdicts.items())[1 - REMEMBERED_VERDICTS :]
        position.verdicts = dict(earlier) | {command.request: Verdict(position.entries, refusal)}


def _require_whole(events: Columns, spec: Spec) -> None:
    if extra := events.keys() - backfilled_columns(spec):
        raise ValueError(f"it has a column that history does not read, {min(extra)[:80]!r}")
    if length(events) and TIME not in events:
        raise ValueError(f"it lacks the column {TIME}")
    for number in np.unique(events.get(STREAM, [])).tolist():
        stream, rows = spec.stream[spec.streams[int(number)]], events[STREAM] == number
        if not spec.can_withdraw(stream.name) and not np.isfinite(events[TIME][rows]).all():
            raise ValueError(f"it lacks the column {TIME}")
        for name, field in stream.fields.items():
            needing = rows & ~np.isnan(events[TIME]) if stream.name == FRAUDS and name != stream.id else rows
            needed = name in spec.history_fields and not field.optional and needing.any()
            if needed and (name not in events or missing(events[name])[needing].any()):
                raise ValueError(f"it lacks the column {name}")
