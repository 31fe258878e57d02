"""Names and values as other programs put them in messages."""

import json

import pytest

from stream_app.batch.columns import TIME
from stream_app.messages import Decoder
from stream_app.spec import parse_spec

SPEC = '[events]\ntime = "at"\n[fields]\namount = "number"\ndevice_type = "category?"\n'


def decode(*changes, more=""):
    payloads = [json.dumps({"at": 0, "amount": 1} | change).encode() for change in changes]
    return Decoder(parse_spec(SPEC + more)).decode(payloads)


@pytest.mark.parametrize(
    "text",
    [
        "2024-01-01T13:00:00+01:00[Europe/Paris]",
        "2024-01-01T12:00Z[UTC]",
        "20240101T120000Z",
        "20240101T1730+0530",
        "20240101T120000.000",
    ],
)
def test_zoned_and_basic_times_are_read(text):
    assert decode({"at": text}).batch[TIME].tolist() == [1_704_110_400e6]


@pytest.mark.parametrize(
    "text", ["2024-01-01T12:00[Europe/Paris]", "2024-01-01T12:00Z]", "20240101T12", "20240101T12:00"]
)
def test_a_time_that_is_incomplete_is_refused(text):
    assert [reject.cause for reject in decode({"at": text}).rejects] == ["bad_value"]


@pytest.mark.parametrize("amount", ["BOI=", "AeJA", {"scale": 2, "value": "BOI="}])
def test_a_decimal_in_base64_names_debeziums_setting(amount):
    assert "decimal.handling.mode" in decode({"amount": amount}).rejects[0].reason


def test_a_record_is_read_by_its_own_keys_whatever_came_before():
    batch, _, (reject,) = decode(
        {"DeviceType": "a"},
        {"device": {"type": "b"}},
        {"device_type": "c", "DeviceType": "x"},
        {"DeviceType": "x", "deviceType": "y"},
        {},
    )
    assert batch["device_type"].to_list() == ["a", "b", "c", None]
    assert reject.row == 3 and "'DeviceType' and 'deviceType'" in reject.reason


def test_the_spec_says_what_is_missing():
    values = [{"device_type": value} for value in ("N/A", "-", -999, "-999.0")]
    batch = decode(*values, more='[input]\nmissing = ["-", "-999"]').batch
    assert batch["device_type"].to_list() == ["N/A", None, None, None]
