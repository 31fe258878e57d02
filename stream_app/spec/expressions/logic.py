"""Comparisons, conditions and choices. A comparison with a missing value is missing, as in SQL."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from stream_app.batch.columns import Text, concat, keys_of, missing
from stream_app.batch.vocabulary import Vocabulary
from stream_app.errors import SpecError
from stream_app.spec.expressions.calendar import time_literal
from stream_app.spec.expressions.formulas import AND, AT_MOST, EQUAL, LESS, OR, SAME_TEXT, SUBTRACT, formula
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

_ORDERS = {"=": EQUAL, "<": LESS, "<=": AT_MOST}
_MIRRORS = {">": "<", ">=": "<="}
_ONE = literal(1.0, "number")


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


def compare(operator: str, left: Term, right: Term) -> Term:
    if operator == "!=":
        return negate(compare("=", left, right))
    if operator in _MIRRORS:
        return compare(_MIRRORS[operator], right, left)
    left, right = _alike(left, right)
    if left.kind != "text":
        return formula("bool", _ORDERS[operator], left, right)
    if operator != "=":
        raise SpecError("text has no order; compare it with =, !=, IN or LIKE")
    return formula("bool", SAME_TEXT, left, right)


def _connect(operation: int, left: Term, right: Term) -> Term:
    return formula("bool", operation, left.expect("bool"), right.expect("bool"))


FUNCTIONS |= {operator: partial(compare, operator) for operator in (*_ORDERS, *_MIRRORS, "!=")}
FUNCTIONS |= {"and": partial(_connect, AND), "or": partial(_connect, OR)}


@function("not")
def negate(value: Term) -> Term:
    return formula("bool", SUBTRACT, _ONE, value.expect("bool"))


@function("between")
def between(value: Term, low: Term, high: Term) -> Term:
    return _connect(AND, compare(">=", value, low), compare("<=", value, high))


@function("is_missing")
def is_missing(value: Term) -> Term:
    return apply("bool", lambda column: missing(column).astype(np.float64), value)


@function("in")
def among(value: Term, first: Term, *others: Term) -> Term:
    value, *choices = _alike(value, first, *others)
    listed = [choice.literal for choice in choices]
    if None in listed:
        raise SpecError("IN takes a list of literal values")
    members = Vocabulary(Text(listed) if value.kind == "text" else np.array(listed, float))
    answers = np.array([1.0] * len(listed) + [np.nan, 0.0])
    return apply("bool", lambda column: answers[members.codes(column)], value)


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
        return _pick((keys_of(column) == keys_of(other)).all(axis=1), nothing, column)

    terms = _alike(value, unwanted)
    nothing = literal(None, terms[0].kind).run({})
    return _combine(run, terms)


def _extreme(operation: Callable[..., Any], first: Term, *others: Term) -> Term:
    terms = [term.expect(*NUMERIC, "time") for term in _alike(first, *others)]
    return _combine(lambda *columns: reduce(operation, columns), terms)


FUNCTIONS |= {"least": partial(_extreme, np.fmin), "greatest": partial(_extreme, np.fmax)}
