import json

import numpy as np
import pytest
from rich.console import Console
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression

from stream_app.batch.columns import LABEL, Text, concat, encode, take
from stream_app.errors import InputError, SpecError
from stream_app.model import Thresholds, model_frame, save_model
from stream_app.scoring.scorer import Scorer
from stream_app.scoring.summary import Summary
from stream_app.spec import parse_spec
from tests.stream_app.model.helpers import SPEC, Fussy, fit, make_rows, save

RULES = """
[decisions]
review = 0.5
decline = 0.9

[decisions.rules]
young = { when = "age < 10", then = "review" }
young_and_risky = { when = "age < 10 and score > 0.4", then = "decline" }

[decisions.allow]
staff = "account in ('s1', 's2')"

[decisions.block]
"[bold]stolen" = "merchant = 'bad'"
"""


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save(tmp_path_factory.mktemp("model"), fit())


@pytest.fixture(scope="module")
def fussy(tmp_path_factory):
    pipeline = fit(make_column_transformer(("passthrough", ["amount"])), Fussy())
    return save(tmp_path_factory.mktemp("fussy"), pipeline, SPEC + RULES)


# The score is amount / (amount + 1000).
CASES = [
    # account, merchant, amount, age, label, decision, rules
    ("c", "m1", 999, 50, 1, "approve", None),
    ("c", "m1", 1000, 50, 1, "review", []),
    ("c", "m1", 9000, 50, 1, "decline", []),
    ("c", "m1", 10, 5, 0, "review", ["young"]),
    ("c", None, 10, np.nan, 0, "approve", None),
    ("c", "m1", 900, 5, 1, "decline", ["young", "young_and_risky"]),
    ("s1", "m1", 9000, 5, 0, "approve", ["staff", "young", "young_and_risky"]),
    ("s1", "bad", 10, 50, np.nan, "decline", ["[bold]stolen", "staff"]),
]


def cases():
    account, merchant, amount, age, label, *_ = zip(*CASES, strict=True)
    numbers = {"amount": np.array(amount, float), "age": np.array(age), LABEL: np.array(label)}
    return make_rows(len(CASES)) | numbers | {"account": Text.of(account), "merchant": Text.of(merchant)}


def test_block_beats_allow_which_beats_rules_and_thresholds(fussy):
    scored = Scorer(fussy).score(cases())
    assert scored["decision"].to_list() == [case[-2] for case in CASES]
    rules = [text and json.loads(text)["rules"] for text in scored["reasons"].to_list()]
    assert rules == [case[-1] for case in CASES]


def test_the_summary_says_what_each_rule_caught_and_cost(fussy):
    scorer = Scorer(fussy)
    summary = Summary(fussy)
    for span in slice(3), slice(3, None):
        summary.add(scorer.score(take(cases(), span)))
    outcomes = summary.outcomes
    assert outcomes["review >= 0.5"] == (3, 2, 1, 10_000, 9000, 2)
    assert outcomes["young (review)"] == (3, 1, 2, 900, 9010, 0)
    assert outcomes["declined"][:5] == (3, 2, 0, 9900, 0)
    assert outcomes["all alerts"][:5] == (5, 3, 1, 10_900, 10)
    console = Console(record=True, width=120)
    console.print(summary.table())
    assert "[bold]stolen (block)" in console.export_text()


def test_reasons_are_the_largest_positive_contributions_with_their_values(model):
    rows = make_rows(2000, seed=1)
    scored, contributions = Scorer(model).score(rows), model.explain(rows)[1]
    events = model_frame(model.spec, rows).fill_nan(None).to_dicts()
    assert (~scored["reasons"].missing).tolist() == (scored["score"] >= 0.3).tolist()
    alerts = np.flatnonzero(scored["score"] >= 0.3)
    assert len(alerts) > 50
    for row in alerts:
        ranked = sorted(zip(contributions[row], model.spec.model.inputs, strict=True), reverse=True)
        assert json.loads(scored["reasons"].to_list()[row])["features"] == [
            {"name": name, "value": None if events[row][name] == "" else events[row][name], "contribution": x}
            for x, name in ranked[:3]
            if x > 0
        ]


def test_every_output_is_the_same_in_any_batch(model, fussy):
    scorer, rows = Scorer(model, fussy), make_rows(1500, seed=2)
    pieces = [take(rows, slice(row, row + 1)) for row in range(40)]
    pieces += [take(rows, slice(0)), take(rows, slice(40, None))]
    assert encode(concat(map(scorer.score, pieces))) == encode(scorer.score(rows))


def test_the_model_raises_on_event_five_of_nine(fussy):
    amounts = np.array([1, 2, 3, 4000, 13, 6000, 7, 8, 9.0])
    scored = Scorer(fussy).score(make_rows(9) | {"amount": amounts, "age": np.full(9, 5.0)})
    assert scored["_error"].to_list() == [None] * 4 + ["the model raised ValueError: unlucky"] + [None] * 4
    np.testing.assert_array_equal(
        scored["score"], np.where(amounts == 13, np.nan, amounts / (amounts + 1000))
    )
    assert scored["decision"].missing.tolist() == scored["reasons"].missing.tolist() == list(amounts == 13)


def test_a_missing_value_that_the_pipeline_cannot_take_fails_its_row_alone(tmp_path):
    spec, rows = parse_spec(SPEC), make_rows(50)
    pipeline = fit(make_column_transformer(("passthrough", ["amount"])), LogisticRegression())
    model = save_model(tmp_path, spec, pipeline, Thresholds(None, None), rows)
    rows["amount"][3] = np.nan
    scored = Scorer(model).score(rows)
    assert np.flatnonzero(~scored["_error"].missing).tolist() == [3]
    assert set(scored["decision"].to_list()) == {"approve", None}


def test_a_failing_shadow_changes_nothing(model, fussy):
    rows = make_rows(9) | {"amount": np.array([1, 2, 3, 9000, 13, 6, 7, 8, 9.0]), "age": np.full(9, 50.0)}
    scorer = Scorer(model, fussy)
    scored = scorer.score(rows)
    assert scored.pop("shadow_decision").to_list() == ["approve"] * 3 + ["decline", None] + ["approve"] * 4
    assert np.flatnonzero(np.isnan(scored.pop("shadow_score"))).tolist() == [4]
    assert encode(scored) == encode(Scorer(model).score(rows))


def test_a_shadow_that_always_fails_is_not_tried_row_by_row(model, fussy, monkeypatch):
    calls, predict = [], fussy.predict
    monkeypatch.setattr(fussy, "predict", lambda rows: calls.append(1) or predict(rows))
    scorer = Scorer(model, fussy)
    scored = scorer.score(make_rows(2000) | {"amount": np.full(2000, 13.0)})
    assert scored["_error"].missing.all()
    assert np.isnan(scored["shadow_score"]).all()
    assert len(calls) < 50


def test_a_shadow_derives_its_own_features(model, tmp_path):
    text = SPEC.replace('inputs = ["amount",', 'inputs = ["twice",') + '[derived]\ntwice = "2 * amount"'
    spec, rows = parse_spec(text), make_rows(50)
    sample = rows | {"twice": 2 * rows["amount"]}
    pipeline = fit(make_column_transformer(("passthrough", [0])), Fussy()).fit(
        model_frame(spec, sample), None
    )
    scored = Scorer(model, save_model(tmp_path, spec, pipeline, Thresholds(None, None), sample)).score(rows)
    np.testing.assert_array_equal(scored["shadow_score"], sample["twice"] / (sample["twice"] + 1000))
    assert "twice" not in scored


@pytest.mark.parametrize("change", ['window = "1d"', "default = 1"])
def test_a_shadow_that_needs_other_history_is_refused(model, tmp_path, change):
    other = save(tmp_path, model.pipeline, SPEC.replace('agg = "count"', f'agg = "count"\n{change}'))
    with pytest.raises(InputError, match="same way: payments"):
        Scorer(model, other)


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ('rules.big = { when = "amont > 5", then = "review" }', "rules.big.when.*did you mean 'amount'"),
        ('rules.big = { when = "amount", then = "review" }', "expected a condition"),
        ('rules.big = { when = "amount > 5", then = "declin" }', "did you mean 'decline'"),
        ('block.cheat = "fraud = 1"', "is the label"),
        ('block.x = "abroad"\nallow.x = "abroad"', "another rule or list"),
        ("review = 0.9\ndecline = 0.5", "must not be above"),
        ("review = 50", "decisions.review"),
        ("review_capacity = 5\nreview_precision = 0.5", "not both"),
    ],
)
def test_mistakes_in_decisions_are_named(section, message):
    with pytest.raises(SpecError, match=message):
        parse_spec(f"{SPEC}[decisions]\n{section}")


def test_a_long_batch_gives_what_its_parts_give(model):
    rows, scorer = make_rows(32_000), Scorer(model)
    parts = [scorer.score(take(rows, slice(start, start + 8000))) for start in range(0, 32_000, 8000)]
    whole = scorer.score(rows)
    assert any(whole["reasons"].to_list())
    assert encode(whole) == encode(concat(parts))
