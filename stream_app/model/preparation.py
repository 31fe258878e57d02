"""A fitted ColumnTransformer as flat arrays. Each part fills its rows of a (columns, events) matrix."""

import math
from collections.abc import Iterable
from functools import cached_property
from typing import Any, cast
from zlib import crc32

import numpy as np
from msgspec import Struct

from stream_app.batch.columns import Columns, Text
from stream_app.batch.jit import kernel
from stream_app.batch.vocabulary import Vocabulary
from stream_app.model.frame import frame_of

FILL, IS_MISSING, LOG, SUBTRACT, DIVIDE = range(5)


class Numbers(Struct, tag=True):
    """Every numeric column: a copy of one input, changed by a short list of operations."""

    names: list[str]
    columns: np.ndarray  # per column: its place in the matrix, its input, its first and past-last operation
    operations: np.ndarray
    operands: np.ndarray

    def fill(self, rows: Columns, matrix: np.ndarray) -> None:
        inputs = np.array([rows[name] for name in self.names])
        _compute(inputs, self.columns, self.operations, self.operands, matrix)


class Lookup(Struct, tag=True, dict=True):
    """An encoded string input: a table with the encoder's answer for each value, missing and unseen."""

    name: str
    start: int
    values: list[str]
    table: np.ndarray

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(Text.of(self.values))

    def fill(self, rows: Columns, matrix: np.ndarray) -> None:
        codes = self.vocabulary.codes(rows[self.name])
        self.table.take(codes, axis=1, out=matrix[self.start : self.start + len(self.table)], mode="clip")


class Hashed(Struct, tag=True):
    """A hashed string input: a table with the encoder's answer for each bucket."""

    name: str
    start: int
    table: np.ndarray

    def fill(self, rows: Columns, matrix: np.ndarray) -> None:
        codes = buckets_of(cast(Text, rows[self.name]).to_list(), self.table.shape[1])
        matrix[self.start : self.start + len(self.table)] = self.table[:, codes]


class Branch(Struct, tag=True):
    """A branch of the ColumnTransformer that scikit-learn runs."""

    name: str
    start: int
    columns: str | list[str]

    def fill(self, rows: Columns, matrix: np.ndarray, transformer: Any) -> None:
        if isinstance(self.columns, str):
            given: Any = frame_of([self.columns], rows).to_series()
        else:
            given = frame_of(self.columns, rows)
        block = dense(transformer.transform(given)).T
        matrix[self.start : self.start + len(block)] = block


Filler = Numbers | Lookup | Hashed | Branch


def dense(block: Any) -> np.ndarray:
    return np.asarray(block.toarray() if hasattr(block, "toarray") else block, dtype=np.float64)


def buckets_of(values: Iterable[str | None], buckets: int) -> np.ndarray:
    return np.array([crc32((value or "").encode()) for value in values], dtype=np.int64) % buckets


@kernel
def signed_logs(values: np.ndarray) -> None:
    """Training calls this too: NumPy's logarithm can differ in the last bit, enough to cross a split."""
    for row in range(len(values)):
        values[row] = math.copysign(math.log1p(abs(values[row])), values[row])


@kernel
def _compute(
    inputs: np.ndarray, columns: np.ndarray, operations: np.ndarray, operands: np.ndarray, matrix: np.ndarray
) -> None:
    for column in range(len(columns)):
        values, given = matrix[columns[column, 0]], inputs[columns[column, 1]]
        for row in range(len(values)):
            values[row] = given[row] if abs(given[row]) < np.inf else np.nan
        for step in range(columns[column, 2], columns[column, 3]):
            operation, operand = operations[step], operands[step]
            if operation == LOG:
                signed_logs(values)
                continue
            for row in range(len(values)):
                value = values[row]
                if operation == FILL:
                    values[row] = operand if value != value else value
                elif operation == IS_MISSING:
                    values[row] = 1.0 if value != value else 0.0
                elif operation == SUBTRACT:
                    values[row] = value - operand
                else:
                    values[row] = value / operand
