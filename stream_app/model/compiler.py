"""Compiling a fitted pipeline. The pipeline stays the source of truth: what disagrees with it is not used."""

from typing import Any

import numpy as np
import polars as pl
from msgspec.structs import replace
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_selection import SelectorMixin
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline

from stream_app.batch.columns import Column, Columns, Text, concat, encode, length
from stream_app.errors import InputError
from stream_app.model.branches import UNSEEN, NotCompiled, compile_branches, steps_of
from stream_app.model.frame import frame_of, thin
from stream_app.model.predictor import Linear, Predictor, Program
from stream_app.model.trees import Trees, flatten
from stream_app.spec import Spec

PROBE_ROWS = 256
REFERENCE_ROWS = 2048  # behind the typical row and a linear model's centres
_BLOCKS = 0, 512, 1  # any batch size, then fixed ones


def compile_pipeline(spec: Spec, pipeline: Any, sample: Columns) -> Predictor:
    """Compile what can be compiled, and check the result against the pipeline on rows from `sample`."""
    inputs = list(spec.model.inputs)
    if not length(sample):
        raise InputError("a model cannot be checked without sample rows")
    sample = thin({name: sample[name] for name in inputs}, REFERENCE_ROWS)
    probe, answers = _probe(pipeline, inputs, sample)
    typical = {name: _typical(column) for name, column in sample.items()}
    plain = Program(inputs, 0, [], None, [], encode(typical), encode(probe), answers)
    try:
        predictor = Predictor(_compile(plain, pipeline, sample), lambda: pipeline)
        if predictor.agrees():
            return predictor
        why = "its compiled form gives other scores"
    except NotCompiled as step:
        why = f"it starts with {step}, not a plain ColumnTransformer"
    notes = [f"the whole pipeline runs through scikit-learn: {why}"]
    return Predictor(replace(plain, notes=notes), lambda: pipeline)


def pin_batch_size(program: Program, pipeline: Any) -> Predictor:
    """Make a row's score the same in any batch. A matrix product adds in an order that follows its shape.

    Threads add in no fixed order, so this also sets the pipeline's `n_jobs` to 1.
    """
    settings = pipeline.get_params()
    pipeline.set_params(**{name: 1 for name in settings if name.endswith("n_jobs") and settings[name]})
    for block in _BLOCKS:
        predictor = Predictor(replace(program, block=block), lambda: pipeline)
        if predictor.ignores_batching() and predictor.agrees():
            return predictor
    raise InputError(
        "the classifier gives one row different scores from call to call, so live scores could never be "
        "verified; make it deterministic"
    )


def _compile(plain: Program, pipeline: Any, sample: Columns) -> Program:
    if type(pipeline) is not Pipeline:
        raise NotCompiled(type(pipeline).__name__)
    parts, names, notes = compile_branches(pipeline[0], frame_of(plain.inputs, sample).schema)
    program = replace(plain, width=len(names), parts=parts, notes=notes)
    try:
        if None in names:
            raise NotCompiled("what follows a branch that mixes inputs")
        owners = [plain.inputs.index(str(name)) for name in names]
        matrix = Predictor(program, lambda: pipeline).prepare(sample)
        classifier = _classifier(steps_of(pipeline[1:]), matrix, owners, len(plain.inputs))
    except NotCompiled as step:
        return replace(program, notes=[*notes, f"{step} runs through scikit-learn"])
    return replace(program, classifier=classifier)


def _classifier(steps: list[Any], matrix: np.ndarray, owners: list[int], inputs: int) -> Trees | Linear:
    *selectors, classifier = steps
    places = np.arange(len(matrix))
    for selector in selectors:
        if not isinstance(selector, SelectorMixin):
            raise NotCompiled(f"everything from {type(selector).__name__} on")
        places = places[selector.get_support()]
    if type(classifier) is LogisticRegression:
        coefficients, intercept = classifier.coef_[0].astype(np.float64), float(classifier.intercept_[0])
        centres = np.nanmean(matrix[places], axis=1)
        mean = intercept + float(coefficients @ centres)
        return Linear(intercept, mean, places, np.array(owners)[places], coefficients, centres, inputs)
    if type(classifier) is HistGradientBoostingClassifier and classifier.is_categorical_ is None:
        nodes = [tree.nodes for (tree,) in classifier._predictors]
        if trees := flatten(nodes, classifier._baseline_prediction.item(), places, owners, inputs):
            return trees
    raise NotCompiled(type(classifier).__name__)


def _probe(pipeline: Any, inputs: list[str], sample: Columns) -> tuple[Columns, np.ndarray]:
    """Rows to check on, with the pipeline's scores: real ones, and copies with missing and unseen values."""
    if len(pipeline.classes_) != 2:
        raise InputError(f"the classifier must know two classes, not {len(pipeline.classes_)}")
    real = thin(sample, PROBE_ROWS)
    random = np.random.default_rng(0)
    damaged = {name: _damage(column, random.random(len(column))) for name, column in real.items()}
    try:
        probe = concat([real, damaged])
        return probe, pipeline.predict_proba(frame_of(inputs, probe))[:, 1].astype(np.float64)
    except ValueError:  # a pipeline may refuse such values; each such row then fails alone
        return real, pipeline.predict_proba(frame_of(inputs, real))[:, 1].astype(np.float64)


def _damage(column: Column, chance: np.ndarray) -> Column:
    if isinstance(column, Text):
        pairs = zip(column.to_list(), chance, strict=True)
        return Text.of([None if x < 0.2 else UNSEEN if x < 0.4 else value for value, x in pairs])
    return np.where(chance < 0.2, np.nan, column)


def _typical(column: Column) -> Column:
    if isinstance(column, Text):
        return Text.of([column.to_series().mode().sort()[0]])
    return np.array([pl.Series(column, nan_to_null=True).median()], dtype=np.float64)
