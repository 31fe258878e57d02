"""Text tests and signals. Patterns use Polars' regular expressions, which run in linear time."""

import re
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from stream_app.batch.columns import Numbers, Text, from_frame
from stream_app.errors import SpecError, nearest
from stream_app.spec.expressions import kernels
from stream_app.spec.expressions.terms import (
    FUNCTIONS,
    NUMERIC,
    Term,
    apply,
    function,
    literal,
    rows_of,
    stretch,
)

if TYPE_CHECKING:
    import polars as pl


def _matches(text: Term, pattern: str) -> Term:
    encoded = np.frombuffer(pattern.encode(), np.uint8)

    def run(column: Text) -> Numbers:
        out = np.empty(len(column))
        kernels.like(*column.utf8, encoded, out)
        return out

    return apply("bool", run, text.expect("text"))


def _through_polars(kind: str, operation: Callable[[pl.Series], pl.Series], text: Term) -> Term:
    import polars as pl

    def run(column: Text) -> Any:
        return from_frame(operation(column.to_series()).to_frame("result"))["result"]

    try:
        run(Text(["trial"]))
    except (pl.exceptions.PolarsError, OverflowError) as error:
        raise SpecError(" ".join(str(error).split())) from None
    return apply(kind, run, text.expect("text"))


def _whole(term: Term) -> int:
    return int(min(max(term.constant(float), -1e6), 1e6))


def _has(template: str, text: Term, part: Term) -> Term:
    return _matches(text, template.format(re.sub(r"([%_\\])", r"\\\1", part.constant(str))))


def _count(pattern: str, text: Term) -> Term:
    return _through_polars("number", lambda series: series.str.count_matches(pattern), text)


FUNCTIONS |= {
    "starts_with": partial(_has, "{}%"),
    "ends_with": partial(_has, "%{}"),
    "contains": partial(_has, "%{}%"),
    "length": partial(_through_polars, "number", lambda series: series.str.len_chars()),
    "lower": partial(_through_polars, "text", lambda series: series.str.to_lowercase()),
    "upper": partial(_through_polars, "text", lambda series: series.str.to_uppercase()),
    "trim": partial(_through_polars, "text", lambda series: series.str.strip_chars()),
    "word_count": partial(_count, r"\S+"),
    "digit_count": partial(_count, r"\d"),
    "upper_count": partial(_count, r"\p{Lu}"),
    "punctuation_count": partial(_count, r"\p{P}"),
}


@function("like")
def like(text: Term, pattern: Term) -> Term:
    return _matches(text, pattern.constant(str))


@function("ilike")
def ilike(text: Term, pattern: Term) -> Term:
    return _matches(FUNCTIONS["lower"](text), pattern.constant(str).lower())


@function("regexp_like")
def regexp_like(text: Term, pattern: Term) -> Term:
    return _through_polars("bool", lambda series: series.str.contains(pattern.constant(str)), text)


@function("regexp_count")
def regexp_count(text: Term, pattern: Term) -> Term:
    return _count(pattern.constant(str), text)


@function("substr", "substring")
def substring(text: Term, start: Term, size: Term | None = None) -> Term:
    offset, count = _whole(start) - (_whole(start) > 0), _whole(size) if size else None
    return _through_polars("text", lambda series: series.str.slice(offset, count), text)


@function("left")
def left(text: Term, size: Term) -> Term:
    return _through_polars("text", lambda series: series.str.head(_whole(size)), text)


@function("right")
def right(text: Term, size: Term) -> Term:
    return _through_polars("text", lambda series: series.str.tail(_whole(size)), text)


@function("split_part")
def split_part(text: Term, separator: Term, number: Term) -> Term:
    index, by = _whole(number) - (_whole(number) > 0), separator.constant(str)
    return _through_polars(
        "text", lambda series: series.str.split(by).list.get(index, null_on_oob=True), text
    )


@function("replace")
def replace(text: Term, old: Term, new: Term) -> Term:
    before, after = old.constant(str), new.constant(str)
    return _through_polars("text", lambda series: series.str.replace_all(before, after, literal=True), text)


@function("concat")
def concatenate(first: Term, second: Term, *others: Term) -> Term:
    def run(a: Text, b: Text) -> Text:
        size = rows_of(a, b)
        return Text(stretch(a, size).to_series() + stretch(b, size).to_series())

    joined = apply("text", run, first.expect("text"), second.expect("text"))
    return concatenate(joined, *others) if others else joined


_TYPES = (
    "int",
    "integer",
    "bigint",
    "double",
    "float",
    "real",
    "number",
    "bool",
    "boolean",
    "text",
    "varchar",
)


@function("cast")
def cast(value: Term, target: Term) -> Term:
    name = target.constant(str)
    if name not in _TYPES:
        raise SpecError(f"{name!r} is not a type; {nearest(name, _TYPES)}")
    if name in ("text", "varchar"):
        return value if value.kind == "text" else apply("text", _spelled, value.expect(*NUMERIC))
    if value.kind == "text":
        value = _through_polars("number", lambda series: series.cast(float, strict=False), value)
    number = FUNCTIONS["+"](value.expect(*NUMERIC), literal(0.0, "number"))  # text may have said "inf"
    if name.startswith("bool"):
        return FUNCTIONS["!="](number, literal(0.0, "number"))
    return FUNCTIONS["trunc"](number) if "int" in name else number


def _spelled(values: Numbers) -> Text:
    return Text([None if value != value else repr(value).removesuffix(".0") for value in values.tolist()])
