import json
import time

import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from hitherto.training.files import blocks
from hitherto.training.files.rejects import Rejects
from hitherto.training.replay import read_events
from stream_app.errors import InputError
from stream_app.messages import Decoder

NOON = 1_706_702_400  # 2024-01-31T12:00Z


def table(separator=",", **columns):
    size = len(next(iter(columns.values())))
    frame = pl.DataFrame({"at": range(size), "account": "a", "amount": 1} | columns)
    return frame.write_csv(separator=separator)


@pytest.mark.parametrize(
    ("fraud", "genuine"), [("1", "0"), ("1.0", "0.0"), ("TRUE", "false"), ("Yes", "No"), ("FRAUD", "GENUINE")]
)
def test_labels_and_a_blank_one_is_not_zero(read, fraud, genuine):
    assert read(table(fraud=[fraud, genuine, None]))["_label"].to_list() == [1, 0, None]


def test_other_labels_are_listed_in_the_spec(read):
    text = table(fraud=["Lost", "won", "open", "2"])
    with pytest.raises(InputError, match=r"fraud = \[\.\.\.\].*got 'Lost'"):
        read(text)
    listed = '[input]\nfraud = ["lost", 2]\ngenuine = ["Won"]\nunknown = ["open"]'
    assert read(text, listed)["_label"].to_list() == [1, 0, None, 1]


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["$1,234.50", "$7", "-$3.25", "$-3.25", "($3.25)"], [1234.5, 7, -3.25, -3.25, -3.25]),
        (["1.234,50 €", "12,5 €", "1.234", "7 EUR"], [1234.5, 12.5, 1234, 7]),
        (["1\u00a0234,5", "R$ 0,125", "3,5-"], [1234.5, 0.125, -3.5]),
        (["1'234.50", "CHF 2.5", "\u22121e3"], [1234.5, 2.5, -1000]),
        (["1,234", "1,234,567", "₹1,23,456"], [1234, 1234567, 123456]),
        (["1.234", "12"], [1.234, 12]),
    ],
)
def test_amounts_as_people_write_them(read, cells, numbers):
    assert read(table(amount=cells))["amount"].to_list() == numbers


@pytest.mark.parametrize(("cell", "separator"), [("1,234", ","), ("1.234", ";")])
def test_an_ambiguous_amount_names_the_spec_line_that_settles_it(read, cell, separator):
    text = table(separator, amount=["5", cell])
    with pytest.raises(InputError, match=rf"line 3: amount '{cell}' could be .*`decimal = "):
        read(text)
    amounts = {mark: read(text, f'[input]\ndecimal = "{mark}"')["amount"][1] for mark in ".,"}
    assert amounts.pop(cell[1]) == 1.234
    assert list(amounts.values()) == [1234]


@pytest.mark.parametrize("first", [["1,5"] * 9, ["1.5"] * 9, ["1.500"] * 9])
def test_a_column_keeps_its_decimal_mark_from_block_to_block(read, monkeypatch, first):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 40)
    other = "$2.5" if "," in first[0] else "2,5"
    events = read(table(amount=first + ["3"] * 20 + [other] + ["3"] * 20))
    assert set(events["amount"]) == {1.5, 3}
    assert list(read.rejected) == [31]


def test_under_a_decimal_comma_a_plain_dot_is_read_unless_it_could_be_for_thousands(read):
    comma = '[input]\ndecimal = ","'
    assert read(table(amount=["1,5", "2.5", "2.500"]), comma)["amount"].to_list() == [1.5, 2.5, 2500]
    with pytest.raises(InputError, match=r"line 3: amount '2\.500' has a thousands separator"):
        read(table(amount=["2.5", "2.500"]), comma)


def test_values_that_are_no_number_are_rejected(read):
    cells = ["abc", "NaN", "1e999", "inf", "12k", "1.2.3", "about 5", None, "2.5"]
    assert read(table(amount=cells))["amount"].to_list() == [2.5]
    assert list(read.rejected) == list(range(2, 10))
    assert all(reason.startswith("amount: expected") for reason in read.rejected.values())


def test_six_bad_json_lines_and_a_good_one(read):
    amounts = [b'"abc"', b"NaN", b"1e999"]
    lines = [b'{"at": 1, "account": "a", "amount": %s}' % amount for amount in amounts]
    lines += [
        b"null",
        b'{"at": 1, "account": "\xff", "amount": 1}',
        b"[1]",
        b'{"at":1,"account":"a","amount":2}',
    ]
    assert read(read.file(b"\n".join(lines), "in.jsonl"))["amount"].to_list() == [2]
    assert list(read.rejected) == [1, 2, 3, 4, 5, 6]


def test_one_instant_however_it_is_written_and_whatever_the_machines_zone(read, monkeypatch):
    written = ["2024-01-31T17:30+05:30", "2024-01-31T12:00Z", "2024-01-31 12:00:00", f"{NOON}", f"{NOON}000"]
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "America/New_York")
        time.tzset()
        seconds = read(table(at=written))["seconds"].to_list()
    time.tzset()
    assert seconds == [NOON] * 5
    zoned = read(table(at=written), time='{ field = "at", zone = "Europe/Paris" }')
    assert zoned["seconds"].to_list() == [NOON - 3600] + [NOON] * 4


@pytest.mark.parametrize(
    "cell",
    [
        "31/01/2024 12:00",
        "1/31/2024 12:00 PM",
        "31.01.2024 12:00:00",
        "2024/01/31 12:00",
        "31 Jan 2024 12:00",
    ],
)
def test_dates_that_can_be_read_in_one_way_only(read, cell):
    assert read(table(at=[cell]))["seconds"].to_list() == [NOON]


def test_one_day_past_the_twelfth_settles_the_order_and_otherwise_the_spec_must(read):
    assert read(table(at=["01/02/2024 12:00", "31/01/2024 12:00"]))["seconds"].to_list() == [
        NOON,
        NOON + 86400,
    ]
    text = table(at=["01/02/2024 12:00"])
    with pytest.raises(InputError, match=r'day-first or month-first.*format = "%d/%m/%Y %H:%M"'):
        read(text)
    assert read(text, time='{ field = "at", format = "%d/%m/%Y %H:%M" }')["seconds"][0] == NOON + 86400


@pytest.mark.parametrize(
    ("cell", "message"), [("45322.5", "serial date"), ("20240131", "%Y%m%d"), ("31/01/24", "format")]
)
def test_dates_that_would_be_misread_are_refused(read, cell, message):
    with pytest.raises(InputError, match=message):
        read(table(at=[cell]))


def test_a_time_split_over_columns(read):
    assert read(table(day=["31/01/2024"], clock=["12:00"]), time='["day", "clock"]')["seconds"][0] == NOON
    parts = table(y=[2024], m=[1], d=[31], clock=["12:00"])
    assert read(parts, time='["y", "m", "d", "clock"]')["seconds"][0] == NOON


def test_ids_keep_every_digit_in_every_format(read, tmp_path):
    ids = ["007", "7", "9223372036854775807", "98765432109876543210"]
    records = [{"at": 1, "account": id, "amount": 1} for id in ["007", *map(int, ids[1:])]]
    pl.DataFrame({"at": 1, "account": ids, "amount": 1}).write_parquet(tmp_path / "text.parquet")
    pl.DataFrame({"at": 1, "account": [7, 2**63 - 1], "amount": 1}).write_parquet(tmp_path / "int.parquet")
    assert read(table(account=ids))["account"].to_list() == ids
    assert read(read.file("\n".join(map(json.dumps, records)), "in.jsonl"))["account"].to_list() == ids
    assert read(tmp_path / "text.parquet")["account"].to_list() == ids
    assert read(tmp_path / "int.parquet")["account"].to_list() == ids[1:3]
    assert read(table(account=["7.0", "7.5"]))["account"].to_list() == ["7", "7.5"]


def test_ids_that_have_been_rounded_are_refused(read):
    with pytest.raises(InputError, match=r"account: .*spreadsheet.*merges accounts, got '3.48702E\+14'"):
        read(table(account=["3.48702E+14"] * 11 + ["5"]))
    assert read(pl.DataFrame({"at": 1, "account": [7.0, 2.0**60], "amount": 1}))["account"].to_list() == ["7"]
    assert "lost no digits" in read.rejected[2]


def test_null_is_not_one_account(read):
    assert read(table(account=["NULL", "NA"]))["account"].to_list() == ["NA"]
    assert read(table(account=["NULL", "NA"]), '[input]\nmissing = ["NA"]')["account"].to_list() == ["NULL"]


VALUES = st.fixed_dictionaries(
    {
        "at": st.datetimes(timezones=st.none()).map(lambda at: at.replace(year=2024, day=1).isoformat())
        | st.integers(10**9, 10**13)
        | st.floats(1e9, 2e9),
        "account": st.integers(0, 10**22) | st.from_regex(r"[0-9A-Cé]{1,9}", fullmatch=True),
        "amount": st.floats(allow_nan=False, allow_infinity=False) | st.integers(-(10**20), 10**20),
        "flag": st.sampled_from([True, False, None, 1, 0, "yes"]),
    }
)


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(VALUES, min_size=1, max_size=5))
def test_files_and_messages_give_the_same_bits(read, records):
    spec = read.spec('flag = "bool?"')
    lines = [json.dumps(record) for record in records]
    live = Decoder(spec).decode([line.encode() for line in lines]).batch
    cells = pl.DataFrame({key: [str(record[key]) for record in records] for key in records[0]})
    text = cells.with_columns(pl.col("flag").replace("None", None)).write_csv()
    for file in read.file("\n".join(lines), "in.jsonl"), read.file(text):
        (batch,) = read_events(file, spec, rejects=Rejects())
        back = batch["_line"].argsort()
        assert batch["account"][back].to_list() == live["account"].to_list()
        for name in ("_time", "amount"):
            assert batch[name][back].tobytes() == live[name].tobytes()
        assert_array_equal(batch["flag"][back], live["flag"])
