"""The one scikit-learn Pipeline, which holds everything that is learned."""

import warnings
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl
from sklearn.base import BaseEstimator, clone
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, RobustScaler, StandardScaler, TargetEncoder
from sklearn.utils import get_tags
from threadpoolctl import ThreadpoolController

from stream_app.batch.columns import LABEL, Columns
from stream_app.errors import InputError, SpecError, nearest
from stream_app.model import model_frame
from stream_app.model.transformers import HashingEncoder, SkewLog
from stream_app.spec import TEXT_KINDS, Spec
from stream_app.spec.model import Treatment

FEW_CATEGORIES = 32
RARE_BELOW_ROWS = 10
SHRINK_ROWS = 50.0
SKEWED_ABOVE = 2.0
# Below this size threads cost more than they save, and far more on a busy machine.
THREADED_FROM_ROWS = 150_000
_THREADS = ThreadpoolController()


def default_classifier(name: str) -> BaseEstimator:
    if name == "logistic":
        return LogisticRegression(max_iter=300)
    # With rare frauds, a leaf's Newton step explodes unless it is damped. Early stopping stays off, as it
    # would hold out shuffled rows; so do class weights, which would ruin the calibration.
    return HistGradientBoostingClassifier(
        max_leaf_nodes=16,
        max_depth=6,
        l2_regularization=10.0,
        max_features=0.5,
        early_stopping=False,
        categorical_features=None,
    )


def configure(classifier: BaseEstimator, params: Mapping[str, Any], key: str) -> BaseEstimator:
    known = classifier.get_params()
    for name in params.keys() - known.keys():
        raise SpecError(f"{key}.{name}: not a setting of {type(classifier).__name__}; {nearest(name, known)}")
    return clone(classifier).set_params(**params)


@dataclass(frozen=True)
class Recipe:
    """How to build a pipeline. Every choice that depends on data is made anew from the rows being fitted."""

    spec: Spec
    classifier: BaseEstimator
    without: frozenset[str] = field(default_factory=frozenset)

    @classmethod
    def of(cls, spec: Spec, estimator: BaseEstimator | None = None) -> Recipe:
        if estimator is None:
            estimator = configure(
                default_classifier(spec.model.classifier), spec.model.params, "model.params"
            )
        elif not (hasattr(estimator, "predict_proba") and hasattr(estimator, "get_params")):
            raise InputError("the estimator must be a scikit-learn classifier with predict_proba")
        seeds = {
            name: spec.model.seed
            for name, value in estimator.get_params().items()
            if name.endswith("random_state") and value is None
        }
        return cls(spec, clone(estimator).set_params(**seeds))

    def fit(self, rows: Columns) -> Pipeline:
        frame, labels = model_frame(self.spec, rows), rows[LABEL].astype(np.int8)
        steps = [("columns", ColumnTransformer(self._branches(frame), sparse_threshold=0))]
        if self.spec.model.select:
            steps.append(("select", SelectKBest(k=self.spec.model.select)))
        pipeline = Pipeline([*steps, ("classifier", clone(self.classifier))])
        threads = 1 if frame.height < THREADED_FROM_ROWS else None
        with _THREADS.limit(limits=threads), warnings.catch_warnings(), np.errstate(all="ignore"):
            # Small folds have constant columns and few frauds, which these steps handle but remark on.
            warnings.filterwarnings(
                "ignore", "(?s)Features .* are constant|k=.* is greater|The least populated"
            )
            try:
                return pipeline.fit(frame, labels)
            except ValueError as error:
                raise InputError(f"the model cannot be fitted: {' '.join(str(error).split())}") from error

    def _branches(self, frame: pl.DataFrame) -> list[tuple[str, Any, Any]]:
        numbers: dict[tuple[bool | None, bool, str], list[str]] = defaultdict(list)
        branches: list[tuple[Any, Any]] = []
        for series in frame.drop(self.without).get_columns():
            name, kind = series.name, self.spec.kinds[series.name]
            treatment = self.spec.model.columns.get(name, Treatment())
            if kind in TEXT_KINDS:
                branches += _encoder(series, kind, treatment)
            elif not series.is_nan().all():
                numbers[self._number_steps(kind, treatment)].append(name)
        branches = [(_number_branch(*steps), names) for steps, names in numbers.items()] + branches
        if not branches:
            raise InputError("every model input is missing in the rows to fit on")
        return [(f"branch{position}", *branch) for position, branch in enumerate(branches)]

    def _number_steps(self, kind: str, treatment: Treatment) -> tuple[bool | None, bool, str]:
        """Whether to take logs (None: if skewed), to impute, and how to scale. Trees need none of it."""
        takes_missing = get_tags(self.classifier).input_tags.allow_nan and not self.spec.model.select
        impute = not takes_missing if treatment.impute is None else treatment.impute
        if isinstance(self.classifier, HistGradientBoostingClassifier) or kind == "bool":
            return bool(treatment.log), impute, treatment.scale or "none"
        return treatment.log, impute, treatment.scale or "standard"


def _number_branch(log: bool | None, impute: bool, scale: str) -> Pipeline | str:
    steps: list[BaseEstimator] = []
    if log is not False:
        steps.append(SkewLog(None if log else SKEWED_ABOVE))
    if impute:
        steps.append(SimpleImputer(strategy="median", add_indicator=True))
    if scale != "none":
        steps.append(RobustScaler() if scale == "robust" else StandardScaler())
    return make_pipeline(*steps) if steps else "passthrough"


def _encoder(series: pl.Series, kind: str, treatment: Treatment) -> list[tuple[BaseEstimator, Any]]:
    encoding = treatment.encode
    if encoding is None:
        encoding = (
            "tfidf" if kind == "text" else "onehot" if series.n_unique() <= FEW_CATEGORIES else "target"
        )
    if encoding == "tfidf":
        has_words = series.str.contains(r"\w\w").any()
        return [(TfidfVectorizer(max_features=treatment.width or 100), series.name)] if has_words else []
    if encoding == "onehot":
        encoder = OneHotEncoder(
            handle_unknown="infrequent_if_exist",
            min_frequency=RARE_BELOW_ROWS,
            max_categories=treatment.width or FEW_CATEGORIES,
            sparse_output=False,
        )
    elif encoding == "target":
        # Unshuffled folds keep a burst of frauds together, so that its rows do not encode each other.
        encoder = TargetEncoder(target_type="binary", smooth=SHRINK_ROWS, cv=StratifiedKFold(5))
    else:
        encoder = HashingEncoder(treatment.width or FEW_CATEGORIES)
    return [(encoder, [series.name])]
