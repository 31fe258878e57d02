from datetime import datetime

import numpy as np
import polars as pl

from hitherto.training.audit.run import audit
from hitherto.training.replay import replay
from stream_app.batch.columns import concat
from stream_app.spec import load_spec, parse_spec

WINDOWS = (1, 7, 30)
HISTORY = """
NB_TX_{0} = {{ by = "TERMINAL_ID", agg = "count", window = "{0}d", lag = "7d" }}
frauds_{0} = {{ by = "TERMINAL_ID", agg = "count", window = "{0}d", stream = "frauds" }}
"""
BOOK_TERMINAL_FEATURES = f"""
[events]
id = "TRANSACTION_ID"
time = "TX_DATETIME"
label = "TX_FRAUD"
label_delay = "7d"
[fields]
TERMINAL_ID = "id"
[history]
{"".join(map(HISTORY.format, WINDOWS))}
[derived]
""" + "\n".join(f'RISK_{days} = "coalesce(frauds_{days} / NB_TX_{days}, 0)"' for days in WINDOWS)


def test_a_spec_reproduces_the_books_terminal_features(shared):
    expected = pl.read_parquet(shared / "expected/handbook_terminal_features.parquet")
    data = pl.read_parquet(shared / "data/handbook/transactions.parquet")
    book = data.join(expected, on="TRANSACTION_ID", maintain_order="left")
    data = data.join(book, on="TERMINAL_ID", how="semi", maintain_order="left")
    rows = concat(replay(data, parse_spec(BOOK_TERMINAL_FEATURES)))
    listed = data["TRANSACTION_ID"].is_in(book["TRANSACTION_ID"].to_list()).to_numpy()
    assert listed.sum() == expected.height

    events = set(data.select("TERMINAL_ID", "TX_TIME_SECONDS").iter_rows())
    for days in WINDOWS:
        # The book's windows are open at the old end, and ours are closed.
        edges = book.select("TERMINAL_ID", pl.col("TX_TIME_SECONDS") - (7 + days) * 86_400)
        inside = np.array([edge not in events for edge in edges.iter_rows()])
        assert inside.mean() > 0.999
        for name in ("NB_TX", "RISK"):
            theirs = book[f"TERMINAL_ID_{name}_{days}DAY_WINDOW"].to_numpy()
            np.testing.assert_allclose(rows[f"{name}_{days}"][listed][inside], theirs[inside], rtol=1e-6)


def test_the_handbook_spec_raises_no_alarm(shared):
    data = pl.read_parquet(shared / "data/handbook/transactions.parquet")
    early = data.filter(pl.col("TX_DATETIME") < datetime(2018, 5, 8))
    result = audit(early, load_spec("handbook"), since="2018-05-01")
    assert result.findings == []
    assert result.pr_auc["time_ordered"] > 0.7


def test_a_handbook_run_opens_with_a_report_and_closes_with_a_settled_genuine_payment():
    frame = pl.DataFrame({"day": [0, 1, 2, 6, 7, 8, 9], "TX_FRAUD": [1, 1, 0, 0, 0, 0, 0]}).select(
        "TX_FRAUD",
        TRANSACTION_ID="day",
        TX_DATETIME=pl.datetime(2018, 4, 1 + pl.col("day")),
        CUSTOMER_ID="day",
        TERMINAL_ID=1,
        TX_AMOUNT=50.0,
    )
    rows = concat(replay(frame, load_spec("handbook")))
    assert rows["run_frauds"].tolist() == [0, 0, 0, 0, 1, 2, 0]


def test_preauth_reads_nothing_written_after_the_payment():
    spec = load_spec("paysim-preauth")
    read = set().union(*map(spec.sources, spec.model.inputs))
    assert read == {"type", "amount", "nameOrig", "nameDest", "oldbalanceDest"}
