import json
from datetime import UTC, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stream_app.batch.columns import AT, STREAM, TIME, encode, length
from stream_app.messages import CAUSES, MAX_DEPTH, MAX_KEY_BYTES, MAX_RECORD_BYTES, Decoder
from stream_app.spec import parse_spec

SPEC = """
[events]
id = "id"
time = "at"
label = "fraud"
{events}

[fields]
account = "id"
amount = "number"
channel = "category?"
online = "bool?"
"""
GOOD = {"id": "t1", "at": "2024-03-01T06:30:00Z", "account": "a", "amount": 12.5}
INSTANT = datetime(2024, 3, 1, 6, 30, tzinfo=UTC).timestamp() * 1e6
DAY = 86_400e6


def decoder(more="", events="", stream="transactions"):
    return Decoder(parse_spec(SPEC.format(events=events) + more), stream)


def message(**changes):
    return json.dumps({key: value for key, value in (GOOD | changes).items() if value is not ...}).encode()


def test_six_bad_records_get_reasons_and_the_good_one_is_kept():
    batch, rows, rejects = decoder().decode(
        [
            message(amount="abc"),
            message(amount=float("nan")),
            message().replace(b"12.5", b"1e999"),
            None,
            message(unread="x").replace(b'"x"', b'"\xff"'),
            b"[1, 2]",
            message(),
        ]
    )
    assert rows.tolist() == [6]
    assert batch["amount"].tolist() == [12.5]
    assert [reject.row for reject in rejects] == [0, 1, 2, 3, 4, 5]
    assert [reject.cause for reject in rejects] == [*["bad_value"] * 3, "tombstone", "not_utf8", "not_object"]
    assert rejects[0].reason == "amount: expected a finite number, got 'abc'"
    assert all(reject.reason.startswith("amount: expected a finite number") for reject in rejects[:3])


def test_rows_and_rejects_keep_their_places_in_a_large_batch():
    bad = {0: None, 1024: b"{", 2047: message(amount=...), 2999: message(at="never")}
    batch, rows, rejects = decoder().decode([bad.get(row, message(amount=row)) for row in range(3000)])
    assert [reject.row for reject in rejects] == list(bad)
    assert batch["amount"].tolist() == rows.tolist() == [row for row in range(3000) if row not in bad]


def test_ids_keep_every_digit():
    ids = ["007", "7", 7, 7.0, 1234567890123456789, 10**30, "é+1"]
    expected = ["007", "7", "7", "7", "1234567890123456789", str(10**30), "é+1"]
    assert decoder().decode([message(account=id) for id in ids]).batch["account"].to_list() == expected
    assert [decoder().decode([message(account=id)]).batch["account"].to_list()[0] for id in ids] == expected


@pytest.mark.parametrize(
    ("field", "value"),
    [
        *[("account", v) for v in ("3.48702E+14", 1.2e18, 7.5, True, {}, "x" * (MAX_KEY_BYTES + 1))],
        *[("amount", v) for v in (True, "1,5", "inf", "1e999", "1_0", 10**400, [1])],
        *[("at", v) for v in ("yesterday", "2024-02-30", True, 1e300, [])],
        ("online", 2),
        ("online", "maybe"),
        ("channel", ["web"]),
    ],
)
def test_a_bad_value_is_named(field, value):
    _, rows, (reject,) = decoder().decode([message(), message(**{field: value}), message()])
    assert rows.tolist() == [0, 2]
    assert (reject.row, reject.cause) == (1, "bad_value")
    assert reject.reason.startswith(f"{field}: expected ")
    assert len(reject.reason) < 200


@pytest.mark.parametrize("nothing", [None, ..., ""])
def test_null_absent_and_empty_agree(nothing):
    batch = decoder().decode([message(channel=nothing, online=nothing)]).batch
    assert batch["channel"].to_list() == [None]
    assert np.isnan(batch["online"]).all()
    for field in GOOD:
        (reject,) = decoder().decode([message(**{field: nothing})]).rejects
        assert (reject.reason.split(":")[0], reject.cause) == (field, "missing_field")


@pytest.mark.parametrize("copies", [1, 100])
def test_numbers_have_the_same_bits_in_small_and_large_batches(copies):
    amounts = [-0.0, 2**53 + 1, 10**25, 0.1]
    batch = decoder().decode([message(amount=amount) for amount in amounts] * copies).batch
    assert batch["amount"].tobytes() == np.array([0.0, 2.0**53, 1e25, 0.1] * copies).tobytes()


def test_one_instant_however_it_is_written():
    times = ["2024-03-01T12:00+05:30", "2024-03-01T06:30Z", "2024-03-01 06:30:00", "1709274600"]
    times += [1709274600, 1709274600.0, 1709274600_000, 1709274600_000_000, 1709274600_000_000_000]
    batch = decoder().decode([message(at=time) for time in times]).batch
    assert batch[TIME].tolist() == batch[AT].tolist() == batch["at"].tolist() == [INSTANT] * len(times)


def test_limits_hold_at_their_edges():
    def nested(depth):
        return message(unread="?").replace(b'"?"', b"[" * (depth - 1) + b"]" * (depth - 1))

    def sized(size):
        return message(unread="x" * (size - len(message(unread=""))))

    inside = [nested(MAX_DEPTH), sized(MAX_RECORD_BYTES), message(a='\\"' + "[" * 99), message(a=[[]] * 99)]
    outside = [nested(MAX_DEPTH + 1), nested(100_000), sized(MAX_RECORD_BYTES + 1)]
    _, rows, rejects = decoder().decode(inside + outside)
    assert rows.tolist() == [0, 1, 2, 3]
    assert [reject.cause for reject in rejects] == ["too_deep", "too_deep", "too_large"]


def test_the_label_is_never_read():
    plain, labelled = (decoder().decode([m]).batch for m in (message(), message(fraud={"odd": 1})))
    assert encode(plain) == encode(labelled)


def test_renamed_and_nested_fields():
    columns = '[input.columns]\namount = "money.value"\naccount = "Card No"'
    nested = {"id": 1, "money": {"value": 12.5}, "amount": 99, "Card No": "a"}
    events = [nested | {"at": GOOD["at"]}, GOOD, GOOD | {"money": {"value": None}}]
    batch, _, rejects = decoder(columns).decode([json.dumps(event).encode() for event in events])
    assert (batch["amount"].tolist(), batch["account"].to_list()) == ([12.5] * 2, ["a"] * 2)
    assert batch[TIME].tolist() == [INSTANT] * 2
    assert [(reject.row, reject.cause) for reject in rejects] == [(2, "missing_field")]


def test_a_time_in_several_fields():
    spec = parse_spec(SPEC.format(events="").replace('"at"', '{ field = ["day", "clock"] }'))
    payloads = [message(day="2024-03-01", clock=clock) for clock in ("06:30", "noon", None)]
    batch, _, rejects = Decoder(spec).decode(payloads)
    assert batch[TIME].tolist() == [INSTANT]
    assert [reject.cause for reject in rejects] == ["bad_value", "missing_field"]
    assert rejects[0].reason.startswith("day and clock: expected an ISO 8601 time")


def test_a_fraud_report_takes_effect_when_it_became_known():
    reports = decoder(events='label_delay = "7d"\nlabel_time = "chargeback"', stream="frauds")
    known = [
        {},
        {"chargeback": "2024-03-03T06:30Z"},
        {"reported_at": "2024-03-02T06:30Z"},
        {"reported_at": 0},
    ]
    batch = reports.decode([message(**when) for when in known]).batch
    assert (batch[AT] - batch[TIME]).tolist() == [7 * DAY, 2 * DAY, DAY, 1]
    assert batch[STREAM].tolist() == [1] * 4
    (reject,) = decoder(stream="frauds").decode([message()]).rejects
    assert reject.reason.startswith("reported_at: expected the time")


def test_python_values_equal_their_json():
    event = {"id": np.str_("t1"), "at": pd.Timestamp("2024-03-01 12:00+05:30"), "account": np.int64(7)}
    event |= {"amount": Decimal("12.5"), "channel": pd.NA, "online": np.True_}
    others = [
        event | {"amount": np.float32(12.5), "channel": np.nan, "at": np.datetime64("2024-03-01T06:30")}
    ]
    batch, _, rejects = decoder().from_dicts([event, *others, event | {"amount": np.inf}, "text"])
    assert encode(batch) == encode(decoder().decode([message(account=7, online=True)] * 2).batch)
    assert [reject.cause for reject in rejects] == ["bad_value", "not_object"]


SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5)
VALUES = SCALARS | st.sampled_from([..., "7", "-0.0", "2024-03-01", "\ud800", [1], {"a": 1}])
CHANGES = st.dictionaries(st.sampled_from([*GOOD, "channel", "online"]), VALUES, max_size=2)
PAYLOADS = CHANGES.map(lambda changes: message(**changes)) | st.binary(max_size=8) | st.none()
SHARED = decoder()


@given(st.lists(PAYLOADS, max_size=8))
def test_each_record_has_one_outcome_whatever_its_neighbours(payloads):
    batch, rows, rejects = SHARED.decode(payloads)
    assert sorted([*rows, *(reject.row for reject in rejects)]) == list(range(len(payloads)))
    assert length(batch) == len(rows)
    for number, row in enumerate(rows):
        one = {name: column[number : number + 1] for name, column in batch.items()}
        assert encode(SHARED.decode([payloads[row]]).batch) == encode(one)
    for reject in rejects:
        assert reject.cause in CAUSES
        assert SHARED.decode([payloads[reject.row]]).rejects == [reject._replace(row=0)]
