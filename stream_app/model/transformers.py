"""Pipeline steps of our own. Saved pipelines refer to them by this module's name."""

from typing import Any, Self

import numpy as np
import polars as pl
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin

from stream_app.model.preparation import buckets_of, signed_logs


class SkewLog(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """log(1 + |x|) with the sign of x, on columns with a skewness beyond `skew`; on all if it is None."""

    def __init__(self, skew: float | None = 1.0) -> None:
        self.skew = skew

    def fit(self, X: Any, y: Any = None) -> Self:
        columns = [pl.Series(column, nan_to_null=True) for column in np.asarray(X, dtype=np.float64).T]
        self.n_features_in_ = len(columns)
        self.logged_ = [self.skew is None or abs(column.skew() or 0) > self.skew for column in columns]
        return self

    def transform(self, X: Any) -> np.ndarray:
        result = np.array(X, dtype=np.float64, order="F")
        for position in np.flatnonzero(self.logged_):
            signed_logs(result[:, position])
        return result


class HashingEncoder(TransformerMixin, BaseEstimator):
    """One-hot encode each string column into a fixed number of buckets, by a stable hash of the value."""

    def __init__(self, buckets: int = 32) -> None:
        self.buckets = buckets

    def fit(self, X: Any, y: Any = None) -> Self:
        self.n_features_in_ = X.shape[1]
        return self

    def transform(self, X: Any) -> np.ndarray:
        columns = np.asarray(X, dtype=object).T
        encoded = np.zeros((columns.shape[1], len(columns) * self.buckets))
        for position, column in enumerate(columns):
            encoded[np.arange(len(column)), position * self.buckets + buckets_of(column, self.buckets)] = 1
        return encoded

    def get_feature_names_out(self, input_features: Any) -> np.ndarray:
        return np.array([f"{name}_{n}" for name in input_features for n in range(self.buckets)], dtype=object)
