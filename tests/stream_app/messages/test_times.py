from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stream_app.spec import Duration, Time
from stream_app.values.times import format_times, times_from_numbers, times_from_text

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
OFFSETS = st.integers(-1439, 1439).map(lambda minutes: timezone(timedelta(minutes=minutes)))


def read(text, **rule):
    """The same from a message's list and from a file's series."""
    time = Time("at", **rule)
    listed, column = times_from_text([None, text], time), times_from_text(pl.Series([None, text]), time)
    assert np.array_equal(listed, column, equal_nan=True)
    return format_times(listed)[1]


@given(st.datetimes(datetime(2, 1, 1), datetime(9998, 1, 1), timezones=OFFSETS), st.sampled_from("T "))
def test_iso_agrees_with_the_standard_library(moment, separator):
    times = times_from_text([moment.isoformat(separator)], Time("at"))
    assert times.tolist() == [float((moment - EPOCH) // timedelta(microseconds=1))]
    assert times_from_text(format_times(times), Time("at")) == times


@pytest.mark.parametrize(
    ("text", "rule", "expected"),
    [
        ("2024-02-29", {}, "2024-02-29T00:00:00Z"),
        ("2024-03-01t12:00:00,123456789+0530", {}, "2024-03-01T06:30:00.123456Z"),
        ("2024-03-01 12:00:00 UTC", {"zone": "Asia/Kolkata"}, "2024-03-01T12:00:00Z"),
        ("2024-03-01 12:00", {"zone": "Asia/Kolkata"}, "2024-03-01T06:30:00Z"),
        ("2024-10-27 02:30", {"zone": "Europe/Paris"}, "2024-10-27T00:30:00Z"),
        ("2024-03-31 02:30", {"zone": "Europe/Paris"}, None),
        ("01/03/2024 12:00", {"format": "%d/%m/%Y %H:%M", "zone": "Asia/Kolkata"}, "2024-03-01T06:30:00Z"),
        ("01/03/2024 12:00 +0100", {"format": "%d/%m/%Y %H:%M %z"}, "2024-03-01T11:00:00Z"),
        ("2024-03-01T06:30Z", {"format": "%d/%m/%Y"}, "2024-03-01T06:30:00Z"),
        ("2024-03-13", {"format": "%Y-%d-%m"}, None),
        ("25", {"unit": Duration("1h")}, "1970-01-02T01:00:00Z"),
    ],
)
def test_written_forms(text, rule, expected):
    assert read(text, **rule) == expected


@pytest.mark.parametrize(
    "text",
    [
        *[
            "",
            "2023-02-29",
            "2024-04-31",
            "2024-13-01",
            "0000-01-01",
            "2024-3-1",
            "2024-03-01T",
            "inf",
            "NaN",
        ],
        *[f"2024-03-01T{clock}" for clock in ("24:00", "12", "12:60", "12:00:00.", "12:00+5", "12:00Zx")],
        "2024-03-01T12:00 ",
        "2024-03-0é",
    ],
)
def test_what_is_not_a_time(text):
    assert read(text) is None


def test_a_number_follows_the_format_if_there_is_one():
    times = times_from_numbers(np.array([20240301.0, 1.5, np.nan]), Time("at", format="%Y%m%d"))
    assert format_times(times) == ["2024-03-01T00:00:00Z", None, None]
