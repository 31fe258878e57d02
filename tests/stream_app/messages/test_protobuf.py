"""Schemas that a registry gives as text, with bodies written out by hand."""

import json

import pytest

from stream_app.messages.protobuf import protobuf_codec

SCHEMA = """syntax = "proto3"; package shop;
import "shop/card.proto"; import "confluent/type/decimal.proto"; import "confluent/meta.proto";
import "google/type/money.proto"; import "google/type/date.proto"; import "google/protobuf/wrappers.proto";
message Order {
  message Payment {
    Card card = 1;
    confluent.type.Decimal amount = 2 [(confluent.field_meta) = { doc: "gross" }];
    google.type.Money fee = 3;
    google.type.Date day = 4;
    google.protobuf.BoolValue gift = 5;
    map<string, string> tags = 6;
    optional int32 tries = 7;
    int32 parts = 8;
    Payment earlier = 9;
  }
}"""
CARD = {"shop/card.proto": 'syntax = "proto3"; package shop; message Card { uint64 id = 1; }'}
NESTED = b"\4\0\0"  # two steps: the first message, and its first


def field(number, content):
    return bytes([number << 3 | 2, len(content)]) + content


def test_each_kind_of_value_becomes_the_json_that_a_producer_would_write():
    body = field(1, b"\x08" + b"\xff" * 9 + b"\1") + field(
        2, field(1, (-1234).to_bytes(2, signed=True)) + b"\x18\2"
    )
    body += (
        field(3, field(1, b"EUR") + b"\x10\3\x18\5") + field(4, b"\x08\xe8\x0f\x10\2\x18\x1d") + field(5, b"")
    )
    body += field(6, field(1, b"k") + field(2, b"v")) + field(9, b"")
    transcode = protobuf_codec(SCHEMA, CARD)
    assert json.loads(transcode(NESTED + body)) == {
        "card": {"id": 2**64 - 1},
        "amount": -12.34,
        "fee": {"amount": 3.000000005, "currency_code": "EUR"},
        "day": "2024-02-29",
        "gift": False,
        "tags": {"k": "v"},
        "parts": 0,
        "earlier": {"tags": {}, "parts": 0},
    }
    with pytest.raises(ValueError, match="message type that the schema lacks"):
        transcode(b"\2\2")


@pytest.mark.parametrize(
    ("references", "cause"), [({}, "card.proto"), ({"../card.proto": "x;"}, "relative file name")]
)
def test_a_schema_that_cannot_be_compiled_says_why(references, cause):
    with pytest.raises(ValueError, match=cause):
        protobuf_codec(SCHEMA, references)
