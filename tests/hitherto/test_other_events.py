"""Streams, follow-ups and envelopes in files, in frames and in a `Stream`."""

import json
from datetime import timedelta
from decimal import Decimal
from uuid import UUID

import fastavro
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import hitherto
from hitherto.training import partitioned
from stream_app.errors import InputError, SpecError
from stream_app.messages import Decoder
from stream_app.observe.health import Facts, problems_of
from stream_app.observe.recent import Recent
from tests import company, shop

BASE = """
[events]
id = "id"
time = "at"
label = "fraud"
label_delay = "2d"
{events}
[fields]
card = "id"
amount = "number"
{rest}
"""
FRAUDS = '[history]\nfrauds = { stream = "frauds", by = "card", agg = "count" }'


def spec(rest="", events=""):
    return BASE.format(events=events, rest=rest)


def at(hours):
    return (shop.START + timedelta(hours=hours)).isoformat()


def payment(number, hours, **more):
    return {"id": f"p{number}", "at": at(hours), "card": "c", "amount": 10.0} | more


def frame(*rows):
    return pl.DataFrame(rows, infer_schema_length=None)


def lines(path, *records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def test_chargebacks_by_id_make_labels_and_a_reversal_withdraws_one(tmp_path):
    payments = frame(*(payment(n, hours) for n, hours in enumerate([0, 1, 2, 30, 60, 100])))
    (tmp_path / "chargebacks.csv").write_text(
        f"Payment,reported_at,fraud\np1,{at(50)},no\np0,{at(20)},\np1,{at(25)},yes\nnobody,{at(26)},\n"
    )
    text = spec(f'[followups.frauds]\ncolumns = {{ id = "Payment" }}\n{FRAUDS}')
    with pytest.warns(UserWarning, match="left out 1 unmatched row"):
        rows = hitherto.replay(payments, text, streams={"frauds": tmp_path / "chargebacks.csv"})
    assert rows["frauds"].to_list() == [0, 0, 0, 2, 1, 1]
    assert rows["fraud"].to_list() == [1, 0, 0, 0, None, None]


def test_a_label_column_counts_once_beside_a_file_of_reports():
    payments = frame(*(payment(n, hours, fraud=int(n < 2)) for n, hours in enumerate([0, 0, 49, 70, 90])))
    reports = frame({"id": "p0", "reported_at": at(60)}, {"id": "p1", "reported_at": at(80), "fraud": 0})
    rows = hitherto.replay(payments, spec(FRAUDS), streams={"frauds": reports})
    assert (rows["frauds"].to_list(), rows["fraud"].to_list()) == ([0, 0, 1, 2, 1], [1, 0, 0, 0, 0])


@pytest.mark.parametrize("timing", ['time = "answered_at"', 'delay = "1h"'])
def test_a_follow_up_is_the_same_as_columns_and_as_a_file(timing):
    text = spec(f"""[followups.auth]\n{timing}\nfields = {{ result = "category" }}
        [history.declines]\nstream = "auth"\nby = "card"\nagg = "sum"\nof = "amount"
        where = "result = 'no'" """)
    answers = [{"id": f"p{n}", "answered_at": at(n / 2 + 1), "result": "no"} for n in (0, 1, 3)]
    payments = [payment(n, n / 2, amount=2.0**n) for n in range(6)]
    together = frame(*payments).join(frame(*answers), on="id", how="left")
    for rows in (
        hitherto.replay(together, text),
        hitherto.replay(frame(*payments), text, streams={"auth": frame(*answers)}),
    ):
        assert rows["declines"].to_list() == [0, 0, 1, 3, 3, 11]
    with pytest.raises(InputError, match=r"has no column.*--stream auth=FILE"):
        hitherto.replay(frame(*payments), text)


def test_amounts_convert_at_the_rate_of_their_day():
    text = spec("""currency = "category"
        [reference.rates]\nby = "currency"\ntime = "day"\nfields = { rate = "number" }
        [derived]\neuros = "amount * rate"
        [history]\nspent = { by = "card", agg = "sum", of = "euros" }""")
    rates = frame(
        *({"currency": "USD", "day": at(24 * day), "rate": rate} for day, rate in enumerate([0.5, 2, 8]))
    )
    payments = frame(*(payment(day, 24 * day + 1, currency="USD") for day in range(3)))
    assert hitherto.replay(payments, text, references={"rates": rates})["spent"].to_list() == [0, 5, 25]


@pytest.mark.parametrize("form", ["csv", "jsonl", "parquet"])
def test_streams_share_one_file_whose_other_rows_need_no_fields(tmp_path, form):
    streams, path = company.traffic(600), tmp_path / f"all.{form}"
    everything = pl.concat([*streams.values(), frame({"kind": "refund"})], how="diagonal_relaxed")
    getattr(everything, f"write_{form.replace('jsonl', 'ndjson')}")(path)
    with pytest.warns(UserWarning, match=r"passed over .*600 with kind 'login'.* 1 with kind 'refund'"):
        shared = hitherto.replay(path, company.SPEC, streams=dict.fromkeys(list(streams)[1:], path))
    assert_frame_equal(shared, company.replayed(streams), check_exact=True)
    assert all(shared[name].max() > 0 for name in ("failed_logins", "declines", "frauds", "euros_1d"))


def test_partitions_give_the_bits_of_memory(monkeypatch):
    expected = company.replayed(streams := company.traffic(3000))
    monkeypatch.setattr(partitioned, "MEMORY_EVENTS", 0)
    assert_frame_equal(company.replayed(streams), expected, check_exact=True)


def test_a_stream_scores_as_files_do_and_resumes_with_its_ledger(tmp_path):
    streams, model, scores = company.traffic(300), company.fit_model(tmp_path / "model"), []
    records = company.records(streams)
    for part in records[:400], records[400:]:
        with hitherto.Stream(model, state_dir=tmp_path / "state") as stream:
            for name, event in part:
                scores += (
                    [stream.score(event)] if name == "transactions" else stream.record_many(name, [event])
                )
            with pytest.raises(InputError, match="expected a transaction, for which kind = 'payment'"):
                stream.score({"kind": "refund"})
    company.assert_scored_as_files(scores, streams, model)


def change(op, row, **more):
    return {
        "op": op,
        "before": row if op == "d" else None,
        "after": None if op == "d" else row,
        "source": {"ts_ms": 5},
    } | more


@pytest.mark.parametrize(("changes", "ids"), [("", "0567"), ('changes = ["snapshot", "update"]', "1247")])
def test_only_the_changes_that_the_spec_names_are_payments(tmp_path, changes, ids):
    records = [change(op, payment(n, n)) for n, op in enumerate("curd")]
    records += [payment(4, 4, __op="u"), payment(5, 5, __op="c"), {"op": "t", "source": {}}]
    records += [{"schema": {}, "payload": change("c", payment(6, 6))}, payment(7, 7, op="sale")]
    text = spec(events=f'envelope = "debezium"\n{changes}')
    assert hitherto.replay(lines(tmp_path / "cdc.jsonl", *records), text)["id"].to_list() == [
        f"p{n}" for n in ids
    ]


def test_an_avro_file_reads_as_json_does_and_a_cut_one_is_an_error(tmp_path):
    fields = {
        "id": {"type": "string", "logicalType": "uuid"},
        "at": {"type": "long", "logicalType": "timestamp-micros"},
        "card": {"type": "record", "name": "Card", "fields": [{"name": "number", "type": "long"}]},
        "amount": ["null", {"type": "bytes", "logicalType": "decimal", "precision": 12, "scale": 3}],
    }
    schema = {
        "type": "record",
        "name": "Payment",
        "fields": [{"name": n, "type": t} for n, t in fields.items()],
    }
    rows = [
        {"id": UUID(int=n), "at": shop.START, "card": {"number": 2**62 + 1}, "amount": Decimal("1.234")}
        for n in range(50)
    ]
    with (path := tmp_path / "payments.avro").open("wb") as file:
        fastavro.writer(file, schema, rows, codec="deflate")
    text = spec('[input]\ndecimal = ","\ncolumns = { card = "card.number" }')
    plain = [{"id": str(row["id"]), "at": at(0), "card": str(2**62 + 1), "amount": 1.234} for row in rows]
    assert_frame_equal(
        hitherto.replay(path, text), hitherto.replay(lines(tmp_path / "p.jsonl", *plain), text)
    )
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(InputError, match="cannot be read as Avro"):
        hitherto.replay(path, text)


AUTH = '[followups.auth]\ndelay = "2s"\nfields = { result = "category" }\n'
LOGINS = '[streams.logins]\ntime = "at"\nfields = { user = "id" }\n'


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        (AUTH + '[model]\ninputs = ["result"]', "only history can read it"),
        (AUTH + "[derived]\nx = \"result = 'no'\"", "only history can read it"),
        (AUTH + '[history]\nx = { by = "result", agg = "count" }', "not a field of transactions"),
        (
            AUTH + '[history]\nx = { stream = "auth", by = "card", agg = "seen", of = "result" }',
            "not a field of transactions",
        ),
        (AUTH.replace("result", "amount"), "known only later"),
        (AUTH.replace('delay = "2s"', ""), "set `time` or `delay`"),
        (LOGINS + '[history]\nx = { stream = "logins", by = "user", agg = "count" }', "`match` names"),
        (LOGINS + '[history]\nx = { stream = "login", by = "user", agg = "count" }', "did you mean 'logins'"),
        (LOGINS.replace("user", "amount"), 'declared as "number"'),
        (LOGINS + 'changes = ["update"]', "goes with envelope"),
        (LOGINS + 'where = "tries > 2"', "declare any field"),
    ],
)
def test_mistakes_in_a_spec_are_named(rest, message):
    with pytest.raises(SpecError, match=message):
        hitherto.parse_spec(spec(rest))


def test_a_repeated_transaction_does_not_move_its_report():
    payments = frame(payment(0, 0, fraud=1), payment(0, 5, fraud=1, card="other"), payment(1, 60, fraud=0))
    with pytest.warns(UserWarning, match="1 repeated row"):
        assert hitherto.replay(payments, spec(FRAUDS))["frauds"].to_list() == [0, 1]


def test_records_that_all_lack_what_where_tests_are_told_from_other_kinds():
    decoder = Decoder(hitherto.parse_spec(spec(events="where = \"kind = 'payment'\"")))
    renamed, refund = (
        json.dumps(payment(0, 0, **kind)).encode() for kind in ({"type": "payment"}, {"kind": "refund"})
    )
    assert decoder.cannot_tell([renamed] * 2) and not decoder.cannot_tell([renamed, refund])
    (alarm,) = problems_of(Facts(recent=Recent({}, 0, 0, [], strangers=10)))
    assert alarm.code == "input_missing" and "events.where" in alarm.message
