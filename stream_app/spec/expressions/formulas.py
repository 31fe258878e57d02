"""Arithmetic, comparisons and logic, run together in one kernel call that keeps its steps in the cache."""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy import float64, uint64

from stream_app.batch.columns import Column, Columns, Numbers, Text, length
from stream_app.batch.jit import kernel, subroutine
from stream_app.spec.expressions.terms import Term, stretch

ADD, SUBTRACT, MULTIPLY, DIVIDE, ABS, LESS, AT_MOST, EQUAL, AND, OR, SAME_TEXT = range(11)

_BLOCK_ROWS = 256
_BLOCK_CELLS = 1 << 16


class _Program(NamedTuple):
    constants: Numbers
    given: np.ndarray  # the registers of the inputs
    fixed: np.ndarray  # those of the constants
    steps: np.ndarray  # each an operation, and the registers of its two operands and its result
    outputs: np.ndarray  # those of the results


def formula(kind: str, operation: int, left: Term, right: Term) -> Term:
    """A term that a larger formula takes in as one of its steps."""
    alone = cache(lambda: Formulas([term]))
    term: Term = Term(kind, lambda batch: alone().run(batch)[0], step=(operation, left, right))
    return term


class Formulas:
    """Several terms. Their parts that are not formulas are run first, each once, and become the inputs.

    Every value has a register. Text has two, which hold the bits of its key.
    """

    def __init__(self, terms: Sequence[Term]) -> None:
        self._registers: dict[object, int] = {}
        self._count = 0
        self._inputs: list[Term] = []
        self._given: list[int] = []
        self._constants: dict[int, float] = {}
        self._steps: list[tuple[int, int, int, int]] = []
        outputs = [self._register(term) for term in terms]
        self._block = min(max(_BLOCK_CELLS // self._count, 1), _BLOCK_ROWS)
        numbers = self._given, list(self._constants), self._steps, outputs
        values = np.array(list(self._constants.values()), np.float64)
        self._program = _Program(values, *(np.array(each, np.int64) for each in numbers))

    def run(self, batch: Columns) -> Numbers:
        """A row of results for each term."""
        rows = length(batch)
        words = [word for term in self._inputs for word in _words(stretch(term.run(batch), rows))]
        inputs, out = np.array(words, np.float64, ndmin=2), np.empty((len(self._program.outputs), rows))
        registers = np.empty((self._count, min(rows, self._block) or 1))
        _calculate(self._program, inputs, registers, out)
        return out

    def _register(self, term: Term) -> int:
        if term.run in self._registers:
            return self._registers[term.run]
        own = range(self._count, self._count + (2 if term.kind == "text" else 1))
        self._registers[term.run], self._count = own.start, own.stop
        if term.step:
            operation, left, right = term.step
            self._steps.append((operation, self._register(left), self._register(right), own.start))
        elif term.literal is None:
            self._inputs.append(term)
            self._given += own
        else:
            self._constants.update(zip(own, np.concatenate(_words(term.run({}))), strict=True))
        return own.start


def _words(column: Column) -> Sequence[Numbers]:
    if isinstance(column, Text):
        keys = column.keys.view(np.float64)
        return keys[:, 0], keys[:, 1]
    return (column,)


@kernel
def _calculate(program: _Program, inputs: Numbers, registers: Numbers, out: Numbers) -> None:
    constants, given, fixed, steps, outputs = program
    rows, block = out.shape[1], registers.shape[1]
    for number in range(len(fixed)):
        for row in range(block):
            registers[fixed[number], row] = constants[number]
    for start in range(0, rows, block):
        count = min(block, rows - start)
        for number in range(len(given)):
            _copy(inputs[number][start:], registers[given[number]], count)
        for step in range(len(steps)):
            _operate(steps[step], registers, count)
        for number in range(len(outputs)):
            _copy(registers[outputs[number]], out[number][start:], count)


@subroutine
def _copy(source: Numbers, target: Numbers, count: int) -> None:
    for row in range(count):
        target[row] = source[row]


@subroutine
def _operate(step: np.ndarray, registers: Numbers, count: int) -> None:
    """Each operation has a loop of its own, which the compiler can then vectorise."""
    operation, a, b, out = step[0], registers[step[1]], registers[step[2]], registers[step[3]]
    if operation == ADD:
        for row in range(count):
            out[row] = _finite(a[row] + b[row])
    elif operation == SUBTRACT:
        for row in range(count):
            out[row] = _finite(a[row] - b[row])
    elif operation == MULTIPLY:
        for row in range(count):
            out[row] = _finite(a[row] * b[row])
    elif operation == DIVIDE:
        for row in range(count):
            out[row] = _finite(a[row] / b[row])
    elif operation == ABS:
        for row in range(count):
            out[row] = abs(a[row])
    elif operation <= EQUAL:
        less, equal = 1.0 * (operation != EQUAL), 1.0 * (operation != LESS)
        for row in range(count):
            gap = a[row] - b[row]
            out[row] = less if gap < 0 else equal if gap == 0 else 0.0 if gap > 0 else math.nan
    elif operation <= OR:
        decisive = 1.0 * (operation == OR)  # such an operand beats a missing one
        for row in range(count):
            out[row] = decisive if (a[row] == decisive) | (b[row] == decisive) else a[row] * b[row]
    else:
        a_ends, b_ends = registers[step[1] + 1], registers[step[2] + 1]
        for row in range(count):
            a_end, b_end = _bits(a_ends[row]), _bits(b_ends[row])
            same = (_bits(a[row]) == _bits(b[row])) & (a_end == b_end)
            out[row] = math.nan if (a_end == 0) | (b_end == 0) else 1.0 * same


@subroutine
def _bits(value: float) -> uint64:
    return float64(value).view(uint64)


@subroutine
def _finite(value: float) -> float:
    return value if abs(value) < math.inf else math.nan
