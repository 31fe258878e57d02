import numpy as np
import pytest

from stream_app.batch.columns import Text, take
from stream_app.model.drift import Presence, Tally, profile_of
from tests.stream_app.model.helpers import fit, make_rows, save


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save(tmp_path_factory.mktemp("model"), fit())


def tally_of(model, rows, **options):
    tally = Tally(model.profile)
    tally.add(rows | {"score": model.predict(rows)}, **options)
    return tally


def alarms(model, rows):
    return {shift.name: shift for shift in tally_of(model, rows).shifts() if shift.alarm}


@pytest.mark.parametrize("count", [0, 3, 200, 1000, 20_000])
def test_unshifted_traffic_raises_no_alarm(model, count):
    for seed in range(1, 6):
        assert alarms(model, make_rows(count, seed)) == {}


def test_amounts_in_cents_are_flagged_by_name(model):
    rows = make_rows(1000, seed=1)
    found = alarms(model, rows | {"amount": rows["amount"] * 100})
    assert found.keys() == {"score", "amount"}
    assert found["amount"].why.startswith("100% of values are above 1")


def test_a_field_that_goes_missing_is_flagged(model):
    rows = make_rows(1000, seed=1)
    rows["age"][:600] = np.nan
    shift = alarms(model, rows)["age"]
    assert shift.missing == np.isnan(rows["age"]).mean()
    assert shift.trained_missing == np.isnan(make_rows(3000)["age"]).mean()


@pytest.mark.parametrize(("left", "flagged"), [(0, True), (50, True), (500, False)])
def test_an_input_that_may_move_may_not_go_missing(model, left, flagged):
    rows = make_rows(1000, seed=1)
    rows["payments"][left:] = np.nan
    assert not model.profile.distributions["payments"].steady
    assert ("payments" in alarms(model, rows)) == flagged


@pytest.mark.parametrize(
    ("rows", "trained", "vanished"), [(200, 0.3, True), (200, 0.01, False), (20, 1, False), (10**5, 0, False)]
)
def test_a_rare_input_needs_more_rows_to_be_missed(rows, trained, vanished):
    assert Presence("device", rows, 0, trained).vanished == vanished


def test_a_new_category_is_flagged(model):
    rows = make_rows(1000, seed=1)
    rows["channel"] = Text.of(["WEB"] * 200 + rows["channel"].to_list()[200:])
    shift = alarms(model, rows)["channel"]
    assert (shift.unseen, shift.trained_unseen) == (0.2, 0)
    assert shift.why == "20% of values are unseen, against 0% in training"


def test_an_all_history_count_may_grow(model):
    rows = make_rows(1000, seed=1)
    shifts = {
        shift.name: shift for shift in tally_of(model, rows | {"payments": rows["payments"] + 50}).shifts()
    }
    assert shifts["payments"].psi > 1
    assert not shifts["payments"].alarm


def test_a_night_may_differ_from_the_day_but_a_whole_day_may_not(model):
    def with_nights(count, seed, night):
        rows = make_rows(count, seed)
        return rows | {"amount": rows["amount"] * np.where(night, 3, 1)}

    days = with_nights(32_000, 0, np.arange(32_000) % 4000 < 500)
    days = {name: days[name] for name in model.spec.model.inputs}
    profile = profile_of(model.spec, days, model.predict(days))
    for count, expected in (500, []), (8000, ["amount"]):
        tally = Tally(profile)
        tally.add(with_nights(count, 1, True))
        assert [shift.name for shift in tally.shifts() if shift.alarm] == expected


def test_batches_add_up_and_match_a_plain_histogram(model):
    rows = make_rows(900, seed=2)
    rows["score"] = model.predict(rows)
    tally = Tally(model.profile)
    for span in slice(1), slice(1, 500), slice(500, None):
        tally.add(take(rows, span))
    edges, _, shares = tally.score_histogram()
    assert shares == (np.histogram(rows["score"], [0, *edges])[0] / 900).tolist()
    assert tally.shifts() == tally_of(model, rows).shifts()


def test_sampling_and_forgetting(model):
    tally = tally_of(model, make_rows(5000), limit=400)
    tally.decay(0.5)
    assert {tally.rows, *(shift.rows for shift in tally.shifts())} == {200}
