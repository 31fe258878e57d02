"""Comparisons, conditions and choices. A comparison with a missing value is missing, as in SQL."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from stream_app.columns import Numbers, Text, concat, keys_of, missing
from stream_app.errors import SpecError
from stream_app.expressions import kernels
from stream_app.expressions.calendar import time_literal
from stream_app.expressions.terms import FUNCTIONS, NUMERIC, Term, apply, function, literal, rows_of, stretch

# The outcome where the left side is less than, equal to and greater than the right.
_OUTCOMES = {
    "=": (0, 1, 0),
    "!=": (1, 0, 1),
    "<": (1, 0, 0),
    "<=": (1, 1, 0),
    ">": (0, 0, 1),
    ">=": (0, 1, 1),
}


def _alike(*terms: Term) -> list[Term]:
    """The terms as one kind: NULL takes any, a bool is a number, and a string beside a time is a time."""
    if time := next((term for term in terms if term.kind == "time"), None):
        terms = tuple(time_literal(term, time.zone) if term.kind == "text" else term for term in terms)
    kinds = {term.kind for term in terms} - {"null"} or {"number"}
    if kinds == set(NUMERIC):
        return [replace(term.expect(*NUMERIC), kind="number") for term in terms]
    if len(kinds) > 1:
        raise SpecError(f"cannot mix {' and '.join(sorted(kinds))}; ids and categories go in single quotes")
    return [term.expect(*kinds) for term in terms]


def _same_text(left: Text, right: Text) -> Numbers:
    left, right = (right, left) if len(left) == 1 else (left, right)
    out = np.empty(len(left))
    kernels.same_key(left.keys, right.keys, out)
    return out


def compare(operator: str, left: Term, right: Term) -> Term:
    left, right = _alike(left, right)
    if left.kind == "text":
        if operator not in ("=", "!="):
            raise SpecError("text has no order; compare it with =, !=, IN or LIKE")
        same = apply("bool", _same_text, left, right)
        return same if operator == "=" else negate(same)
    less, equal, greater = map(float, _OUTCOMES[operator])

    def run(a: Numbers, b: Numbers) -> Numbers:
        difference = a - b
        kernels.by_sign(difference, less, equal, greater)
        return difference

    return apply("bool", run, left, right)


def _connect(decisive: float, left: Term, right: Term) -> Term:
    def run(a: Numbers, b: Numbers) -> Numbers:
        out = np.empty(rows_of(a, b))
        kernels.connect(stretch(a, len(out)), stretch(b, len(out)), decisive, out)
        return out

    return apply("bool", run, left.expect("bool"), right.expect("bool"))


FUNCTIONS |= {operator: partial(compare, operator) for operator in _OUTCOMES}
FUNCTIONS |= {"and": partial(_connect, 0.0), "or": partial(_connect, 1.0)}


@function("not")
def negate(value: Term) -> Term:
    return apply("bool", lambda x: 1.0 - x, value.expect("bool"))


@function("between")
def between(value: Term, low: Term, high: Term) -> Term:
    return _connect(0.0, compare(">=", value, low), compare("<=", value, high))


@function("is_missing")
def is_missing(value: Term) -> Term:
    return apply("bool", lambda column: missing(column).astype(np.float64), value)


@function("in")
def among(value: Term, first: Term, *others: Term) -> Term:
    value, *choices = _alike(value, first, *others)
    listed = [choice.literal for choice in choices]
    if None in listed:
        raise SpecError("IN takes a list of literal values")
    members = np.unique(keys_of(Text(listed) if value.kind == "text" else np.array(listed, float)), axis=0)

    def run(column: Any) -> Numbers:
        out = np.empty(len(column))
        kernels.among(keys_of(column), members, out)
        return out

    return apply("bool", run, value)


def _pick(test: Any, yes: Any, no: Any) -> Any:
    if not isinstance(yes, Text):
        return np.where(test == 1, yes, no)
    size = rows_of(test, no if len(yes) == 1 else yes)
    both = concat([{"": stretch(yes, size)}, {"": stretch(no, size)}])[""]
    return both[np.arange(size) + size * (test != 1)]


def _combine(operation: Callable[..., Any], terms: list[Term], *before: Term) -> Term:
    return replace(apply(terms[0].kind, operation, *before, *terms), zone=terms[0].zone)


@function("if")
def choose(test: Term, yes: Term, no: Term) -> Term:
    return _combine(_pick, _alike(yes, no), test.expect("bool"))


@function("coalesce", "ifnull")
def coalesce(first: Term, *others: Term) -> Term:
    def run(*columns: Any) -> Any:
        return reduce(lambda found, column: _pick(missing(found), column, found), columns)

    return _combine(run, _alike(first, *others))


@function("nullif")
def nullif(value: Term, unwanted: Term) -> Term:
    def run(column: Any, other: Any) -> Any:
        same = _same_text(column, other) if isinstance(column, Text) else column == other
        return _pick(same, nothing, column)

    terms = _alike(value, unwanted)
    nothing = literal(None, terms[0].kind).run({})
    return _combine(run, terms)


def _extreme(operation: Callable[..., Any], first: Term, *others: Term) -> Term:
    terms = [term.expect(*NUMERIC, "time") for term in _alike(first, *others)]
    return _combine(lambda *columns: reduce(operation, columns), terms)


FUNCTIONS |= {"least": partial(_extreme, np.fmin), "greatest": partial(_extreme, np.fmax)}
