"""Compiling the branches of a fitted ColumnTransformer."""

import warnings
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from sklearn.compose import ColumnTransformer
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    OneHotEncoder,
    OrdinalEncoder,
    RobustScaler,
    StandardScaler,
    TargetEncoder,
)

from stream_app.model.preparation import (
    DIVIDE,
    FILL,
    IS_MISSING,
    LOG,
    SUBTRACT,
    Branch,
    Filler,
    Hashed,
    Lookup,
    Numbers,
    buckets_of,
    dense,
)
from stream_app.model.transformers import HashingEncoder, SkewLog

UNSEEN = "\x00 a value that no training row had"
MAX_TABLE_CELLS = 1 << 24


class NotCompiled(Exception):
    """Names a step that has no compiled form."""


class Preparation(NamedTuple):
    parts: list[Filler]
    owners: list[str | None]  # the input behind each column; None where several are mixed
    notes: list[str]


class NumberSteps(NamedTuple):
    """One numeric column."""

    name: str
    steps: tuple[tuple[int, float], ...] = ()

    def then(self, operation: int, operand: float = 0.0) -> NumberSteps:
        return NumberSteps(self.name, (*self.steps, (operation, float(operand))))


def compile_branches(transformer: Any, schema: pl.Schema) -> Preparation:
    if type(transformer) is not ColumnTransformer or transformer.transformer_weights:
        raise NotCompiled(type(transformer).__name__)
    parts: list[Filler] = []
    owners: list[str | None] = []
    notes = []
    recipes: dict[int, NumberSteps] = {}
    for name, branch, columns in transformer.transformers_:
        place = transformer.output_indices_[name]
        if place.start == place.stop:
            continue
        names = [schema.names()[index] for index in transformer._transformer_to_input_indices[name]]
        try:
            if all(schema[column] == pl.String for column in names):
                for part in _tables(steps_of(branch), names, place.start):
                    parts.append(part)
                    owners += [part.name] * len(part.table)
            else:
                compiled = _recipes(steps_of(branch), names, schema)
                recipes.update(enumerate(compiled, place.start))
                owners += [recipe.name for recipe in compiled]
        except NotCompiled as step:
            parts.append(Branch(name, place.start, names[0] if isinstance(columns, str | int) else names))
            owners += [names[0] if len(names) == 1 else None] * (place.stop - place.start)
            notes.append(f"{step} on {', '.join(names)} runs through scikit-learn")
    return Preparation([*parts, _numbers(recipes)] if recipes else parts, owners, notes)


def steps_of(estimator: Any) -> list[Any]:
    """The steps of nested pipelines, without those that do nothing."""
    if type(estimator) is Pipeline:
        return [step for _, nested in estimator.steps for step in steps_of(nested)]
    is_identity = type(estimator) is FunctionTransformer and estimator.func is None
    return [] if estimator in (None, "passthrough") or is_identity else [estimator]


def _recipes(steps: list[Any], names: list[str], schema: pl.Schema) -> list[NumberSteps]:
    if any(schema[name] == pl.String for name in names):
        raise NotCompiled("a branch that mixes numbers and strings")
    recipes = [NumberSteps(name) for name in names]
    for step in steps:
        recipes = _after(step, recipes)
    return recipes


def _after(step: Any, recipes: list[NumberSteps]) -> list[NumberSteps]:
    kind = type(step)
    if kind is SkewLog:
        return [r.then(LOG) if logged else r for r, logged in zip(recipes, step.logged_, strict=True)]
    if kind in (StandardScaler, RobustScaler):
        centres = step.center_ if kind is RobustScaler else step.mean_ if step.with_mean else None
        for operation, operands in (SUBTRACT, centres), (DIVIDE, step.scale_):
            if operands is not None:
                recipes = [recipe.then(operation, x) for recipe, x in zip(recipes, operands, strict=True)]
        return recipes
    if kind is MissingIndicator and np.isnan(step.missing_values) and not _refuses_new(step):
        return [recipes[index].then(IS_MISSING) for index in step.features_]
    if kind is SimpleImputer and np.isnan(step.missing_values):
        fills = zip(recipes, step.statistics_.astype(np.float64), strict=True)
        filled = [recipe.then(FILL, x) for recipe, x in fills if step.keep_empty_features or not np.isnan(x)]
        return filled + (_after(step.indicator_, recipes) if step.add_indicator else [])
    raise NotCompiled(kind.__name__)


def _refuses_new(indicator: MissingIndicator) -> bool:
    return bool(indicator.error_on_new and indicator.features == "missing-only")


def _numbers(recipes: dict[int, NumberSteps]) -> Numbers:
    names = list(dict.fromkeys(recipe.name for recipe in recipes.values()))
    columns = []
    steps: list[tuple[int, float]] = []
    for place, recipe in recipes.items():
        columns.append((place, names.index(recipe.name), len(steps), len(steps) + len(recipe.steps)))
        steps += recipe.steps
    operations = np.array([operation for operation, _ in steps], dtype=np.int64)
    return Numbers(names, np.array(columns), operations, np.array([x for _, x in steps], dtype=np.float64))


def _tables(steps: list[Any], names: list[str], start: int) -> list[Lookup | Hashed]:
    """Ask the encoder for its answer to every value that it can tell apart."""
    if not steps:
        raise NotCompiled("passthrough")
    encoder = steps[0]
    widths = _widths(encoder, len(names))
    for step in steps[1:]:
        if type(step) not in (StandardScaler, RobustScaler):
            raise NotCompiled(type(step).__name__)
    parts: list[Lookup | Hashed] = []
    for position, name in enumerate(names):
        offset = sum(widths[:position])
        if isinstance(encoder, HashingEncoder):
            values = _one_per_bucket(encoder.buckets)
        else:
            # A pipeline is given "" for a missing string, so the two have one answer.
            values = [*(str(value) for value in encoder.categories_[position] if value), "", "", UNSEEN]
        if len(values) * sum(widths) > MAX_TABLE_CELLS:
            raise NotCompiled(f"a very large {type(encoder).__name__}")
        table = _answers(steps, names, values)[offset : offset + widths[position]].copy()
        if isinstance(encoder, HashingEncoder):
            parts.append(Hashed(name, start + offset, table))
        else:
            parts.append(Lookup(name, start + offset, values[:-2], table))
    return parts


def _widths(encoder: Any, inputs: int) -> list[int]:
    if isinstance(encoder, OneHotEncoder):
        return list(encoder._n_features_outs)
    if isinstance(encoder, HashingEncoder):
        return [encoder.buckets] * inputs
    if isinstance(encoder, OrdinalEncoder | TargetEncoder):
        return [1] * inputs
    raise NotCompiled(type(encoder).__name__)


def _answers(steps: list[Any], names: list[str], values: list[str]) -> np.ndarray:
    block: Any = pl.DataFrame(dict.fromkeys(names, values))
    try:
        with warnings.catch_warnings(action="ignore"):
            for step in steps:
                block = step.transform(block)
    except ValueError:
        raise NotCompiled(f"{type(steps[0]).__name__}, which refuses unseen values,") from None
    return dense(block).T


def _one_per_bucket(buckets: int) -> list[str]:
    found: dict[int, str] = {}
    candidates = map(str, count())
    while len(found) < buckets:
        value = next(candidates)
        found[buckets_of([value], buckets)[0]] = value
    return [found[bucket] for bucket in range(buckets)]
