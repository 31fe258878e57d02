"""An expression checked against the kinds of its columns, ready to run on batches."""

from annotationlib import Format
from collections.abc import Container, Mapping
from functools import lru_cache
from inspect import signature
from operator import itemgetter
from typing import Any

import numpy as np

from stream_app.batch.columns import Columns, length
from stream_app.errors import SpecError, nearest
from stream_app.spec.expressions import arithmetic, calendar, logic, syntax, text  # noqa: F401 (fill FUNCTIONS)
from stream_app.spec.expressions.formulas import Formulas
from stream_app.spec.expressions.terms import FUNCTIONS, Term, literal, stretch

_LITERAL_KINDS = {float: "number", str: "text", bool: "bool", type(None): "null"}
_reader = lru_cache(4096)(itemgetter)  # one for each name, so that formulas see when they share an input


class Expression:
    """
    >>> ratio = Expression("amount / mean", {"amount": "number", "mean": "number"})
    >>> ratio.evaluate({"amount": np.array([6.0, 6.0]), "mean": np.array([3.0, 0.0])})
    array([ 2., nan])
    """

    def __init__(
        self, sql: str, kinds: Mapping[str, str], zone: str = "UTC", keys: Container[str] = ()
    ) -> None:
        """`keys` are the names that hold ids and categories as they were read."""
        tree = syntax.parse(sql)
        term = _build(syntax.as_keys_are_read(tree, keys), kinds, zone)
        self.names = syntax.names(tree)
        self.kind = {"text": "category", "null": "number"}.get(term.kind, term.kind)
        if isinstance(tree, syntax.Name):
            self.kind = kinds[tree.name]
        zoned = zone != "UTC" and any(kinds[name] == "time" for name in self.names)
        self.canonical = syntax.spell(tree) + (f"@{zone}" if zoned else "")
        self.term = term

    @staticmethod
    def names_in(sql: str) -> list[str]:
        return syntax.names(syntax.parse(sql))

    def evaluate(self, batch: Columns) -> Any:
        with np.errstate(all="ignore"):
            return stretch(self.term.run(batch), length(batch))


class Derivation:
    """Named expressions, each after those that it reads. Consecutive formulas run in one kernel call."""

    def __init__(self, expressions: Mapping[str, Expression]) -> None:
        stages: list[dict[str, Term]] = []
        for name, expression in expressions.items():
            if not stages or not stages[-1].keys().isdisjoint(expression.names):
                stages.append({})
            stages[-1][name] = expression.term
        self._stages = []
        for terms in stages:
            fused = {name: term for name, term in terms.items() if term.step}
            others = {name: term.run for name, term in terms.items() if not term.step}
            self._stages.append((list(fused), Formulas(list(fused.values())) if fused else None, others))

    def add_to(self, batch: Columns) -> Columns:
        """Add each expression's column to the batch."""
        for names, formulas, others in self._stages:
            with np.errstate(all="ignore"):
                if formulas:
                    batch.update(zip(names, formulas.run(batch), strict=True))
                for name, run in others.items():
                    batch[name] = stretch(run(batch), length(batch))
        return batch


def _build(node: syntax.Node, kinds: Mapping[str, str], zone: str) -> Term:
    if isinstance(node, syntax.Constant):
        if node.value in (np.inf, -np.inf):
            raise SpecError("a number is too large")
        return literal(node.value, _LITERAL_KINDS[type(node.value)])
    if isinstance(node, syntax.Name):
        if node.name not in kinds:
            raise SpecError(f"{node.name!r} is not declared; {nearest(node.name, kinds)}")
        kind = "text" if kinds[node.name] in ("id", "category") else kinds[node.name]
        return Term(kind, _reader(node.name), zone=zone)
    name = node.function
    if name not in FUNCTIONS:
        raise SpecError(f"{name}() is not a function; {nearest(name, filter(str.isidentifier, FUNCTIONS))}")
    arguments = [_build(argument, kinds, zone) for argument in node.arguments]
    try:
        signature(FUNCTIONS[name], annotation_format=Format.FORWARDREF).bind(*arguments)
        return FUNCTIONS[name](*arguments)
    except (TypeError, SpecError) as error:
        raise SpecError(f"{name!r}: {error}") from None
