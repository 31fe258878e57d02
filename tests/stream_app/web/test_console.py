"""The console in a real browser."""

import os
import time

import numpy as np
import polars as pl
import pytest
from selenium import webdriver
from selenium.webdriver.support.wait import WebDriverWait

from stream_app.columns import take
from tests import shop
from tests.tools import program

TOKEN = "a-token-for-tests-only"
MARKUP = "<script>document.title='ran'</script><img src=x onerror=alert(1)>"


@pytest.fixture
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


def test_the_console_follows_traffic_and_shows_markup_as_text(browser, start_server, observer, scorer):
    def text(name):
        return browser.find_element("id", name).text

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
    observer.lag("intake", 1234)
    observer.ready = True
    WebDriverWait(browser, 20).until(lambda _: text("status") == "ready")

    newest = text("alerts").split("review")[0]
    assert newest.startswith("decline") and MARKUP in newest and "very_large" in newest
    assert browser.title == "Hitherto"
    assert not browser.find_elements("css selector", "main script, main img")

    assert (text("total"), text("lag")) == ("2,000 scored here", "1,234")
    agreed = np.equal(scored["decision"].to_list(), scored["shadow_decision"].to_list()).mean()
    assert float(text("agreement").rstrip("%")) == pytest.approx(100 * agreed, abs=0.01)
    assert text("p50").endswith("s")
    for series in "live", "trained":
        heights = "return [...document.querySelectorAll(arguments[0])].map(bar => bar.getBBox().height)"
        assert max(browser.execute_script(heights, f"#scores rect.{series}")) > 50
    loaded = browser.execute_script("return performance.getEntriesByType('resource').map(r => r.name)")
    assert loaded and all(url.removeprefix("http://") in name for name in loaded)
