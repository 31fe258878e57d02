"""A draft as TOML, with comments that say what to check."""

import json
import re
import textwrap
from collections.abc import Iterator, Mapping

import numpy as np
from msgspec.structs import asdict

from hitherto.training.draft.features import suggest
from hitherto.training.draft.roles import Roles
from hitherto.training.progress import printable
from stream_app.spec import REPORTED_AT, Time
from stream_app.spec.input import Input
from stream_app.spec.spec import RESERVED

_RESERVED = {*RESERVED, REPORTED_AT}


def spec_text(roles: Roles, file: str) -> str:
    times = [*roles.time.fields, *(roles.label_time.fields if roles.label_time else ())]
    names = _field_names([*times, *roles.fields, *filter(None, [roles.label])])
    kinds = {names[column]: kind for column, kind in roles.fields.items()}
    keys, amount = [names[key] for key in roles.keys], names.get(roles.amount or "")
    clock = names[times[0]] if len(roles.time.fields) == 1 and not roles.time.unit else None
    steps = np.diff(np.unique(roles.times[np.isfinite(roles.times)]))
    reports = bool(roles.label and (roles.label_delay or roles.label_time))
    features = suggest(keys, amount, clock, steps.min() if len(steps) else 0, reports, roles.label_delay)
    for name in kinds:  # a column may already have a feature's name
        if name in features.history or name in features.derived:
            return spec_text(_without(roles, next(c for c in names if names[c] == name)), file)

    lines = [f"# Drafted by `hitherto init` from {printable(file)}. It works as it is; edit it freely.", ""]
    if roles.left_out:
        lines += [
            "# Columns left out:",
            *(printable(f"#   {n}: {why}") for n, why in roles.left_out.items()),
            "",
        ]
    lines += [*_events(roles, names), *_input(roles.input, names)]
    lines += [
        "# id | number | category | text | bool | time; a trailing ? allows missing values.",
        "[fields]",
    ]
    lines += [*_pairs(kinds), ""]
    for name, (comment, table) in features.history.items():
        lines += [*([f"# {comment}"] if comment else []), f"[history.{name}]", *_pairs(table), ""]
    lines += ["# SQL over one row: its fields, its history and earlier lines.", "[derived]"]
    lines += [*_pairs(features.derived), ""]
    inputs = [name for name, kind in kinds.items() if kind.rstrip("?") in ("number", "category", "bool")]
    listed = textwrap.wrap(
        " ".join(f'"{name}",' for name in inputs + features.inputs), 100, break_long_words=False
    )
    lines += [
        "# The model sees these and nothing else. Remove any that is written after the decision.",
        "[model]",
    ]
    lines += [*_pairs({"amount": amount}), "inputs = [", *(f"    {line}" for line in listed), "]", ""]
    if keys and kinds[keys[0]].startswith("id"):
        lines += ["[audit]", f'account = "{keys[0]}"  # used to compare known accounts with unseen ones', ""]
    return "\n".join(lines)


def _without(roles: Roles, column: str) -> Roles:
    del roles.fields[column]
    roles.left_out[column] = "a feature of the same name is computed from history instead"
    return roles


def _field_names(columns: list[str]) -> dict[str, str]:
    """For each column a distinct name that TOML and SQL can take."""
    names: dict[str, str] = {}
    for column in columns:
        name = re.sub(r"[^A-Za-z0-9]+", "_", column).strip("_")
        name = name if name[:1].isalpha() and name not in _RESERVED else f"column_{name}"
        while name.lower() in map(str.lower, names.values()):
            name += "_2"
        names[column] = name
    return names


def _events(roles: Roles, names: dict[str, str]) -> Iterator[str]:
    yield "[events]"
    if roles.id:
        yield f'id = "{names[roles.id]}"  # a repeated id is counted once'
    remark = "" if roles.time.zone or roles.time.unit else "  # UTC unless it has an offset"
    yield f"time = {_time(roles.time, names)}{remark}"
    if roles.label:
        yield f'label = "{names[roles.label]}"'
        yield from _pairs({"label_delay": roles.label_delay})
        if roles.label_time:
            yield f"label_time = {_time(roles.label_time, names)}"
        elif not roles.label_delay:
            yield "# Say how long fraud takes to be reported, and features can count past frauds."
            yield "# `hitherto init --label-delay 7d` drafts them."
            yield '# label_delay = "7d"'
    yield ""


def _time(time: Time, names: dict[str, str]) -> str:
    fields = [names[column] for column in time.fields]
    table = {
        "field": fields if len(fields) > 1 else fields[0],
        "unit": time.unit and time.unit.text,
        "format": time.format,
        "zone": time.zone,
    }
    pairs = _pairs(table)
    return _value(table["field"]) if len(pairs) == 1 else f"{{ {', '.join(pairs)} }}"


def _input(settings: Input, names: dict[str, str]) -> Iterator[str]:
    defaults = asdict(Input())
    if changed := {key: value for key, value in asdict(settings).items() if value != defaults[key]}:
        yield from ["[input]", *_pairs(changed), ""]
    if renamed := {name: column for column, name in names.items() if name != column}:
        yield from ["# What the file calls each field.", "[input.columns]", *_pairs(renamed), ""]


def _pairs(table: Mapping[str, object]) -> list[str]:
    return [f"{key} = {_value(value)}" for key, value in table.items() if value is not None]


def _value(value: object) -> str:
    if isinstance(value, str) and '"' in value and "'" not in value and value.isprintable():
        return f"'{value}'"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
