import gzip
import io
import json
import sys
import zipfile
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import pandas as pd
import polars as pl
import pytest

from hitherto.training.replay import read_events
from stream_app.errors import InputError

FRAME = pl.DataFrame({"at": [1, 2], "account": ["a", "b"], "amount": [1.5, 2.0], "fraud": [True, None]})
ROWS = [(1, "a", 1.5, 1), (2, "b", 2, None)]


def rows(events):
    return events.select("seconds", "account", "amount", "_label").rows()


@pytest.mark.parametrize(
    ("name", "text"), [("in.CSV", FRAME.write_csv()), ("in.jsonl", FRAME.write_ndjson())]
)
def test_text_may_be_gzipped_or_zipped(read, tmp_path, name, text):
    with zipfile.ZipFile(tmp_path / "export.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, text)
        archive.writestr(f"__MACOSX/._{name}", "\0")
        archive.writestr("README.txt", "hello")
    for file in (
        read.file(text, name),
        read.file(gzip.compress(text.encode()), f"{name}.gz"),
        tmp_path / "export.zip",
    ):
        assert rows(read(file)) == ROWS


def test_frames(read):
    for frame in FRAME, FRAME.lazy(), FRAME.to_pandas(), FRAME.to_pandas().convert_dtypes().set_index("at"):
        assert rows(read(frame)) == ROWS


def test_typed_columns(read):
    noon = datetime(2024, 1, 31, 12, tzinfo=UTC)
    frame = pd.DataFrame(
        {
            "at": pd.Series([noon] * 2).dt.tz_convert("Asia/Tokyo"),
            "account": pd.Series([7, "007"], dtype=object),
            "amount": [Decimal("0.10"), Decimal("2")],
            "note": pd.Categorical(["x", None]),
        }
    )
    expected = [(noon.timestamp(), "7", 0.1, "x"), (noon.timestamp(), "007", 2, None)]
    for source in frame, pl.from_pandas(frame.astype({"account": str})):
        assert read(source).select("seconds", "account", "amount", "note").rows() == expected
    naive = FRAME.with_columns(at=noon.replace(tzinfo=None))
    assert (
        read(naive, time='{ field = "at", zone = "Asia/Tokyo" }')["seconds"][0] == noon.timestamp() - 9 * 3600
    )


def test_a_folder_is_read_in_name_order_without_its_other_files(read, tmp_path):
    read.file("at,account,amount\n1,second,1\n0,earliest,1\n", "days [1]/b.csv")
    read.file('{"at": 1, "account": "first", "amount": 1}', "days [1]/a.jsonl")
    FRAME.write_parquet(tmp_path / "days [1]/c.parquet")
    for name in "_SUCCESS", ".hidden.csv", "notes.txt", "out.csv.rejects.jsonl":
        read.file("junk", f"days [1]/{name}")
    assert read(tmp_path / "days [1]")["account"].to_list() == ["earliest", "first", "second", "a", "b"]


def test_nested_fields(read, tmp_path):
    records = [{"at": 1, "payer": {"card": {"id": 7}}, "amount": 1}, {"at": 2, "payer": None, "amount": 1}]
    pl.DataFrame(records).write_parquet(tmp_path / "in.parquet")
    for file in read.file("\n".join(map(json.dumps, records)), "in.jsonl"), tmp_path / "in.parquet":
        assert read(file, '[input.columns]\naccount = "payer.card.id"')["account"].to_list() == ["7"]
        assert read.rejected == {2: "account: expected a value, as the field is required"}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("in.xlsx", b"PK", "must end in .csv"),
        ("in.csv.gz", gzip.compress(FRAME.write_csv().encode())[:-12], "cannot be read"),
        ("in.csv.gz", b"at,account", "cannot be read"),
        ("in.zip", b"PK", "cannot be read"),
        ("in.parquet", b"PAR1 cut short", "cannot be read as Parquet"),
        ("in.jsonl", b'[{"at": 1}]', "is not JSON Lines"),
        ("in.jsonl", b'{"a":' * 999 + b"1" + b"}" * 999, "nested at most"),
        ("in.jsonl", b'{"at": 1, "acct": 1, "amount": 1}', r"no row has 'account'.*\[input.columns\]"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_file_is_named_with_the_cause(read, name, content, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read(read.file(content, name))


def with_bad_rows(good, bad):
    return "at,account,amount\n" + "1,a,1\n" * good + "1,,1\n" + "1,a,x\n" * (bad - 1)


@pytest.mark.parametrize(("good", "bad"), [(1, 10), (1089, 11)])
def test_a_few_invalid_rows_are_listed(read, good, bad):
    assert read(with_bad_rows(good, bad)).height == good
    assert list(read.rejected) == list(range(good + 2, good + bad + 2))


@pytest.mark.parametrize(("good", "bad"), [(0, 3), (1, 11), (1088, 11)])
def test_too_many_invalid_rows_fail_with_the_commonest_cause(read, good, bad):
    with pytest.raises(InputError, match=f"{bad} of the .*commonest cause, in {bad - 1}, .*amount: expected"):
        read(with_bad_rows(good, bad))
    assert len(read.rejected) == bad


def test_each_file_is_judged_alone_and_before_any_event_comes(read):
    files = [read.file(with_bad_rows(5000, 1), "a.csv"), read.file(with_bad_rows(50, 11), "b.csv")]
    with pytest.raises(InputError, match=r"b\.csv: 11 of"):
        next(read_events(files, read.spec()))


def test_a_clean_run_removes_the_list_of_an_earlier_one(read):
    read(with_bad_rows(5, 1))
    read(FRAME)
    assert not read.rejects.path.exists()


def test_without_a_place_for_them_rejects_are_a_warning(read):
    with pytest.warns(UserWarning) as caught:
        list(read_events(read.file(with_bad_rows(5, 2)), read.spec()))
    assert any("2 invalid rows" in str(warning.message) for warning in caught)


def test_as_in_a_message_a_fields_own_name_stands_in_for_an_absent_mapped_one(read):
    mapping = '[input.columns]\naccount = "payer.id"'
    assert rows(read(read.file(FRAME.write_ndjson(), "in.jsonl"), mapping)) == ROWS
    assert read(FRAME.with_columns(payer=pl.struct(id=pl.lit("z"))), mapping)["account"].to_list() == [
        "z",
        "z",
    ]


def test_standard_input_keeps_its_order_and_outlives_a_value_that_a_file_would_ask_about(read, monkeypatch):
    records = [
        {"at": at, "account": "a", "amount": amount} for at, amount in [(9, "1,234"), (5, 1), (2, "2.5")]
    ]
    data = "\n".join(map(json.dumps, records)).encode()
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(data))))
    assert read(Path("-")).select("seconds", "amount").rows() == [(5, 1), (2, 2.5)]
    assert list(read.rejected) == [1]
