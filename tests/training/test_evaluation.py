import numpy as np
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

from hitherto.training.dataset import DAY_US, SCORE, WEIGHT, thin
from hitherto.training.evaluation.folds import Fitted
from hitherto.training.evaluation.measures import Ranking, choose_thresholds, measure
from hitherto.training.evaluation.splits import hold_out, time_folds
from hitherto.training.pipeline import Recipe
from stream_app.batch.columns import LABEL, LABEL_TIME, TIME
from stream_app.model import Thresholds
from stream_app.spec import parse_spec
from stream_app.spec.decisions import Decisions


def spec_of(events=""):
    return parse_spec(
        f'[events]\ntime = "t"\nlabel = "y"\n{events}\n[fields]\nx = "number"\n[model]\ninputs = ["x"]'
    )


def test_figures_agree_with_scikit_learn_on_ties_and_weights():
    random = np.random.default_rng(0)
    scores, weights = random.random(500).round(1), random.integers(1, 9, 500).astype(float)
    labels = (random.random(500) < scores).astype(float)
    ranking = Ranking({SCORE: scores, LABEL: labels, WEIGHT: weights})
    expected = [
        score(labels, scores, sample_weight=weights) for score in (average_precision_score, roc_auc_score)
    ]
    assert [ranking.average_precision, ranking.roc_auc] == pytest.approx(expected)


@pytest.fixture
def ten_days():
    """A hundred rows a day. The 50 highest scores are frauds."""
    rank = np.arange(1000)
    return {SCORE: 1 - rank / 1000, LABEL: (rank < 50).astype(float), TIME: rank % 10 * DAY_US}


@pytest.mark.parametrize(
    ("settings", "alerts"),
    [({"review_rate": 0.2}, 200), ({"review_capacity": 8}, 80), ({"review_precision": 0.5}, 100), ({}, 55)],
)
def test_thresholds_follow_capacity_or_precision(ten_days, settings, alerts):
    chosen = choose_thresholds(Decisions(**settings), ten_days)
    assert (ten_days[SCORE] >= chosen.review).sum() == alerts
    assert (ten_days[SCORE] >= chosen.decline).sum() == 55


def test_rows_that_are_probably_genuine_are_not_declined(ten_days):
    ten_days[SCORE][50:] /= 100
    assert (ten_days[SCORE] >= choose_thresholds(Decisions(), ten_days).decline).sum() == 50


def test_a_thin_sample_of_genuine_rows_is_no_ground_for_declining(ten_days):
    ten_days[WEIGHT] = np.where(ten_days[LABEL] == 1, 1.0, 25.0)
    assert choose_thresholds(Decisions(), ten_days).decline is None


def test_a_precision_out_of_reach_declines_nothing(ten_days):
    ten_days[LABEL][3::2] = 0
    assert choose_thresholds(Decisions(), ten_days).decline is None


def test_reviewers_take_each_days_highest_scores(ten_days):
    daily = measure(ten_days, Decisions(review_capacity=20), Thresholds(None, None))["daily_review"]
    assert daily == {"capacity": 20, "precision": 0.25, "recall": 1}


def test_no_split_cuts_through_a_timestamp():
    rows = {TIME: np.repeat(np.arange(7.0), 100), LABEL: np.tile([1.0, 0, 0, 0], 175)}
    for split in [hold_out(spec_of(), rows, 0.2), *time_folds(spec_of(), rows)[0]]:
        assert rows[TIME][split.fit].max() < rows[TIME][split.judge].min()
        assert split.judge.sum() % 100 == split.fit.sum() % 100 == 0


def test_frauds_reported_after_the_test_starts_are_not_fitted_on():
    times = np.arange(100.0)
    labels = (times % 2 == 0).astype(float)
    reported = np.where(labels == 1, times + 5, np.nan)
    reported[10] = 95
    split = hold_out(spec_of('label_time = "r"'), {TIME: times, LABEL: labels, LABEL_TIME: reported}, 0.2)
    assert times[split.judge].min() == 80
    assert times[split.fit].tolist() == [time for time in range(75) if time != 10]


def test_folds_say_when_the_period_is_too_short_for_the_gap():
    rows = {TIME: np.linspace(0, 7 * DAY_US, 400), LABEL: np.tile([1.0, 0, 0, 0], 100)}
    folds, [note] = time_folds(spec_of('label_delay = "7d"'), rows)
    assert len(folds) == 3
    assert "no gap" in note


def test_a_sample_keeps_every_fraud_and_its_model_stays_calibrated():
    random = np.random.default_rng(0)
    x = random.random(100_000).round(1)
    rows = {"x": x, LABEL: (random.random(len(x)) < 0.02 * x).astype(float)}
    sample = thin(rows, 5000, seed=0)
    assert sample[LABEL].sum() == rows[LABEL].sum()
    assert sample[WEIGHT].sum() == pytest.approx(len(x))
    scores = Fitted(Recipe.of(spec_of()), sample).score(rows)[SCORE]
    assert scores.mean() == pytest.approx(rows[LABEL].mean(), rel=0.05)
