"""Which column is the time, the label, the amount or a key, and which ones to leave out."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from msgspec.structs import replace

from stream_app.columns import Numbers, Text
from stream_app.errors import InputError, nearest
from stream_app.spec import Duration, Time, load_spec
from stream_app.spec.input import Input, simplified
from training.audit.alone import Rule, restating
from training.draft.survey import MAX_CATEGORIES, MOSTLY, Sampled, Survey
from training.files.dates import SERIAL_DAYS, TimeColumn, formats_that_fit
from training.files.labels import INVALID, read_labels

_EVENT_WORDS = {"transaction", "trans", "txn", "tx", "event", "order", "payment", "purchase"}
_TIME_WORDS = {"time", "timestamp", "ts", "date", "datetime", "dt", "epoch", "step", "at"}
_LABEL_WORDS = {"fraud", "fraudulent", "isfraud", "label", "class", "target", "cbk", "chargeback"}
_VERDICT_WORDS = {"flagged", "predicted", "prediction", "score", "suspected"}
_AMOUNT_WORDS = [{"amount", "amt"}, {"total", "value", "price", "sum"}]
_PAYER_WORDS = {"customer", "user", "member", "client", "account", "card", "cc", "sender", "payer", "orig"}
_CALENDAR = ["year", "month", "day", "hour", "minute", "second"]
_EARLIEST_EPOCH = 5e8  # 1985; a smaller number more likely counts from some other start
_MAX_KEYS = 5


@dataclass
class Options:
    """What the user has said. Names are those of the file's columns."""

    time: Sequence[str] = ()
    time_format: str | None = None
    time_unit: str | None = None
    zone: str | None = None
    label: str | None = None
    unlabelled: bool = False
    label_delay: str | None = None
    label_time: str | None = None
    id: str | None = None
    amount: str | None = None
    keys: Sequence[str] = ()
    input: Input = field(default_factory=Input)


@dataclass
class Roles:
    time: Time
    times: Numbers
    input: Input
    label: str | None = None
    label_delay: str | None = None
    label_time: Time | None = None
    id: str | None = None
    amount: str | None = None
    keys: list[str] = field(default_factory=list)  # the payer first
    fields: dict[str, str] = field(default_factory=dict)  # column to field type
    left_out: dict[str, str] = field(default_factory=dict)  # column to reason


def assign_roles(survey: Survey, options: Options) -> Roles:
    columns = dict(survey.columns)
    label_time = _take(columns, options.label_time, "--label-time") if options.label_time else None
    time, times = _time(columns, options)
    roles = Roles(time, times, options.input, label_delay=options.label_delay)
    if label_time:
        roles.label_time = Time(
            label_time.name,
            format=_one_format(label_time.name, label_time.formats, time.format),
            zone=time.zone,
        )
    labels = None if options.unlabelled else _label(columns, options, roles)

    chosen = {"--id": [options.id], "--key": options.keys, "--amount": [options.amount]}
    named = {
        option: [_find(columns, name, option) for name in names if name] for option, names in chosen.items()
    }
    for column in (*named["--id"], *named["--key"]):
        column.kind = column.kind if column.kind == "unusable" else "id"
    for option, kind in (("--id", "id"), ("--key", "id"), ("--amount", "number")):
        for column in named[option]:
            if column.kind != kind:
                raise InputError(f"{option} {column.name}: {column.why or 'does not hold numbers'}")
    asked_for = {column.name for group in named.values() for column in group}
    for column in columns.values():
        if column.name not in asked_for and (why := _why_not(column, times, labels)):
            roles.left_out[column.name] = why
        else:
            optional = column.texts.filter(np.isfinite(times)).null_count() or not survey.whole
            roles.fields[column.name] = column.kind + ("?" if optional else "")

    kept = [columns[name] for name in roles.fields]
    events = named["--id"] or [column for column in kept if _is_event_id(column)][:1]
    if events:
        roles.id, roles.fields[events[0].name] = events[0].name, "id"
    roles.amount = named["--amount"][0].name if named["--amount"] else _amount(kept)
    ids = [
        column
        for column in kept
        if column.kind == "id" and column.name != roles.id and not _is_event_id(column)
    ]
    keys = named["--key"] or sorted(ids, key=lambda column: not column.words & _PAYER_WORDS)[:_MAX_KEYS]
    if not keys:  # a category of many values, such as a postcode, is the next best thing
        keys = [column for column in kept if column.kind == "category" and column.distinct > MAX_CATEGORIES]
    roles.keys = [column.name for column in keys]
    if {column.mark for column in kept} - {None} == {","}:
        roles.input = replace(roles.input, decimal=",")
    return roles


def _find(columns: dict[str, Sampled], name: str, option: str) -> Sampled:
    matches = [column for column in columns.values() if simplified(column.name) == simplified(name)]
    if not matches:
        raise InputError(f"{option} {name}: no such column is left; {nearest(name, columns)}")
    return columns.get(name, matches[0])


def _take(columns: dict[str, Sampled], name: str, option: str) -> Sampled:
    return columns.pop(_find(columns, name, option).name)


def _only(candidates: list[Sampled], role: str, advice: str) -> Sampled:
    if len(candidates) == 1:
        return candidates[0]
    names = " or ".join(repr(column.name) for column in candidates)
    raise InputError(f"cannot tell which column is {role}{f' ({names})' if names else ''}; {advice}")


def _time(columns: dict[str, Sampled], options: Options) -> tuple[Time, Numbers]:
    is_paysim = set(load_spec("paysim").fields) <= set(columns)
    parts = [_take(columns, name, "--time") for name in options.time or _time_columns(columns)]
    names = [part.name for part in parts]
    texts = pl.select(pl.concat_str([part.texts for part in parts], separator=" ")).to_series()
    unit, format = (
        options.time_unit or ("1h" if is_paysim and names == ["step"] else None),
        options.time_format,
    )
    numbers = texts.cast(pl.Float64, strict=False).drop_nulls()
    if unit or format:
        pass
    elif len(numbers) > MOSTLY * len(texts):
        if (numbers < _EARLIEST_EPOCH).any() and not numbers.is_between(*SERIAL_DAYS).all():
            raise InputError(
                f"cannot tell what the numbers in {names[0]!r} count; "
                "add --time-unit (such as 1s or 1h), or --time-format (such as %Y%m%d)"
            )
    elif len(parts) > 1 or parts[0].formats:
        format = _one_format(" and ".join(names), formats_that_fit(texts.drop_nulls()), None)
    try:
        time = Time(
            names if len(names) > 1 else names[0], Duration(unit) if unit else None, format, options.zone
        )
    except ValueError as error:
        raise InputError(f"time: {error}") from None
    times = TimeColumn(time).read(texts, pl.int_range(1, len(texts) + 1, eager=True))
    if np.isfinite(times).mean() < MOSTLY:
        example = texts.filter(np.isnan(times))[0]
        raise InputError(f"cannot read the time {example!r:.60}; add --time-format, such as '%d/%m/%y %H:%M'")
    return time, times


def _time_columns(columns: dict[str, Sampled]) -> list[str]:
    by_simple_name = {simplified(name): name for name in columns}
    clocks = [column.name for column in columns.values() if column.kind == "clock"]
    times = [column for column in columns.values() if column.kind == "time"]
    if not times and set(_CALENDAR[:3]) <= set(by_simple_name):
        return [by_simple_name[part] for part in _CALENDAR if part in by_simple_name] + clocks[:1]
    times = times or [
        column for column in columns.values() if column.words & _TIME_WORDS and column.kind != "bool"
    ]
    time = _only(
        [column for column in times if column.words & _EVENT_WORDS] or times,
        "the time of the transaction",
        "name it with --time COLUMN (repeat the option if the date and the time of day are apart)",
    )
    is_date = not time.present.str.contains(":").any()
    return [time.name, *clocks] if is_date and len(clocks) == 1 else [time.name]


def _one_format(name: str, formats: list[str], given: str | None) -> str | None:
    if len(formats) > 1 and given not in formats:
        choices = " or ".join(f"--time-format '{format}'" for format in formats[:2])
        raise InputError(f"cannot tell whether the dates in {name!r} are day-first; add {choices}")
    return given if given in formats else next(iter(formats), None)


def _label(columns: dict[str, Sampled], options: Options, roles: Roles) -> Numbers:
    def is_candidate(column: Sampled) -> bool:
        if not 0 < column.distinct <= 6 or column.words & _VERDICT_WORDS:
            return False
        return bool(column.words & _LABEL_WORDS) or column.present.str.contains("(?i)^fraud").any()

    name = options.label
    if name is None:
        candidates = list(filter(is_candidate, columns.values()))
        readable = [
            column for column in candidates if INVALID not in read_labels(column.texts, options.input)
        ]
        name = _only(
            readable or candidates, "the label", "name it with --label COLUMN, or add --no-label"
        ).name
    column = _take(columns, name, "--label")
    labels = read_labels(column.texts, options.input)
    others = column.texts.filter(labels == INVALID).unique(maintain_order=True).to_list()
    if others and options.input.fraud and len(others) <= 20:
        roles.input = replace(roles.input, genuine=list({word.lower(): word for word in others}.values()))
        labels = read_labels(column.texts, roles.input)
    elif (labels == INVALID).mean() > 0.01:
        values = ", ".join(f"{value!r:.30}" for value in column.present.unique(maintain_order=True)[:6])
        raise InputError(
            f"cannot tell which values of {column.name!r} mean fraud ({values}); add --fraud VALUE"
        )
    roles.label = column.name
    return np.where(labels == INVALID, np.nan, labels)


def _why_not(column: Sampled, times: Numbers, labels: Numbers | None) -> str:
    if column.kind == "unusable":
        return column.why
    if simplified(column.name) in ("index", "unnamed0", "row"):
        return "only numbers the rows"
    if labels is not None and (rule := _copy_of_label(column, labels)):
        way_back = f"; --amount {column.name} keeps it" if column.words & _AMOUNT_WORDS[0] else ""
        return f"looks like a copy of the label: {rule}{way_back}"
    if column.words & {"fraud", "cbk", "chargeback"}:
        return "its name suggests a verdict on fraud, which is not known when a transaction is scored"
    if column.kind in ("time", "clock"):
        return "another time; declare it only if it is known when the transaction is scored"
    if column.numbers is not None and column.kind == "number" and column.distinct > 2:
        both = np.isfinite(times) & np.isfinite(column.numbers)
        if (
            both.sum() > 20
            and np.ptp(times[both])
            and np.corrcoef(times[both], column.numbers[both])[0, 1] > 0.999
        ):
            return "only restates the time"
    return ""


def _copy_of_label(column: Sampled, labels: Numbers) -> Rule | None:
    if column.kind in ("time", "id"):  # such as the date or id of a dispute, which only frauds have
        return restating(column.texts.is_null().cast(pl.Float64).to_numpy(), labels)
    return restating(Text(column.texts) if column.numbers is None else column.numbers, labels)


def _is_event_id(column: Sampled) -> bool:
    is_named = bool(column.words & _EVENT_WORDS) or column.words <= {"id", "uuid"}
    repeated_or_missing = len(column.texts) - column.distinct
    return column.kind == "id" and is_named and repeated_or_missing <= max(len(column.texts) / 100, 2)


def _amount(columns: list[Sampled]) -> str | None:
    for words in _AMOUNT_WORDS:
        if found := [column for column in columns if column.kind == "number" and column.words & words]:
            plain = [column for column in found if column.words <= words | _EVENT_WORDS]
            return _only(plain or found, "the amount", "name it with --amount COLUMN").name
    return None
