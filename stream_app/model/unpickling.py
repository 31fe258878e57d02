"""Reading a pipeline, also one whose decision trees were pickled before scikit-learn 1.10 changed them."""

import warnings
from io import BytesIO
from typing import Any, Self

import numpy as np
from joblib.numpy_pickle import NumpyUnpickler
from sklearn.ensemble._forest import BaseForest
from sklearn.tree import BaseDecisionTree
from sklearn.tree._tree import NODE_DTYPE, TREE_LEAF, Tree
from sklearn.tree._utils import SPLIT_LEAF, SPLIT_NUMERIC


class _AnyTree(Tree):
    """An earlier tree has no categories, so each of its splits is numeric."""

    def __new__(cls, features: int, classes: np.ndarray, outputs: int, categories: Any = None) -> Self:
        categories = np.full(features, -1, np.intp) if categories is None else categories
        return super().__new__(cls, features, classes, outputs, categories)

    def __setstate__(self, state: dict[str, Any]) -> None:
        old, nodes = state["nodes"], np.zeros(len(state["nodes"]), NODE_DTYPE)
        nodes["split_kind"] = np.where(old["left_child"] == TREE_LEAF, SPLIT_LEAF, SPLIT_NUMERIC)
        for name in old.dtype.names:
            nodes[name] = old[name]
        super().__setstate__(state | {"nodes": nodes})


class _Unpickler(NumpyUnpickler):
    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return _AnyTree if found is Tree else found


def unpickle(content: bytes) -> Any:
    unpickler = _Unpickler("", BytesIO(content), ensure_native_byte_order=True)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Trying to unpickle estimator")  # the probe rows decide
        pipeline = unpickler.load()
    for part in unpickler.memo.values():
        if isinstance(part, BaseDecisionTree | BaseForest):
            vars(part).setdefault("categorical_features", None)
            if hasattr(part, "n_features_in_"):
                vars(part).setdefault("is_categorical_", None)
    return pipeline
