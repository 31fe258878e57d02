"""Every kind of event that a spec declares, each with its role."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import get_args

from msgspec.structs import replace

from stream_app.errors import SpecError
from stream_app.spec.expressions import Expression
from stream_app.spec.sections import (
    TEXT_KINDS,
    Duration,
    Events,
    Field,
    FollowUp,
    OtherEvents,
    Reference,
    RowChange,
    Selection,
    Time,
    as_tuple,
)

TRANSACTIONS, FRAUDS = "transactions", "frauds"
REPORTED_AT = "reported_at"
MAX_STREAMS = 100


class Role(Enum):
    """On equal times, events come in this order."""

    REFERENCE = auto()
    UNSCORED = auto()
    FOLLOW_UP = auto()
    SCORED = auto()


@dataclass
class EventStream:
    name: str
    role: Role
    key: str  # of its table in the spec
    selection: Selection
    time: Time | None  # of a follow-up: when it became known
    fields: dict[str, Field]  # that its records carry
    id: str | None = None
    delay: Duration | None = None  # of a follow-up without a time
    number: int = 0  # in the journal
    where: Expression | None = None
    tested: dict[str, Field] = field(default_factory=dict)  # what `where` reads

    @property
    def columns(self) -> Mapping[str, str]:
        return getattr(self.selection, "columns", {})

    @property
    def changes(self) -> frozenset[str] | None:
        """Those that are events, if records may come in Debezium's envelope."""
        if not self.selection.envelope:
            return None
        stands = self.role in (Role.REFERENCE, Role.FOLLOW_UP)  # a newer row replaces an older one
        usual = set(get_args(RowChange)) - {"delete"} if stands else {"insert"}
        return frozenset(self.selection.changes or usual)


def streams_of(
    events: Events,
    fields: dict[str, Field],
    reference: Mapping[str, Reference],
    others: Mapping[str, OtherEvents],
    follow_ups: Mapping[str, FollowUp],
) -> dict[str, EventStream]:
    """In the order of their numbers."""
    scored = EventStream(TRANSACTIONS, Role.SCORED, "events", events, events.time, fields, events.id)
    streams = [scored, _reports(events, fields, follow_ups.get(FRAUDS, FollowUp()))]
    for name, table in reference.items():
        carried = dict.fromkeys(as_tuple(table.by), Field("id")) | table.fields
        streams.append(EventStream(name, Role.REFERENCE, f"reference.{name}", table, table.time, carried))
    for name, other in sorted(others.items()):
        carried = ({other.id: Field("id")} if other.id else {}) | other.fields
        if other.id and (carried[other.id].kind not in TEXT_KINDS or carried[other.id].optional):
            raise SpecError(f'streams.{name}.id: declare {other.id!r} as "id"; every event needs one')
        streams.append(
            EventStream(name, Role.UNSCORED, f"streams.{name}", other, other.time, carried, other.id)
        )
    streams += [
        _follow_up(name, events, fields, follow_ups[name]) for name in sorted(follow_ups.keys() - {FRAUDS})
    ]
    if len(streams) > MAX_STREAMS:
        raise SpecError(f"a spec may declare at most {MAX_STREAMS} streams, follow-ups and reference tables")

    named: dict[str, EventStream] = {}
    for stream in streams:
        if stream.name in named or not re.fullmatch(r"[A-Za-z0-9_-]+", stream.name):
            raise SpecError(f"{stream.key}: choose another name, of letters, digits, _ and -")
        if stream.selection.changes and not stream.selection.envelope:
            raise SpecError(f'{stream.key}.changes: goes with envelope = "debezium"')
        stream.number, named[stream.name] = len(named), stream
        _compile_where(stream, fields, events)
    return named


def _reports(events: Events, fields: dict[str, Field], table: FollowUp) -> EventStream:
    key = f"followups.{FRAUDS}"
    if table.fields or table.delay:
        raise SpecError(f"{key}: a report has no fields but the label, and its delay is events.label_delay")
    usual = next(
        (time for time in (events.time, events.received) if time and time.fields == (REPORTED_AT,)), None
    )
    time = _in_zone(table.time or usual or Time(REPORTED_AT), events)
    return EventStream(FRAUDS, Role.FOLLOW_UP, key, table, time, fields, events.id, events.label_delay)


def _follow_up(name: str, events: Events, fields: dict[str, Field], table: FollowUp) -> EventStream:
    key = f"followups.{name}"
    if not events.id:
        raise SpecError(f"{key}: set events.id, by which a follow-up finds its transaction")
    if not (table.time or table.delay):
        raise SpecError(f"{key}: set `time` or `delay` to say when it becomes known")
    if not (table.time or table.fields):
        raise SpecError(f"{key}: `fields` is required")
    for shared in fields.keys() & {*table.fields, *(table.time.fields if table.time else ())}:
        raise SpecError(f"{key}: {shared!r} is known only later, so it cannot also be a transaction's field")
    time, carried = table.time and _in_zone(table.time, events), {events.id: fields[events.id]} | table.fields
    return EventStream(name, Role.FOLLOW_UP, key, table, time, carried, events.id, table.delay)


def _in_zone(time: Time, events: Events) -> Time:
    return replace(time, zone=time.zone or events.time.zone)


def _compile_where(stream: EventStream, fields: dict[str, Field], events: Events) -> None:
    """A name that is declared nowhere is a category."""
    if (text := stream.selection.where) is None:
        return
    try:
        for name in Expression.names_in(text):
            if name == events.label and stream.name != FRAUDS:
                raise SpecError(f"{name!r} is the label, which a live record does not hold")
            stream.tested[name] = Field(
                (stream.fields.get(name) or fields.get(name, Field("category"))).kind, True
            )
        kinds = {name: tested.kind for name, tested in stream.tested.items()}
        keys = {name for name, kind in kinds.items() if kind in ("id", "category")}
        stream.where = Expression(text, kinds, events.zone or "UTC", keys)
        if stream.where.kind != "bool" or not kinds:
            raise SpecError("expected a condition, such as \"kind = 'payment'\"")
    except SpecError as error:
        advice = "; declare any field in it that is not text" * ("text" in str(error))
        raise SpecError(f"{stream.key}.where: {error}{advice}") from None
