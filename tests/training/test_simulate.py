import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

from hitherto.training import simulate as module
from hitherto.training.simulate import chunks, simulate
from stream_app.errors import InputError


@pytest.fixture(scope="module")
def frame():
    return simulate(100_000, seed=1)


@pytest.mark.parametrize("rows", [1, 7, 1234])
def test_a_seed_gives_exactly_the_same_rows(rows):
    assert simulate(rows, 3).height == rows
    assert simulate(rows, 3).equals(simulate(rows, 3))
    assert not simulate(rows, 3).equals(simulate(rows, 4))


def test_chunks_follow_each_other_in_time(monkeypatch):
    monkeypatch.setattr(module, "CHUNK_ROWS", 1000)
    parts = list(chunks(10_000))
    assert len(parts) > 5
    assert pl.concat(parts).height == 10_000
    assert pl.concat(parts)["step"].is_sorted()


def test_customers_return_and_a_few_merchants_are_busy(frame):
    assert frame["nameOrig"].n_unique() < frame.height / 20
    assert frame["nameDest"].value_counts()["count"].max() > frame.height / 50
    assert frame["isFraud"].mean() == pytest.approx(0.01)


def test_new_accounts_rarely_return():
    frame = simulate(100_000, new_accounts=True)
    assert frame["nameOrig"].n_unique() > 0.99 * frame.height
    assert frame["nameDest"].n_unique() == pytest.approx(0.43 * frame.height, rel=0.15)


def test_balances_say_nothing_about_the_label(frame):
    transfers = frame.filter(type="TRANSFER")
    for balance in ["oldbalanceOrg", "newbalanceOrig", "oldbalanceDest", "newbalanceDest"]:
        ratio = (transfers[balance] / transfers["amount"]).round(2)
        assert roc_auc_score(transfers["isFraud"], ratio) == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize(("rows", "seed"), [(0, 0), (10**10, 0), (10, -1)])
def test_impossible_requests_are_refused(rows, seed):
    with pytest.raises(InputError):
        simulate(rows, seed)
