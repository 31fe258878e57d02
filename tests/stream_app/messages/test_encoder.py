import json

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stream_app.batch.columns import LABEL, OFFSET, PARTITION, Text, concat, encode, take
from stream_app.messages import MAX_RECORD_BYTES, Decoder, encode_events, encode_reject, encode_scores
from stream_app.messages.template import Gap, Template
from stream_app.spec import parse_spec
from tests.rejects import original_payload

SPEC = """
[events]
id = "id"
time = {time}
label = "fraud"
label_delay = "7d"

[fields]
account = "id"
amount = "number"
opened = "time?"
online = "bool?"

[reference.accounts]
by = "account"
time = "since"
fields = {{ tier = "category" }}

[history.payments]
by = "account"
agg = "count"

[model]
inputs = ["amount", "online", "payments"]
"""
PLAIN = parse_spec(SPEC.format(time='"at"'))


def scored(amount=1.5):
    return {
        "id": Text.of(["t1", 't"2']),
        "account": Text.of(["a", "b"]),
        "amount": np.array([amount, np.nan]),
        "online": np.array([1.0, np.nan]),
        "tier": Text.of(["gold", None]),
        "payments": np.array([0.0, 3.0]),
        "late": np.array([0.0, 1.0]),
        "score": np.array([0.1, 0.9]),
        "decision": Text.of(["approve", "review"]),
        "reasons": Text.of([None, '{"rules": ["big"], "features": []}']),
        "shadow_score": np.array([0.2, np.nan]),
        LABEL: np.array([0.0, 1.0]),
    }


def test_a_score_message():
    first, second = encode_scores(
        PLAIN, "m1", scored() | {PARTITION: np.array([0.0, 2.0]), OFFSET: np.array([7.0, 8.0])}
    )
    assert b'"features":{"amount":1.5,"online":true,"tier":"gold","payments":0}' in first
    assert json.loads(second) == {
        "id": 't"2',
        "score": 0.9,
        "decision": "review",
        "reasons": {"rules": ["big"], "features": []},
        "shadow_score": None,
        "model": "m1",
        "source": {"partition": 2, "offset": 8},
        "late": True,
        "features": {"amount": None, "online": None, "tier": None, "payments": 3},
    }


def test_a_message_does_not_depend_on_the_rest_of_its_batch():
    keyless = scored() | {"payments": np.array([2.0, np.nan])}
    for rows in (scored(), keyless):
        alone = [encode_scores(PLAIN, "m1", take(rows, slice(row, row + 1)))[0] for row in range(2)]
        assert list(encode_scores(PLAIN, "m1", concat([rows] * 50))) == alone * 50


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_floats_read_back_to_the_same_bits(amount):
    message = json.loads(encode_scores(PLAIN, "m1", scored(amount))[0])
    assert message["features"]["amount"].hex() == amount.hex()


@pytest.mark.parametrize(
    "payload",
    [None, b"", "é".encode(), b"\xff\xfe", b"\x00" * MAX_RECORD_BYTES, b'"' * MAX_RECORD_BYTES],
    ids=range(6),
)
def test_a_reject_keeps_its_payload(payload):
    reject = encode_reject("why", payload, 1, 2)
    assert original_payload(reject) == payload
    assert json.loads(reject)["source"] == {"partition": 1, "offset": 2}
    assert len(reject) <= 900_000


def test_a_payload_that_kafka_could_not_carry_is_cut_and_marked():
    reject = encode_reject("why", b"x" * 2_000_000, 1, 2)
    assert len(reject) <= 900_000
    assert json.loads(reject)["truncated"]
    assert original_payload(reject).startswith(b"x" * 600_000)


@pytest.mark.parametrize("stream", ["transactions", "frauds", "accounts"])
@pytest.mark.parametrize(
    ("time", "when", "columns"),
    [
        ('"at"', {"at": 1709274600.123456}, ""),
        ('{ field = "at", unit = "1h" }', {"at": 1 / 3}, ""),
        ('{ field = "at", format = "%d/%m/%Y", zone = "Asia/Tokyo" }', {"at": "01/03/2024"}, ""),
        ('{ field = ["day", "clock"] }', {"day": "2024-03-01", "clock": "06:30"}, ""),
        ('"at"', {"meta": {"ts": "2024-03-01"}}, 'at = "meta.ts"'),
        ('"at"', {"at": 5}, 'id = "account"\naccount = "id"'),
    ],
)
def test_sent_events_decode_to_the_same_bits(stream, time, when, columns):
    spec = parse_spec(f"{SPEC.format(time=time)}[input.columns]\n{columns}")
    event = {"id": 1, "account": "007", "amount": 0.1 + 0.2, "online": "no", "opened": "1999-12-31"}
    batch = Decoder(spec, stream).from_dicts([event | when | {"tier": "gold", "since": 86400}]).batch
    (payload,) = encode_events(spec, stream, batch | {LABEL: np.ones(1)})
    assert encode(Decoder(spec, stream).decode([payload]).batch) == encode(batch)
    assert b"fraud" not in payload and b"label" not in payload


def test_numbers_have_the_bytes_that_msgspec_gives_them():
    rng = np.random.default_rng(0)
    sizes = rng.choice([-1, 1], 20_000) * 10 ** rng.uniform(-5, 17, 20_000)
    edges = [0.0, -0.0, 0.001, 0.1 + 0.2, 999_999_999_999.999, 1e12, 1e300, 5e-324, np.nan, np.inf, -np.inf]
    numbers = np.concatenate([edges, sizes, *(sizes.round(places) for places in range(5))])
    counts = np.where(np.abs(numbers) < 2**53, np.trunc(numbers), np.nan)
    template = Template({"x": Gap("x", "number"), "n": Gap("n", "count"), "y": Gap("y", "number")})
    assert list(template.fill({"x": numbers, "n": counts, "y": -numbers})) == [
        msgspec.json.encode({"x": x, "n": int(n) if n == n else None, "y": -x})
        for x, n in zip(numbers.tolist(), counts.tolist(), strict=True)
    ]
