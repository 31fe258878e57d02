import numpy as np
import pytest

from hitherto.training.pipeline import Recipe
from stream_app.batch.columns import LABEL, Text
from stream_app.errors import InputError
from stream_app.model import model_frame
from stream_app.spec import parse_spec

FIELDS = """
[events]
time = "t"
[fields]
amount = "number"
age = "number?"
never = "number?"
channel = "category?"
shop = "id"
memo = "text?"
"""
ROWS = 600


def fit(rows, inputs, settings=""):
    spec = parse_spec(f"{FIELDS}[model]\ninputs = {inputs}\n{settings}")
    pipeline = Recipe.of(spec).fit(rows)
    return pipeline, lambda batch: pipeline[:-1].transform(model_frame(spec, batch))


@pytest.fixture(scope="module")
def rows():
    random = np.random.default_rng(0)
    labels = (np.arange(ROWS) % 10 == 0).astype(float)
    return {
        "amount": random.lognormal(3 + 2 * labels, 1.5),
        "age": np.where(random.random(ROWS) < 0.2, np.nan, random.normal(40, 5, ROWS)),
        "never": np.full(ROWS, np.nan),
        "channel": Text.of(["fax", "telex"] + ["web", "app"] * (ROWS // 2 - 1)),
        "shop": Text.of([f"shop{row}" for row in range(ROWS)]),
        "memo": Text.of(["gift card" if label else None for label in labels]),
        LABEL: labels,
    }


def test_trees_get_numbers_as_they_are(rows):
    _, prepare = fit(rows, ["amount", "age", "never"])
    np.testing.assert_array_equal(prepare(rows), np.c_[rows["amount"], rows["age"]])


def test_a_linear_model_gets_logs_medians_flags_and_scaling(rows):
    _, prepare = fit(rows, ["amount", "age"], 'classifier = "logistic"')
    age = rows["age"]
    expected = np.c_[np.log1p(rows["amount"]), np.nan_to_num(age, nan=np.nanmedian(age)), np.isnan(age)]
    np.testing.assert_allclose(prepare(rows), (expected - expected.mean(0)) / expected.std(0), atol=1e-9)


def test_rare_and_unseen_categories_share_a_column(rows):
    _, prepare = fit(rows, ["channel"])
    web, fax, telex, unseen = prepare({"channel": Text.of(["web", "fax", "telex", "drone"])}).tolist()
    assert fax == telex == unseen != web


def test_target_encoding_is_shrunk_and_out_of_fold(rows):
    pipeline, prepare = fit(rows, ["shop"])
    fraud, unseen = prepare({"shop": Text.of(["shop0", "new"])}).ravel()
    assert unseen == pytest.approx(0.1)
    assert 0.1 < fraud < 0.15
    # Every shop has one row. Had that row's label reached its encoding, the trees would have learned it.
    assert np.ptp(pipeline[-1].predict_proba(prepare(rows))[:, 1]) == 0


def test_text_becomes_word_weights_unless_it_has_no_words(rows):
    pipeline, _ = fit(rows, ["memo"])
    assert [name.split("__")[1] for name in pipeline[0].get_feature_names_out()] == ["card", "gift"]
    _, prepare = fit(rows | {"memo": Text.of([None] * ROWS)}, ["amount", "memo"])
    assert prepare(rows).shape == (ROWS, 1)


def test_the_spec_overrides_each_column(rows):
    settings = (
        'columns = { amount = { log = true, scale = "robust" }, shop = { encode = "hash", width = 8 } }'
    )
    _, prepare = fit(rows, ["amount", "shop"], settings)
    low, middle, high = np.quantile(np.log1p(rows["amount"]), [0.25, 0.5, 0.75])
    np.testing.assert_allclose(prepare(rows)[:, 0], (np.log1p(rows["amount"]) - middle) / (high - low))
    assert prepare(rows).shape == (ROWS, 9)


def test_selection_keeps_what_matters(rows):
    _, prepare = fit(rows, ["age", "amount"], "select = 1")
    np.testing.assert_array_equal(prepare(rows).ravel(), rows["amount"])


@pytest.mark.parametrize(
    ("inputs", "settings", "message"),
    [
        (["amount"], "params = { max_iters = 5 }", "model.params.max_iters.*did you mean 'max_iter'"),
        (["amount"], "params = { max_iter = -5 }", "'max_iter' parameter"),
        (["never"], "", "every model input is missing"),
        (["amount", "amount"], "", "listed twice"),
        (["amount"], 'columns.amount.encode = "hash"', "does not apply to a number"),
        (["amount"], "columns.amont.log = true", "did you mean 'amount'"),
    ],
)
def test_mistakes_are_named(rows, inputs, settings, message):
    with pytest.raises(InputError, match=message):
        fit(rows, inputs, settings)
