"""Arithmetic. A result that is infinite or undefined is missing."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from stream_app.batch.columns import Numbers
from stream_app.spec.expressions import kernels
from stream_app.spec.expressions.formulas import ABS, ADD, DIVIDE, MULTIPLY, SUBTRACT, formula
from stream_app.spec.expressions.terms import FUNCTIONS, NUMERIC, Term, apply, function, literal, rows_of

MICROSECONDS = literal(1e6, "number")


def _numeric(operation: Callable[..., Any], *terms: Term) -> Term:
    return apply("number", operation, *(term.expect(*NUMERIC) for term in terms))


def _calculated(operation: int, left: Term, right: Term) -> Term:
    return formula("number", operation, left.expect(*NUMERIC), right.expect(*NUMERIC))


def _shift(operation: int, time: Term, seconds: Term) -> Term:
    return replace(formula("time", operation, time, multiply(seconds, MICROSECONDS)), zone=time.zone)


@function("+")
def add(left: Term, right: Term) -> Term:
    return (_shift if left.kind == "time" else _calculated)(ADD, left, right)


@function("-")
def subtract(left: Term, right: Term) -> Term:
    if left.kind == right.kind == "time":
        return divide(formula("number", SUBTRACT, left, right), MICROSECONDS)
    return (_shift if left.kind == "time" else _calculated)(SUBTRACT, left, right)


@function("*")
def multiply(left: Term, right: Term) -> Term:
    return _calculated(MULTIPLY, left, right)


@function("/")
def divide(left: Term, right: Term) -> Term:
    return _calculated(DIVIDE, left, right)


@function("abs")
def absolute(value: Term) -> Term:
    return _calculated(ABS, value, value)


@function("mod")
def remainder(left: Term, right: Term) -> Term:
    return _numeric(np.fmod, left, right)


def transcendental(operation: int, x: Numbers, y: Numbers | None = None) -> Numbers:
    y = x if y is None else y
    out = np.empty(rows_of(x, y))
    kernels.transcendental(operation, x, y, out)
    return out


@function("pow", "power")
def power(base: Term, exponent: Term) -> Term:
    return _numeric(partial(transcendental, kernels.POWER), base, exponent)


@function("round")
def rounded(value: Term, digits: Term | None = None) -> Term:
    """Halves go away from zero, as in SQL."""
    scale = 10.0 ** min(max(digits.constant(float), -20), 20) if digits else 1.0
    whole = _numeric(lambda x: np.trunc(x * scale + np.copysign(0.5, x)), value)
    return divide(whole, literal(scale, "number"))


@function("pi")
def pi() -> Term:
    return literal(math.pi, "number")


def _of_one_number(operation: Callable[..., Any]) -> Callable[[Term], Term]:
    return lambda value: _numeric(operation, value)


_EXACT = {"sqrt": np.sqrt, "floor": np.floor, "ceil": np.ceil, "trunc": np.trunc}
_EXACT |= {"sign": np.sign, "radians": np.radians}
_LIBRARY = {"ln": kernels.LN, "log": kernels.LN, "log1p": kernels.LOG1P, "log10": kernels.LOG10}
_LIBRARY |= {"log2": kernels.LOG2, "exp": kernels.EXP, "sin": kernels.SIN, "cos": kernels.COS}
_LIBRARY |= {"asin": kernels.ASIN}
FUNCTIONS |= {name: _of_one_number(operation) for name, operation in _EXACT.items()}
FUNCTIONS |= {name: _of_one_number(partial(transcendental, code)) for name, code in _LIBRARY.items()}
