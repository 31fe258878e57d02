"""Every Parquet type is read exactly, or refused."""

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from stream_app.errors import InputError

CARD = UUID("123e4567-e89b-12d3-a456-426614174000")
NOON, NOON_S = datetime(2024, 1, 1, 12, tzinfo=UTC), 1_704_110_400
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


@pytest.fixture
def value(read):
    """What one value of a type is read as, beside a column of another type that nothing reads."""

    def read_value(name, value, type, **options):
        column = pa.array([value], type)
        table = {"at": [NOON], "account": ["a"], "amount": [1.0], "unread": [[timedelta(1)]], name: column}
        pq.write_table(pa.table(table), path := read.folder / "in.parquet", **options)
        return read(path)["seconds" if name == "at" else name].item()

    return read_value


@pytest.mark.parametrize("store_schema", [True, False])
@pytest.mark.parametrize(
    ("name", "given", "type", "expected"),
    [
        *[("account", 7, type, "7") for type in INTEGERS],
        *[("amount", 7, type, 7) for type in INTEGERS],
        ("account", 2**64 - 1, pa.uint64(), str(2**64 - 1)),
        ("account", 2**32 - 1, pa.uint32(), str(2**32 - 1)),
        ("account", 7.0, pa.float64(), "7"),
        ("account", 7.0, pa.float32(), "7"),
        *[("account", Decimal(7), type, "7") for type in (pa.decimal128(38, 10), pa.decimal32(5, 2))],
        ("account", Decimal(700), pa.decimal64(12, 0), "700"),
        ("account", Decimal(10**30 + 1), pa.decimal128(38, 2), str(10**30 + 1)),
        ("account", CARD.bytes, pa.uuid(), str(CARD)),
        *[("account", "Zoë", type, "Zoë") for type in (pa.string(), pa.large_string(), pa.string_view())],
        *[("account", b"abc", type, "abc") for type in (pa.binary(), pa.large_binary(), pa.binary(3))],
        ("account", "abc", pa.dictionary(pa.int8(), pa.string()), "abc"),
        ("amount", Decimal("0.1234567890123456789"), pa.decimal128(38, 19), 0.1234567890123456789),
        ("amount", 0.1, pa.float32(), float(np.float32(0.1))),
        ("amount", np.float16(1.5), pa.float16(), 1.5),
        ("amount", b"12.50", pa.binary(), 12.5),
        ("note", '{"a": 1}', pa.json_(), '{"a": 1}'),
        ("note", True, pa.bool_(), "true"),
        ("note", None, pa.null(), None),
        ("note", date(2024, 1, 2), pa.date32(), "2024-01-02"),
        *[("note", time(9, 5), type, "09:05:00") for type in (pa.time32("ms"), pa.time64("ns"))],
        *[("at", NOON, pa.timestamp(unit, "UTC"), NOON_S) for unit in ("s", "ms", "us", "ns")],
        *[
            ("at", NOON, pa.timestamp("us", zone), NOON_S)
            for zone in (None, "+05:30", "-03:00", "Asia/Tokyo")
        ],
        *[("at", NOON.date(), type, NOON_S - 43_200) for type in (pa.date32(), pa.date64())],
        ("at", b"2024-01-01T12:00Z", pa.binary(), NOON_S),
        ("at", Decimal(NOON_S) + Decimal("0.5"), pa.decimal128(20, 3), NOON_S + 0.5),
    ],
)
def test_a_type_is_read_exactly(value, name, given, type, expected, store_schema):
    assert value(name, given, type, store_schema=store_schema) == expected


def test_older_forms_are_read_exactly(value):
    for moment in NOON, datetime(9999, 12, 31, tzinfo=UTC):
        found = value("at", moment, pa.timestamp("us"), use_deprecated_int96_timestamps=True)
        assert found == moment.timestamp()
    assert value("amount", Decimal("-1.25"), pa.decimal128(9, 2), store_decimal_as_integer=True) == -1.25
    assert value("at", NOON, pa.timestamp("ms"), version="1.0") == NOON_S


@pytest.mark.parametrize(
    ("name", "given", "type", "reason"),
    [
        ("account", 2.0**24, pa.float32(), "lost no digits"),
        ("account", 2.0**53, pa.float64(), "lost no digits"),
        ("account", b"\xff" * 16, pa.binary(16), "not binary data"),
        ("account", Decimal(7), pa.decimal256(50, 0), "DECIMAL of 50 digits"),
        ("account", [1], pa.list_(pa.int8()), "cannot be read as id"),
        ("account", [("a", 1)], pa.map_(pa.string(), pa.int8()), "cannot be read as id"),
        ("amount", timedelta(1), pa.duration("ms"), "cannot be read as number"),
        ("amount", NOON, pa.timestamp("us"), "cannot be read as number"),
        ("amount", True, pa.bool_(), "expected a finite number"),
        ("amount", NOON.date(), pa.date32(), "expected a finite number"),
        ("at", time(9), pa.time64("us"), "expected an ISO 8601 time"),
        ("at", 2**62, pa.timestamp("us"), "expected an ISO 8601 time"),
        ("at", 2**30, pa.date32(), "expected an ISO 8601 time"),
    ],
)
def test_a_type_that_cannot_be_exact_is_refused(value, name, given, type, reason):
    with pytest.raises(InputError, match=reason):
        value(name, given, type)


@pytest.mark.parametrize(
    ("kind", "annotation"),
    [
        ("BSON", b"\x25\x28\x4c\xdc"),
        ("INTERVAL", b"\x25\x2a\x4c\xcc"),
    ],
)
def test_bytes_that_stand_for_something_else_are_not_taken_for_text(read, kind, annotation):
    """PyArrow writes none of these, so the footer's marks for JSON are changed to theirs."""
    table = {"at": [NOON], "account": pa.array(["7"], pa.json_()), "amount": [1]}
    pq.write_table(pa.table(table), path := read.folder / "in.parquet", store_schema=False)
    path.write_bytes(path.read_bytes().replace(b"account\x25\x26\x4c\xcc", b"account" + annotation))
    with pytest.raises(InputError, match=f"has the Parquet type {kind}"):
        read(path)


def test_a_decimal_id_and_a_json_number_are_one_account(read):
    table = {"at": [NOON], "account": pa.array([Decimal(7)], pa.decimal128(38, 10)), "amount": [1]}
    pq.write_table(pa.table(table), path := read.folder / "a.parquet")
    later = read.file('{"at": "2024-01-02", "account": 7, "amount": 1}', "b.jsonl")
    assert read([path, later])["account"].to_list() == ["7", "7"]
