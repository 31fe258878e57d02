import json

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from hitherto.cli import application
from hitherto.training.audit.alone import restating
from hitherto.training.audit.run import audit
from hitherto.training.simulate import simulate
from stream_app.batch.columns import Text
from stream_app.spec import load_spec, parse_spec

BASE = """
[events]
time = { field = "step", unit = "1h" }
label = "isFraud"
[history]
recent = { by = "nameOrig", agg = "count", window = "2h" }
usual = { by = "nameOrig", agg = "mean", of = "amount" }
[fields]
type = "category"
amount = "number"
nameOrig = "id"
"""


def spec_with(kind, *, through=None, accept=()):
    """A quick spec with one more field, `planted`, as an input or behind a derived one."""
    return parse_spec(f"""{BASE}planted = "{kind}"
[derived]
reader = "{through or "amount / usual"}"
[model]
inputs = {["type", "amount", "recent", "reader"] + ["planted"] * (through is None)}
params = {{ max_iter = 8, learning_rate = 0.6 }}
[audit]
accept = {list(accept)}
""")


@pytest.fixture(scope="module")
def clean():
    return simulate(16_000, seed=2)


def chance(frame, seed=0):
    return pl.Series(np.random.default_rng(seed).random(frame.height))


FRAUD = pl.col("isFraud") == 1


def status(frame):
    return pl.when(FRAUD.any().over("nameOrig")).then(pl.lit("suspended")).otherwise(pl.lit("active"))


LEAKS = {
    "today's account status": ("category", status),
    "a refund flag": ("bool", lambda frame: chance(frame) < pl.when(FRAUD).then(0.85).otherwise(0.01)),
    "a copy with flipped values": ("bool", lambda frame: FRAUD ^ (chance(frame) < 0.05)),
    "a copy with noise added": ("number", lambda frame: pl.col("isFraud") + 1.1 * chance(frame)),
    "a copy in a narrow range": ("number", lambda f: pl.when(FRAUD).then(0.5).otherwise(chance(f))),
    "a value missing only for frauds": ("number?", lambda frame: pl.when(~FRAUD).then(chance(frame))),
    "a customer's mean amount": ("number", lambda _: pl.mean("amount").over("nameOrig").round(2)),
    "a customer's fraud rate": ("number", lambda _: pl.mean("isFraud").over("nameOrig")),
    "a ratio to that mean": ("number", lambda _: pl.col("amount") / pl.mean("amount").over("nameOrig")),
    "a customer's count": ("number", lambda _: pl.len().over("nameOrig")),
}


@pytest.mark.parametrize("leak", LEAKS)
def test_a_planted_leak_is_caught_and_named(clean, leak):
    kind, plant = LEAKS[leak]
    result = audit(clean.with_columns(planted=plant(clean)), spec_with(kind))
    assert {finding.features for finding in result.findings if finding.level == "leak"} == {("planted",)}
    assert result.pr_auc["without_suspects"] is not None


def test_a_future_mean_is_traced_through_a_derived_input(clean):
    frame = clean.with_columns(planted=pl.mean("amount").over("nameOrig"))
    [finding] = audit(frame, spec_with("number", through="planted / usual")).findings
    assert finding.features == ("planted", "reader")
    assert "mean of amount" in finding.message


def test_a_weak_refund_flag_is_a_warning(clean):
    frame = clean.with_columns(planted=chance(clean) < pl.when(FRAUD).then(0.6).otherwise(0.02))
    [finding] = audit(frame, spec_with("bool")).findings
    assert (finding.level, finding.features) == ("warning", ("planted",))


HONEST = {
    "a running mean": lambda _: (pl.col("amount").cum_sum() / pl.col("amount").cum_count()).over("nameOrig"),
    "a rare fixed trait": lambda _: pl.col("nameOrig").str.ends_with("77").cast(float),
    "a habit estimated elsewhere": lambda _: (
        pl.mean("amount").over("nameOrig") * (0.7 + pl.col("nameOrig").str.tail(2).cast(int) * 0.006)
    ),
}


@pytest.mark.parametrize("column", HONEST)
def test_an_honest_column_raises_no_alarm(clean, column):
    assert audit(clean.with_columns(planted=HONEST[column](clean)), spec_with("number")).findings == []


@pytest.mark.parametrize("name", ["paysim-full", "paysim-preauth"])
def test_clean_simulated_data_raises_no_alarm(clean, name):
    assert audit(clean, load_spec(name)).findings == []


def test_an_exact_copy_is_too_good_and_dominates_until_accepted(clean):
    frame = clean.with_columns(planted=FRAUD)
    result = audit(frame, spec_with("bool"))
    assert [finding.check for finding in result.findings] == ["restates_label", "too_good", "dominates"]
    assert result.pr_auc["without_suspects"] < 0.8 < result.pr_auc["time_ordered"]
    accepted = audit(frame, spec_with("bool", accept=["planted"]))
    assert (accepted.findings, accepted.accepted) == ([], result.findings)


def test_group_folds_show_a_model_that_recognises_accounts(clean):
    number = pl.col("nameOrig").str.tail(3).cast(int)
    bad = (number % 10 == 0) & (chance(clean) < 0.6)
    result = audit(clean.with_columns(isFraud=bad, planted="nameOrig"), spec_with("id"))
    assert result.pr_auc["unseen_accounts"] < 0.2 < 0.5 < result.pr_auc["shuffled"]
    assert ("memorises_accounts", ("planted",)) in [
        (found.check, found.features) for found in result.findings
    ]


def test_an_id_does_not_restate_the_label_through_its_own_burst():
    labels = np.repeat(np.arange(400) % 10 == 0, 5).astype(float)
    assert restating(Text.of([str(row // 5) for row in range(2000)]), labels) is None
    assert "'yes'" in str(restating(Text.of(["yes" if label else None for label in labels]), labels))


def test_frauds_at_both_extremes_restate_the_label():
    values = np.random.default_rng(0).normal(size=5000)
    assert restating(values, (np.abs(values) > 2.3).astype(float)).condition.startswith("a value up to -2.3")


def test_the_command_names_paysims_emptied_accounts(shared):
    data = shared / "data/paysim/all_frauds_743_steps.csv"
    result = CliRunner().invoke(application(), ["audit", str(data), "--spec", "paysim-full", "--json"])
    leaks = [found for found in json.loads(result.stdout)["findings"] if found["level"] == "leak"]
    assert result.exit_code == 1
    assert ["amount_to_oldbalanceOrg_ratio"] in [found["features"] for found in leaks]
