import socket
import time
from base64 import b64encode

import numpy as np
import polars as pl
import pytest

from stream_app.batch.columns import Text, take
from stream_app.errors import InputError
from stream_app.messages import MAX_RECORD_BYTES
from stream_app.observe.latency import Latencies
from stream_app.scoring.scorer import Scorer
from stream_app.web.listener import Listener
from tests import shop
from tests.kafka.workers import wait_for
from tests.web_client import call, metrics

TOKEN = "a-token-for-tests-only"


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.7", "scorer.example"])
def test_any_address_but_loopback_needs_a_token(host):
    with pytest.raises(InputError, match="needs a token"):
        Listener(host)
    assert TOKEN not in repr(Listener(host, token=TOKEN))


def test_the_default_is_loopback_and_a_short_token_is_refused():
    assert Listener().host == "127.0.0.1"
    with pytest.raises(InputError, match="at least 16"):
        Listener(token="secret")


def test_a_port_that_is_taken_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(InputError, match=str(port)):
            Listener(port=port).bind()


def test_the_token_guards_everything_but_health(start_server, observer):
    url = start_server(TOKEN)
    assert (call(f"{url}/health").status, call(f"{url}/ready").status) == (200, 503)
    observer.ready = True
    assert call(f"{url}/ready").status == 200

    basic = "Basic " + b64encode(f"anyone:{TOKEN}".encode()).decode()
    for path in "/", "/console.js", "/console.json", "/metrics":
        for wrong in "", "Bearer ", f"Bearer {TOKEN}x", "Bearer é", "Basic =a", TOKEN:
            assert call(url + path, Authorization=wrong).status == 401
        for right in f"Bearer {TOKEN}", basic:
            assert call(url + path, Authorization=right).status == 200
    assert call(f"{url}/score", shop.payment(1)).status == 401


def test_other_sites_cannot_use_a_browser_on_this_machine(start_server):
    url = start_server()
    assert call(f"{url}/console.json", Origin=url).status == 200
    hosts = {"localhost": 200, "[::1]:6066": 200, "[::1]": 200, "127.0.0.1.example:80": 403, "a b:c": 403}
    assert {host: call(f"{url}/console.json", Host=host).status for host in hosts} == hosts
    assert call(f"{url}/score", shop.payment(1), Origin="http://other.example").status == 403


def test_bad_requests_and_a_missing_broker_get_quick_distinct_errors(start_server):
    url, started = start_server(), time.monotonic()
    replies = [
        call(f"{url}/score?dry=1", shop.payment(1)),
        call(f"{url}/score?deadline_ms=soon", shop.payment(1)),
        call(f"{url}/score?deadline_ms=30001", shop.payment(1)),
        call(f"{url}/score", b" " * (MAX_RECORD_BYTES + 1)),
        call(f"{url}/score?deadline_ms=30000", shop.payment(1)),
    ]
    assert [(reply.status, reply.json["error"]) for reply in replies] == [
        (400, "unknown_parameter"),
        (400, "bad_deadline"),
        (400, "bad_deadline"),
        (413, "too_large"),
        (503, "unavailable"),
    ]
    assert time.monotonic() - started < 10
    assert metrics(url)["hitherto_checkouts_total", "400"] == 3


def test_metrics_count_every_row_of_every_batch(start_server, observer, scorer):
    scored = scorer.score(shop.rows_of(shop.payments(2000, 3)))
    scored["_sent"] = np.full(2000, (time.time() - 11) * 1e6)
    for rows in slice(0), slice(1), slice(1, 1500), slice(1500, None):
        observer.scored(take(scored, rows))
    observer.rejected(["not_json", "duplicate", "not_json"])

    found = metrics(start_server())
    decisions, shadowed = (np.array(scored[name].to_list()) for name in ("decision", "shadow_decision"))
    for decision in "approve", "review", "decline":
        assert found["hitherto_decisions_total", decision] == (decisions == decision).sum() > 0
    assert found["hitherto_shadow_total", "differed"] == (decisions != shadowed).sum() > 0
    assert found[("hitherto_scored_total",)] == found["hitherto_latency_seconds_bucket", "60.0"] == 2000
    assert found["hitherto_latency_seconds_bucket", "10.0"] == 0
    live, shadow = decisions != "approve", shadowed != "approve"
    assert found["hitherto_shadow_alerts_total", "added"] == (shadow & ~live).sum() > 0
    assert found["hitherto_shadow_alerts_total", "kept"] == live.sum()
    assert found["hitherto_rejects_total", "not_json"] == 2
    assert found["hitherto_lag_records", "intake"] == 17


@pytest.mark.parametrize("factor", [1, 100])
def test_metrics_name_a_shifted_feature(start_server, observer, scorer, factor):
    observer.scored(
        scorer.score(shop.rows_of(shop.payments(4000, 3).with_columns(pl.col("amount") * factor)))
    )
    found = metrics(start_server())
    assert found["hitherto_drift_alarm", "amount"] == (factor == 100)
    assert found["hitherto_drift_alarm", "channel"] == 0


def test_quantiles_fall_in_the_right_bucket():
    latencies = Latencies()
    assert latencies.quantile(0.5) is None
    latencies.add(np.array([0.003] * 98 + [0.04, 1e6]))
    assert 0.002 < latencies.quantile(0.5) <= 0.005
    assert 0.03 < latencies.quantile(0.99) <= 0.05
    assert latencies.quantile(1) == 1e6


def test_p99_after_an_outage_is_no_more_than_what_happened(start_server, observer, scorer):
    scored = scorer.score(shop.rows_of(shop.payments(2000, 3)))
    url, began = start_server(), time.time()
    observer.scored(scored | {"_sent": (began - np.linspace(0, 70, 2000)) * 1e6})
    assert 60 < call(f"{url}/console.json").json["latency"]["p99"] <= 70 + time.time() - began
    assert metrics(url)["hitherto_latency_seconds_bucket", "75.0"] == 2000


def test_a_shadow_that_fails_drops_the_alert_and_adds_none(observer, scorer):
    scored = take(scorer.score(shop.rows_of(shop.payments(100, 3))), slice(6))
    live = ["approve", "approve", "approve", "review", "review", "decline"]
    shadow = ["approve", "review", None, "decline", None, "approve"]
    observer.scored(scored | {"decision": Text.of(live), "shadow_decision": Text.of(shadow)})
    assert observer.shadow == {"agreed": 1, "differed": 3, "failed": 2}
    assert observer.shadow_alerts == {"kept": 1, "added": 1, "dropped": 2}


def test_a_change_of_shadow_keeps_alerts_and_alarms_and_a_new_model_keeps_alerts(
    start_server, observer, scorer
):
    def page():
        state = call(f"{url}/console.json").json
        return state["alerts"], [shift["name"] for shift in state["drift"] if shift["alarm"]]

    url, rows = start_server(), shop.rows_of(shop.payments(2000, 3))
    observer.scored(scorer.score(rows | {"amount": rows["amount"] * 100}))
    alerts, alarms = page()
    assert len(alerts) == 12 and "amount" in alarms
    observer.serving(Scorer(scorer.model))
    assert page() == (alerts, alarms)
    observer.serving(Scorer(scorer.shadow))
    assert page() == (alerts, [])


@pytest.mark.parametrize("cold", [False, True])
def test_an_app_without_history_is_told_to_backfill(start_server, observer, scorer, cold):
    rows = shop.rows_of(shop.payments(4000, 3))
    observer.scored(scorer.score(rows | {"payments_1d": rows["payments_1d"] * (not cold)}))
    assert ("backfill" in str(call(f"{start_server()}/console.json").json["drift_note"])) == cold


def test_only_the_token_gets_the_words_of_a_problem(start_server, observer, kafka, monkeypatch):
    monkeypatch.setattr("stream_app.observe.watch.SILENT_S", 0.5)
    url, observer.ready, kafka.silent = start_server(TOKEN), True, True
    wait_for(lambda: call(f"{url}/ready").status == 503, "the silence to show", 20)
    assert call(f"{url}/ready").json == {"status": "blocked", "problems": [{"code": "kafka_unreachable"}]}
    [problem] = call(f"{url}/ready", Authorization=f"Bearer {TOKEN}").json["problems"]
    assert "no answer from 127.0.0.1" in problem["message"]
