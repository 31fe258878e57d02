"""The console in a real browser."""

import os
import threading
import time
from collections import Counter

import numpy as np
import polars as pl
import pytest
from selenium import webdriver
from selenium.webdriver.support.wait import WebDriverWait

from stream_app.batch.columns import Text, take
from stream_app.observe.recent import Admission, Recent
from stream_app.protocol.records import Loaded
from tests import shop
from tests.tools import program

TOKEN = "a-token-for-tests-only"
MARKUP = "<script>document.title='ran'</script><img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = program("chromium", "chromium-browser", "google-chrome")
    for flag in "headless", "disable-gpu", "disable-quic", "disable-component-update", "no-proxy-server":
        options.add_argument(f"--{flag}")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    with webdriver.Chrome(options, webdriver.ChromeService(program("chromedriver"))) as driver:
        yield driver


@pytest.fixture
def text(browser):
    return lambda name: browser.find_element("id", name).text


def test_the_console_follows_traffic_and_shows_markup_as_text(
    browser, text, start_server, observer, scorer, kafka
):
    url = start_server(TOKEN)
    browser.get(url.replace("//", f"//anyone:{TOKEN}@"))
    WebDriverWait(browser, 20).until(lambda _: text("status") == "starting")
    assert (text("total"), text("alerts")) == ("0 scored here", "")

    last = pl.int_range(pl.len()) == 1999
    frame = shop.payments(2000, 3).with_columns(
        merchant=pl.when(last).then(pl.lit(MARKUP)).otherwise("merchant"),
        amount=pl.when(last).then(2e6).otherwise("amount"),
    )
    scored = scorer.score(shop.rows_of(frame))
    scored["_sent"] = np.full(2000, time.time() * 1e6)
    observer.scored(take(scored, slice(1000)))
    observer.scored(take(scored, slice(1000, None)))
    kafka.flow = kafka.flow._replace(lag={"shop.transactions": 1230, "shop.frauds": 4})
    observer.ready = True
    WebDriverWait(browser, 20).until(lambda _: (text("status"), text("lag")) == ("ready", "1,234"))

    newest = text("alerts").split("review")[0]
    assert newest.startswith("decline") and MARKUP in newest and "very_large" in newest
    assert "amount: 2,000,000; usually " in newest
    assert browser.title == "Hitherto"
    assert not browser.find_elements("css selector", "main script, main img")

    assert (text("total"), text("problems")) == ("2,000 scored here", "")
    added = np.not_equal(scored["decision"].to_list(), scored["shadow_decision"].to_list()).sum()
    assert text("shadow-alerts") == f"+{added} / -0"
    assert text("p50").endswith("s")
    for series in "live", "trained":
        heights = "return [...document.querySelectorAll(arguments[0])].map(bar => bar.getBBox().height)"
        assert max(browser.execute_script(heights, f"#scores rect.{series}")) > 50
    loaded = browser.execute_script("return performance.getEntriesByType('resource').map(r => r.name)")
    assert loaded and all(url.removeprefix("http://") in name for name in loaded)


@pytest.fixture
def shows(browser, text, start_server, observer):
    """With the console of a ready worker open: wait for a status, and give the problems listed with it."""

    def wait(status, words=""):
        WebDriverWait(browser, 20, 0.1).until(
            lambda _: text("status") == status and words in text("problems")
        )
        return text("problems")

    observer.ready = True
    browser.get(start_server())
    wait("ready")
    return wait


def test_nothing_is_green_under_an_alarm_a_backfill_or_a_cut_link(browser, text, shows, kafka, monkeypatch):
    def colour():
        return browser.find_element("id", "status").value_of_css_property("color")

    green = colour()
    kafka.recent = Recent({"shop.transactions": Admission(200, Counter({MARKUP: 200}))}, 0, 0, [])
    assert MARKUP in shows("degraded", "200 of the latest 200 records") and colour() != green
    assert not browser.find_elements("css selector", "#problems script, #problems img")

    kafka.flow = kafka.flow._replace(lag={"shop.transactions": 14_000})
    kafka.flow.position.backfills["job"] = Loaded(1)
    shows("blocked", "waiting for a backfill")
    assert text("lag") == "14,000" and colour() != green

    monkeypatch.setattr("stream_app.observe.watch.SILENT_S", 0.5)
    kafka.silent = True
    shows("blocked", "cut off from Kafka")
    assert text("lag") == "unknown"


@pytest.mark.parametrize("fault", ["hangs", "stops"])
def test_the_figures_fade_when_the_worker_does_not_answer(browser, shows, server_loop, fault):
    def opacity():
        return float(browser.find_element("tag name", "main").value_of_css_property("opacity"))

    assert browser.execute_script("return REFRESH_MS + ANSWER_MS") < 5000
    resumed = threading.Event()
    if fault == "hangs":
        server_loop.result().call_soon_threadsafe(resumed.wait, 30)
    else:
        browser.set_network_conditions(offline=True, latency=0, throughput=1)
    try:
        shows("stale", "has not answered since")
        assert opacity() < 0.5
    finally:
        resumed.set()
        browser.delete_network_conditions()
    assert (shows("ready"), opacity()) == ("", 1)


def test_a_shadow_that_never_alerts_is_shown_to_drop_them_all(browser, text, shows, observer, scorer):
    scored = scorer.score(shop.rows_of(shop.payments(2000, 3)))
    observer.scored(scored | {"shadow_decision": Text.of(["approve"] * 2000)})
    alerts = 2000 - scored["decision"].to_list().count("approve")
    WebDriverWait(browser, 20).until(
        lambda _: text("shadow").startswith(f"0 added, {alerts} dropped, 0 kept")
    )
    assert alerts and "%" not in text("shadow-alerts")


def test_drift_is_put_in_words_and_the_page_fits_a_phone(browser, text, shows, observer, scorer):
    assert text("drift-note") == "Too few rows to judge: 0 of 200."
    in_cents = shop.payments(2000, 3).with_columns(pl.col("amount") * 100, merchant=pl.lit("m" * 80))
    observer.scored(scorer.score(shop.rows_of(in_cents)))
    WebDriverWait(browser, 20).until(lambda _: "of values are above" in text("drift"))
    assert "transactions for this customer in the last day" in text("drift") and not text("drift-note")

    phone = {"width": 360, "height": 700, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    try:
        assert text("alerts") and browser.execute_script("return document.documentElement.scrollWidth") <= 360
    finally:
        browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
