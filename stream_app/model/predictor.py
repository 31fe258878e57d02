"""A pipeline in the form that scores: compiled parts, and scikit-learn for the rest."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from msgspec import Struct

from stream_app.batch.columns import Columns, concat, decode, length, pieces, take
from stream_app.batch.jit import kernel
from stream_app.model.frame import frame_of
from stream_app.model.preparation import Branch, Filler
from stream_app.model.trees import Trees

TOLERANCE = 1e-12
_SINGLE_ROWS = 32
_COMPILED_CELLS = 1 << 17  # a matrix that stays in the processor's cache
_DELEGATED_CELLS = 1 << 22  # scikit-learn costs milliseconds a call


class Linear(Struct, tag=True):
    intercept: float
    mean: float  # the raw output at the centres
    places: np.ndarray  # each coefficient's column in the matrix
    owners: np.ndarray  # and its input
    coefficients: np.ndarray
    centres: np.ndarray  # the columns' means
    inputs: int

    def raw(self, matrix: np.ndarray) -> np.ndarray:
        raw = np.full(matrix.shape[1], self.intercept)
        _add_products(matrix, self.places, self.coefficients, raw)
        return raw

    def contributions(self, matrix: np.ndarray) -> np.ndarray:
        terms = (matrix[self.places].T - self.centres) * self.coefficients
        contributions = np.zeros((matrix.shape[1], self.inputs))
        np.add.at(contributions.T, self.owners, terms.T)
        return contributions


class Program(Struct):
    """The compiled form of a pipeline, with scikit-learn's own answers to check it against."""

    inputs: list[str]
    width: int  # columns that the parts fill; 0 if scikit-learn runs the whole pipeline
    parts: list[Filler]
    classifier: Trees | Linear | None  # None if scikit-learn runs everything after the parts
    notes: list[str]
    typical: bytes  # one row of medians and commonest values
    probe: bytes
    answers: np.ndarray
    block: int = 0  # if set, every call gets exactly this many rows, since the last bit depends on that


class Predictor:
    def __init__(self, program: Program, pipeline: Callable[[], Any]) -> None:
        """`pipeline` is called only when a step has to run through scikit-learn."""
        self.program = program
        self._pipeline = pipeline
        self.delegates = bool(program.notes) or not program.width
        cells = _DELEGATED_CELLS if self.delegates else _COMPILED_CELLS
        self._chunk = program.block or max(64, cells // (program.width or len(program.inputs)))

    def predict(self, rows: Columns) -> np.ndarray:
        """The probability of fraud."""
        scores = self.raw(rows)
        if self.program.classifier:
            _logistic(scores)
        return scores

    def raw(self, rows: Columns) -> np.ndarray:
        """The log-odds of a compiled classifier, or the probability of any other."""
        if 0 < length(rows) <= self._chunk:
            return self._raw(rows)
        return np.concatenate([np.empty(0), *map(self._raw, self._chunks(rows))])

    def explain(self, rows: Columns) -> tuple[float, np.ndarray]:
        """A base value, and each input's contribution per row. Together they add up to `raw`."""
        classifier = self.program.classifier
        if classifier is None:
            return self._substitute(rows)
        parts = [classifier.contributions(self.prepare(chunk)) for chunk in self._chunks(rows)]
        return classifier.mean, np.concatenate([np.empty((0, len(self.program.inputs))), *parts])

    def agrees(self) -> bool:
        """Whether this gives scikit-learn's answers on the probe rows."""
        scores = self.predict(decode(self.program.probe))
        return bool(np.all(np.abs(scores - self.program.answers) <= TOLERANCE))

    def ignores_batching(self) -> bool:
        """Whether probe rows get the same bits alone as together."""
        probe = decode(self.program.probe)
        rows = np.linspace(0, length(probe) - 1, _SINGLE_ROWS, dtype=int)
        alone = [self.predict(take(probe, slice(row, row + 1)))[0] for row in rows]
        return np.array_equal(alone, self.predict(probe)[rows])

    def _chunks(self, rows: Columns) -> Iterator[Columns]:
        return pieces({name: rows[name] for name in self.program.inputs}, self._chunk)

    def _raw(self, rows: Columns) -> np.ndarray:
        program = self.program
        if program.block and (count := length(rows)) < program.block:
            padded = np.arange(program.block) % count
            return self._raw({name: rows[name][padded] for name in program.inputs})[:count]
        if not program.width:
            return self._pipeline().predict_proba(frame_of(program.inputs, rows))[:, 1]
        matrix = self.prepare(rows)
        if program.classifier:
            return program.classifier.raw(matrix)
        return self._pipeline()[1:].predict_proba(np.ascontiguousarray(matrix.T))[:, 1]

    def prepare(self, rows: Columns) -> np.ndarray:
        matrix = np.empty((self.program.width, length(rows)))
        for part in self.program.parts:
            if isinstance(part, Branch):
                part.fill(rows, matrix, self._pipeline()[0].named_transformers_[part.name])
            else:
                part.fill(rows, matrix)
        return matrix

    def _substitute(self, rows: Columns) -> tuple[float, np.ndarray]:
        """For any classifier: turn a typical row into each row, input by input, and note each change."""
        typical = decode(self.program.typical)
        count = length(rows)
        stages = [take(typical, np.zeros(count, dtype=np.int64))]
        for name in self.program.inputs:
            stages.append(stages[-1] | {name: rows[name]})
        outputs = self.raw(concat([typical, *stages]))
        return float(outputs[0]), np.diff(outputs[1:].reshape(len(stages), count), axis=0).T


@kernel
def _add_products(matrix: np.ndarray, places: np.ndarray, coefficients: np.ndarray, raw: np.ndarray) -> None:
    """A matrix product would add in an order that depends on the batch size."""
    for index in range(len(places)):
        values, coefficient = matrix[places[index]], coefficients[index]
        for row in range(len(raw)):
            raw[row] += coefficient * values[row]


@kernel
def _logistic(values: np.ndarray) -> None:
    for row in range(len(values)):
        values[row] = 1.0 / (1.0 + math.exp(-values[row]))
