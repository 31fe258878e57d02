from functools import cache
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    OneHotEncoder,
    OrdinalEncoder,
    QuantileTransformer,
    RobustScaler,
    StandardScaler,
    TargetEncoder,
)

from stream_app.batch.columns import Text, take
from stream_app.errors import InputError
from stream_app.model import model_frame
from stream_app.model.compiler import compile_pipeline
from stream_app.model.transformers import HashingEncoder, SkewLog
from stream_app.spec import parse_spec
from tests.stream_app.model.helpers import (
    CHANNELS,
    MERCHANTS,
    NUMBERS,
    SPEC,
    Fussy,
    fit,
    make_rows,
    save,
    trees,
    usual_columns,
)

spec = parse_spec(SPEC)
pytestmark = pytest.mark.filterwarnings("ignore:::sklearn.feature_selection._univariate_selection")


def scaled_columns(*more):
    return make_column_transformer(
        (
            make_pipeline(SkewLog(), SimpleImputer(strategy="median", add_indicator=True), RobustScaler()),
            NUMBERS,
        ),
        (make_pipeline(StandardScaler(with_mean=False), SimpleImputer()), ["age"]),
        (MissingIndicator(features="all"), ["amount"]),
        (OneHotEncoder(handle_unknown="ignore"), ["channel", "note"]),
        (make_pipeline(TargetEncoder(target_type="binary"), StandardScaler()), ["merchant", "channel"]),
        (OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1), ["channel"]),
        (HashingEncoder(8), ["merchant", "note"]),
        *more,
        sparse_threshold=0,
    )


def ordinal_channel():
    encoder = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=np.nan)
    return make_column_transformer((encoder, ["channel"]), ("passthrough", NUMBERS))


COMPILED = {
    "trees": lambda: (usual_columns(), trees()),
    "large trees": lambda: (usual_columns(), trees(max_leaf_nodes=100, min_samples_leaf=3, max_iter=4)),
    "no split": lambda: (usual_columns(), trees(min_samples_leaf=5000)),
    "scaled trees": lambda: (scaled_columns(), SelectKBest(k=12), trees()),
    "logistic": lambda: (scaled_columns(), LogisticRegression(max_iter=500)),
    "selected logistic": lambda: (scaled_columns(), SelectKBest(k=9), LogisticRegression(max_iter=500)),
}
PARTLY = {
    "TfidfVectorizer on note": lambda: (scaled_columns((TfidfVectorizer(), "note")), trees()),
    "RandomForestClassifier": lambda: (usual_columns(), RandomForestClassifier(5, random_state=0)),
    "HistGradientBoostingClassifier": lambda: (ordinal_channel(), trees(categorical_features=[0])),
    "everything from QuantileTransformer": lambda: (usual_columns(), QuantileTransformer(), trees()),
    "the whole pipeline": lambda: (FunctionTransformer(lambda frame: frame[NUMBERS].to_numpy()), trees()),
}


@cache
def built(name):
    pipeline = fit(*(COMPILED | PARTLY)[name]())
    return pipeline, compile_pipeline(spec, pipeline, make_rows(500))


numbers = st.floats(-1e6, 1e6) | st.integers(0, 900).map(float) | st.sampled_from([np.nan, np.inf, -np.inf])
strings = st.sampled_from([*CHANNELS, *MERCHANTS[5:9], "gift card", ""]) | st.text(max_size=20)


@st.composite
def odd_rows(draw):
    count = draw(st.integers(1, 8))
    rows = {name: np.array(draw(st.lists(numbers, min_size=count, max_size=count))) for name in NUMBERS}
    for name in "channel", "merchant", "note":
        rows[name] = Text.of(draw(st.lists(strings, min_size=count, max_size=count)))
    return rows


@pytest.mark.parametrize("name", COMPILED | PARTLY)
@settings(max_examples=15)
@given(rows=odd_rows())
def test_agrees_with_scikit_learn_on_missing_and_unseen_values(name, rows):
    pipeline, predictor = built(name)
    expected = pipeline.predict_proba(model_frame(spec, rows))[:, 1]
    np.testing.assert_allclose(predictor.predict(rows), expected, rtol=0, atol=1e-12)


@pytest.mark.parametrize("name", COMPILED)
def test_usual_steps_are_all_compiled(name):
    assert built(name)[1].program.notes == []


@pytest.mark.parametrize("name", PARTLY)
def test_other_steps_are_named(name):
    (note,) = built(name)[1].program.notes
    assert note.startswith(name)
    assert "runs through scikit-learn" in note


def test_values_on_and_beside_every_split_go_the_same_way():
    pipeline, predictor = built("trees")
    nodes = np.concatenate([tree.nodes for (tree,) in pipeline[-1]._predictors])
    cuts = nodes["num_threshold"][(nodes["feature_idx"] == 0) & (nodes["is_leaf"] == 0)]
    amounts = np.concatenate([cuts, np.nextafter(cuts, np.inf), np.nextafter(cuts, -np.inf)])
    rows = make_rows(len(amounts)) | {"amount": amounts}
    expected = pipeline.predict_proba(model_frame(spec, rows))[:, 1]
    assert len(cuts) > 20
    np.testing.assert_allclose(predictor.predict(rows), expected, rtol=0, atol=1e-12)


@pytest.mark.parametrize("name", COMPILED)
def test_a_score_has_the_same_bits_in_any_batch(name):
    predictor, rows = built(name)[1], make_rows(20_000, seed=1)
    cuts = [0, 0, 1, 2, 5, 68, 133, 1000, 19_999, 20_000]
    pieces = [predictor.predict(take(rows, slice(*span))) for span in pairwise(cuts)]
    assert np.concatenate(pieces).tobytes() == predictor.predict(rows).tobytes()


def test_a_neural_network_gives_the_same_bits_in_any_batch(tmp_path):
    with pytest.warns(ConvergenceWarning):
        model = save(tmp_path, fit(scaled_columns(), MLPClassifier((9,), max_iter=2, random_state=0)))
    rows = make_rows(700, seed=1)
    pieces = [model.predict(take(rows, slice(*span))) for span in pairwise([*range(10), 13, 90, 700])]
    assert np.concatenate(pieces).tobytes() == model.predict(rows).tobytes()


def test_a_forest_fitted_on_threads_scores_on_one(tmp_path):
    forest = RandomForestClassifier(8, min_samples_leaf=5, n_jobs=2)
    assert save(tmp_path, fit(usual_columns(), forest)).pipeline[-1].n_jobs == 1


class Dice(Fussy):
    def predict_proba(self, X):
        return np.random.default_rng().random((len(X), 2))


def test_a_classifier_that_is_not_repeatable_is_refused(tmp_path):
    with pytest.raises(InputError, match="make it deterministic"):
        save(tmp_path, fit(make_column_transformer(("passthrough", ["amount"])), Dice()))


def test_a_compiled_form_that_disagrees_is_not_used():
    pipeline, rows = fit(), make_rows(300)
    honest = pipeline[-1].predict_proba
    pipeline[-1].predict_proba = lambda X: honest(X) + 1e-10
    predictor = compile_pipeline(spec, pipeline, rows)
    assert "gives other scores" in predictor.program.notes[0]
    assert predictor.predict(rows).tolist() == pipeline.predict_proba(model_frame(spec, rows))[:, 1].tolist()


@pytest.mark.parametrize("name", COMPILED | PARTLY)
def test_contributions_add_up_to_the_raw_output(name):
    pipeline, predictor = built(name)
    rows = make_rows(200, seed=2)
    frame = model_frame(spec, rows)
    raw = (
        pipeline.decision_function(frame)
        if predictor.program.classifier
        else pipeline.predict_proba(frame)[:, 1]
    )
    base, contributions = predictor.explain(rows)
    np.testing.assert_allclose(base + contributions.sum(axis=1), raw, rtol=0, atol=1e-10)


def owners(pipeline):
    """The input behind each column, from scikit-learn's own names, such as `onehotencoder__channel_web`."""
    names = [name.split("__")[1] for name in pipeline[0].get_feature_names_out()]
    return [spec.model.inputs.index(name.split("_")[0]) for name in names]


@pytest.mark.parametrize("name", ["trees", "large trees"])
def test_tree_contributions_match_means_over_the_training_rows(name):
    """Independently: narrow the training rows split by split, and see how their mean output moves."""
    columns, classifier = COMPILED[name]()
    training, rows = make_rows(3000), make_rows(20, seed=3)
    labels = training["_label"].astype(int)
    columns.fit(model_frame(spec, training), labels)
    matrix = columns.transform(model_frame(spec, training))
    pipeline = make_pipeline(columns, classifier.fit(matrix, labels))
    outputs = np.diff([np.zeros(3000), *classifier.staged_decision_function(matrix)], axis=0)

    def goes_left(node, values):
        return np.where(np.isnan(values), node["missing_go_to_left"] == 1, values <= node["num_threshold"])

    expected, owner = np.zeros((20, len(spec.model.inputs))), owners(pipeline)
    for row, values in enumerate(columns.transform(model_frame(spec, rows))):
        for (tree,), output in zip(classifier._predictors, outputs, strict=True):
            node, peers = tree.nodes[0], np.ones(3000, dtype=bool)
            while not node["is_leaf"]:
                feature, before = node["feature_idx"], output[peers].mean()
                left = goes_left(node, values[feature])
                peers &= goes_left(node, matrix[:, feature]) == left
                expected[row, owner[feature]] += output[peers].mean() - before
                node = tree.nodes[node["left" if left else "right"]]
    np.testing.assert_allclose(
        compile_pipeline(spec, pipeline, training).explain(rows)[1], expected, atol=1e-9
    )


def test_a_linear_contribution_is_the_change_from_the_sample_in_that_input_alone():
    pipeline, predictor = built("logistic")
    sample, row = make_rows(500), make_rows(1, seed=4)
    before = pipeline.decision_function(model_frame(spec, sample)).mean()
    for name, contribution in zip(spec.model.inputs, predictor.explain(row)[1][0], strict=True):
        changed = sample | {name: row[name][np.zeros(500, dtype=int)]}
        after = pipeline.decision_function(model_frame(spec, changed)).mean()
        assert contribution == pytest.approx(after - before, abs=1e-9)
