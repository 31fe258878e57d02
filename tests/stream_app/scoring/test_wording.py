from types import SimpleNamespace
from typing import get_args

import numpy as np
import pytest

from stream_app.batch.columns import Text
from stream_app.errors import SpecError
from stream_app.model.drift import profile_of
from stream_app.scoring.wording import in_words, meaning
from stream_app.spec import parse_spec
from stream_app.spec.sections import Aggregation

SPEC = """
[events]
id = "id"
time = "at"
label = "fraud"

[fields]
card_id = "id"
payee = "id"
channel = "category"
amount = "number"
abroad = "bool"
opened = "time?"

[streams.logins]
time = "login_at"
fields = { card_id = "id", ok = "bool" }

[history]
burst = { by = "card_id", agg = "count", window = "2h" }
settled = { by = "payee", agg = "count", window = "7d", lag = "1d" }
reports = { stream = "frauds", by = "payee", agg = "count" }
failures = { stream = "logins", by = "card_id", agg = "count", window = "1h", where = "not ok" }
received = { by = "payee", match = "card_id", agg = "sum", of = "amount", window = "90m" }
usual = { by = "card_id", agg = "mean", of = "amount" }
idle = { by = "card_id", agg = "since_last" }
known = { by = "card_id", agg = "seen", of = "payee" }

[derived]
ratio = "amount / usual"
is_round = "amount % 100 = 0"
"""
ROWS = 101
COUNTS, STEPS = np.repeat([0.0, 1, 9], [70, 28, 3]), np.arange(ROWS, dtype=float)


def words(name, value, trained, extra=""):
    spec = parse_spec(f'{SPEC}\n[model]\ninputs = ["{name}"]\n{extra}')
    profile = profile_of(spec, {name: trained}, np.zeros(ROWS))
    return in_words(SimpleNamespace(spec=spec, profile=profile), name, value)


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("burst", 6.0, "6 transactions for this card in the last 2 hours"),
        ("burst", 1.0, "1 transaction for this card in the last 2 hours"),
        ("burst", None, "transactions for this card in the last 2 hours: missing"),
        ("settled", 1200.0, "1,200 transactions for this payee in the 7 days up to 1 day ago"),
        ("reports", 1.0, "1 fraud report for this payee"),
        ("failures", 3.0, "3 logins for this card in the last hour (not ok)"),
        ("known", 0.0, "0 transactions with this payee for this card"),
        (
            "received",
            0.1 + 0.2,
            "total amount of transactions whose payee is this card in the last 1.5 hours: 0.3",
        ),
        ("ratio", 3.14159, "amount over mean amount of transactions for this card: 3.14"),
        ("amount", 1234567.89, "amount: 1,234,567.89"),
    ],
)
def test_a_number_is_put_in_words_beside_the_usual_range(name, value, expected):
    assert words(name, value, COUNTS) == f"{expected}; usually 0 to 1"


@pytest.mark.parametrize(
    ("name", "value", "trained", "expected"),
    [
        ("amount", 5.0, STEPS, "amount: 5; usually 10 to 90"),
        ("amount", 5.0, STEPS * 0, "amount: 5; usually 0"),
        ("amount", 5.0, np.where(STEPS < 60, np.nan, STEPS), "amount: 5; usually missing"),
        ("is_round", True, (STEPS > 97) * 1.0, "is round: yes; usually no"),
        ("abroad", False, STEPS % 2, "abroad: no"),
        ("opened", 86400e6, STEPS, "opened: 1970-01-02 00:00:00 UTC"),
        ("opened", 1e300, STEPS, "opened: out of range"),
        ("channel", "{web}", Text.of(["shop"] * 60 + ["web"] * 41), "channel: {web}; usually shop"),
        ("channel", "web", Text.of(["a", "b", "c", "d"] * 25 + ["e"]), "channel: web"),
        (
            "idle",
            45.0,
            STEPS * 3600,
            "time since the latest transaction for this card: 45 seconds; usually 10 hours to 3.75 days",
        ),
    ],
)
def test_each_kind_of_value_has_its_own_words(name, value, trained, expected):
    assert words(name, value, trained) == expected


def test_descriptions_name_features_fields_and_streams():
    described = '[descriptions]\ntransactions = "payments"\ncard_id = "{wallet}"\nsettled = "old business"'
    assert words("burst", 1.0, COUNTS, described).startswith(
        "1 payment for this {wallet} in the last 2 hours"
    )
    assert words("settled", 4.0, COUNTS, described) == "old business: 4; usually 0 to 1"


def test_a_description_of_nothing_is_refused():
    with pytest.raises(SpecError, match=r"descriptions: 'brust' is not declared; did you mean 'burst'"):
        parse_spec(f'{SPEC}\n[descriptions]\nbrust = "a burst"')


def test_no_two_aggregations_read_alike():
    lines = [f'{agg}_x = {{ by = "card_id", agg = "{agg}", of = "amount" }}' for agg in get_args(Aggregation)]
    spec = parse_spec(SPEC.replace("[history]", "\n".join(["[history]", *lines])))
    assert len({meaning(spec, f"{agg}_x") for agg in get_args(Aggregation)}) == len(lines)
