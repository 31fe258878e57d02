"""The sections of a spec that say what an event is and which history it sees."""

import re
from dataclasses import dataclass
from fractions import Fraction
from typing import Annotated, Literal, Self, get_args
from zoneinfo import available_timezones

from msgspec import Meta, Struct

from stream_app.errors import nearest

Kind = Literal["id", "number", "category", "text", "bool", "time"]
Aggregation = Literal[
    "count", "sum", "mean", "std", "min", "max", "distinct", "last", "since_last", "since_first", "seen"
]
RowChange = Literal["insert", "update", "delete", "snapshot"]
TEXT_KINDS = ("id", "category", "text")
ZERO_WHEN_EMPTY = ("count", "sum", "distinct", "seen")  # the other aggregations are missing

_UNIT_US = {"us": 1, "ms": 10**3, "s": 10**6, "m": 60 * 10**6, "h": 3600 * 10**6}
_UNIT_US |= {"d": 24 * _UNIT_US["h"], "w": 168 * _UNIT_US["h"]}
_DURATION_PART = r"(\d+(?:\.\d+)?) ?(us|ms|s|m|h|d|w) ?"
_LONGEST_US = 36_500 * _UNIT_US["d"]


class Duration:
    """A length of time, written like `90s`, `1h30m` or `7d`. A bare unit is one of it."""

    def __init__(self, text: str) -> None:
        written = f"1{text}" if text in _UNIT_US else text
        if not re.fullmatch(f"(?:{_DURATION_PART})+", written):
            raise ValueError(f"{text!r} is not a duration; write a number and us, ms, s, m, h, d or w: '30d'")
        self.text = text
        self.us = int(sum(Fraction(n) * _UNIT_US[unit] for n, unit in re.findall(_DURATION_PART, written)))
        if self.us > _LONGEST_US:
            raise ValueError(f"{text!r} is longer than the limit of 100 years")

    def __repr__(self) -> str:
        return self.text

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Duration) and self.us == other.us

    def __hash__(self) -> int:
        return hash(self.us)


@dataclass(frozen=True)
class Field:
    kind: Kind
    optional: bool = False

    @classmethod
    def parse(cls, text: str) -> Self:
        name = text.removesuffix("?")
        for kind in get_args(Kind):
            if kind == name:
                return cls(kind, text.endswith("?"))
        raise ValueError(f"{name!r} is not a field type; {nearest(name, get_args(Kind))}")


def as_tuple(names: str | list[str] | None) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names or ())


def _check_zone(zone: str | None) -> None:
    if zone not in (None, "UTC") and zone not in (zones := available_timezones()):
        advice = nearest(str(zone), zones)
        hint = advice if advice.startswith("did") else "write a name such as 'Europe/Paris'"
        raise ValueError(f"zone {zone!r} is not a time zone; {hint}")


class Time(Struct, forbid_unknown_fields=True):
    """Where a time is found and how it is written. Several fields are joined by spaces."""

    field: str | Annotated[list[str], Meta(min_length=1)]
    unit: Duration | None = None
    format: str | None = None
    zone: str | None = None

    def __post_init__(self) -> None:
        _check_zone(self.zone)
        if self.unit and (self.format or len(self.fields) > 1 or not self.unit.us):
            raise ValueError("unit must be above zero, and goes with one numeric field and no format")

    @property
    def fields(self) -> tuple[str, ...]:
        return as_tuple(self.field)


class Selection(Struct, kw_only=True, forbid_unknown_fields=True):
    """Which records of a file or topic are a stream's events."""

    where: str | None = None
    envelope: Literal["debezium"] | None = None
    changes: Annotated[list[RowChange], Meta(min_length=1)] | None = None


class OwnSource(Selection, kw_only=True):
    columns: dict[str, str] = {}  # in place of those of [input.columns]


class Events(Selection):
    time: Time
    id: str | None = None
    received: Time | None = None
    label: str | None = None
    label_delay: Duration | None = None
    label_time: Time | None = None
    lateness: Duration = Duration("1d")
    max_delay: Duration = Duration("30d")
    repeat_horizon: Annotated[int, Meta(ge=1, le=500_000_000)] = 5_000_000
    keep: Duration = Duration("120d")
    wait: Duration = Duration("5m")
    zone: str | None = None  # for hour(), weekday() and the like; by default the zone of `time`

    def __post_init__(self) -> None:
        _check_zone(self.zone)
        self.zone = self.zone or self.time.zone or "UTC"
        if self.lateness.us > self.max_delay.us:
            self.max_delay = self.lateness


class Feature(Struct, forbid_unknown_fields=True):
    """One `[history.NAME]` table."""

    by: str | Annotated[list[str], Meta(min_length=1)]
    agg: Aggregation
    of: str | None = None
    window: Duration | None = None
    lag: Duration = Duration("0s")
    ties: Literal["include", "exclude"] = "include"
    where: str | None = None
    default: bool | float | str | None = None
    match: str | list[str] | None = None
    stream: str = "transactions"

    def __post_init__(self) -> None:
        if self.of is None and self.agg not in ("count", "since_last", "since_first"):
            raise ValueError(f'agg = "{self.agg}" needs `of`, the field to aggregate')
        if len(self.lookup) != len(self.key):
            raise ValueError("match must name as many fields as by")

    @property
    def key(self) -> tuple[str, ...]:
        return as_tuple(self.by)

    @property
    def lookup(self) -> tuple[str, ...]:
        return self.key if self.match is None else as_tuple(self.match)


class OtherEvents(OwnSource):
    """One `[streams.NAME]` table: events that feed history, and are never scored."""

    time: Time
    fields: Annotated[dict[str, Field], Meta(min_length=1)]
    id: str | None = None


class FollowUp(OwnSource):
    """One `[followups.NAME]` table: a later fact about one transaction."""

    time: Time | None = None
    delay: Duration | None = None
    fields: dict[str, Field] = {}


class Reference(OwnSource):
    """One `[reference.NAME]` table: timed changes, each of whose fields becomes a feature."""

    by: str | Annotated[list[str], Meta(min_length=1)]
    fields: Annotated[dict[str, Field], Meta(min_length=1)]
    time: Time | None = None
    match: str | list[str] | None = None

    def __post_init__(self) -> None:
        if self.time is None:
            raise ValueError(
                "`time` is required: without the time at which each row became valid, past transactions "
                "would be joined to today's values, which leaks the future into training"
            )
        if self.match is not None and len(as_tuple(self.match)) != len(as_tuple(self.by)):
            raise ValueError("match must name as many fields as by")
