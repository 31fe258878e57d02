"""Typed parts of an expression, and the register of functions that build them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from stream_app.batch.columns import Columns, Text
from stream_app.errors import SpecError

NUMERIC = ("number", "bool")


@dataclass(frozen=True)
class Term:
    """`run` gives a column as long as the batch, or of one row where the term is constant."""

    kind: str  # number, bool, text, time, or null for a bare NULL
    run: Callable[[Columns], Any]
    literal: Any = None
    zone: str = "UTC"
    step: tuple[int, Term, Term] | None = None  # of a formula: its operation and operands

    def expect(self, *kinds: str) -> Term:
        if self.kind == "null":
            return literal(None, kinds[0])
        if self.kind not in kinds:
            raise SpecError(f"expected {kinds[0]}, found {self.kind}")
        return self

    def constant(self, sort: type) -> Any:
        if not isinstance(self.literal, sort):
            raise SpecError(f"expected a literal {'string' if sort is str else 'number'}")
        return self.literal


FUNCTIONS: dict[str, Callable[..., Term]] = {}


def function(*names: str) -> Callable[[Callable[..., Term]], Callable[..., Term]]:
    def register(build: Callable[..., Term]) -> Callable[..., Term]:
        FUNCTIONS.update(dict.fromkeys(names, build))
        return build

    return register


def literal(value: Any, kind: str) -> Term:
    column = Text([value]) if kind == "text" else np.array([value], np.float64)
    return Term(kind, lambda _: column, value)


def apply(kind: str, operation: Callable[..., Any], *terms: Term) -> Term:
    runs = [term.run for term in terms]
    if len(runs) == 1:
        (only,) = runs
        return Term(kind, lambda batch: operation(only(batch)))
    if len(runs) == 2:
        left, right = runs
        return Term(kind, lambda batch: operation(left(batch), right(batch)))
    return Term(kind, lambda batch: operation(*[run(batch) for run in runs]))


def rows_of(left: Any, right: Any) -> int:
    """The length of a result whose operands may be constants."""
    return len(right) if len(left) == 1 else len(left)


def stretch(column: Any, size: int) -> Any:
    return column if len(column) == size else column[np.zeros(size, np.intp)]
