"""Which column is the time, the label, the amount or a key, and which ones to leave out."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl
from msgspec.structs import replace

from hitherto.training.audit.alone import Telltale, restating
from hitherto.training.draft.choices import Options, find, only, take
from hitherto.training.draft.survey import EVENT_WORDS, MAX_CATEGORIES, Sampled, Survey
from hitherto.training.draft.time import find_time, one_format
from stream_app.batch.columns import Numbers, Text
from stream_app.errors import InputError
from stream_app.spec import Time
from stream_app.spec.input import Input, simplified
from stream_app.values.scalars import LabelWords

_LABEL_WORDS = {"fraud", "fraudulent", "isfraud", "label", "class", "target", "cbk", "chargeback"}
_VERDICT_WORDS = {"flagged", "predicted", "prediction", "score", "suspected"}
_AMOUNT_WORDS = [{"amount", "amt"}, {"total", "value", "price", "sum"}]
_PAYER_WORDS = {"customer", "user", "member", "client", "account", "card", "cc", "sender", "payer", "orig"}
_MAX_KEYS = 5
_INVALID = -1.0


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
    label_time = take(columns, options.label_time, "--label-time") if options.label_time else None
    time, times = find_time(columns, options)
    roles = Roles(time, times, options.input, label_delay=options.label_delay)
    if label_time:
        roles.label_time = Time(
            label_time.name,
            format=one_format(label_time.name, label_time.formats, time.format),
            zone=time.zone,
        )
    labels = None if options.unlabelled else _label(columns, options, roles)

    chosen = {"--id": [options.id], "--key": options.keys, "--amount": [options.amount]}
    named = {
        option: [find(columns, name, option) for name in names if name] for option, names in chosen.items()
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


def _label(columns: dict[str, Sampled], options: Options, roles: Roles) -> Numbers:
    def is_candidate(column: Sampled) -> bool:
        if not 0 < column.distinct <= 6 or column.words & _VERDICT_WORDS:
            return False
        return bool(column.words & _LABEL_WORDS) or column.present.str.contains("(?i)^fraud").any()

    name = options.label
    if name is None:
        candidates = list(filter(is_candidate, columns.values()))
        readable = [column for column in candidates if _INVALID not in _labels(column.texts, options.input)]
        name = only(
            readable or candidates, "the label", "name it with --label COLUMN, or add --no-label"
        ).name
    column = take(columns, name, "--label")
    labels = _labels(column.texts, options.input)
    others = column.texts.filter(labels == _INVALID).unique(maintain_order=True).to_list()
    if others and options.input.fraud and len(others) <= 20:
        roles.input = replace(roles.input, genuine=list({word.lower(): word for word in others}.values()))
        labels = _labels(column.texts, roles.input)
    elif (labels == _INVALID).mean() > 0.01:
        values = ", ".join(f"{value!r:.30}" for value in column.present.unique(maintain_order=True)[:6])
        raise InputError(
            f"cannot tell which values of {column.name!r} mean fraud ({values}); add --fraud VALUE"
        )
    roles.label = column.name
    return np.where(labels == _INVALID, np.nan, labels)


def _labels(texts: pl.Series, settings: Input) -> Numbers:
    labels = LabelWords(settings)
    meanings = {word: labels.get(word) for word in texts.drop_nulls().unique()}
    known = {word: _INVALID if meaning is None else meaning for word, meaning in meanings.items()}
    return texts.replace_strict(known, default=None, return_dtype=pl.Float64).to_numpy()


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


def _copy_of_label(column: Sampled, labels: Numbers) -> Telltale | None:
    if column.kind in ("time", "id"):  # such as the date or id of a dispute, which only frauds have
        return restating(column.texts.is_null().cast(pl.Float64).to_numpy(), labels)
    return restating(Text(column.texts) if column.numbers is None else column.numbers, labels)


def _is_event_id(column: Sampled) -> bool:
    is_named = bool(column.words & EVENT_WORDS) or column.words <= {"id", "uuid"}
    repeated_or_missing = len(column.texts) - column.distinct
    return column.kind == "id" and is_named and repeated_or_missing <= max(len(column.texts) / 100, 2)


def _amount(columns: list[Sampled]) -> str | None:
    for words in _AMOUNT_WORDS:
        if found := [column for column in columns if column.kind == "number" and column.words & words]:
            plain = [column for column in found if column.words <= words | EVENT_WORDS]
            return only(plain or found, "the amount", "name it with --amount COLUMN").name
    return None
