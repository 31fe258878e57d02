"""Accuracy on the Fraud Detection Handbook's data, by the book's protocol and the product's own commands.

Each fold trains on 7 days, waits 7, and tests on 7.
"""

import argparse
import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.metrics import average_precision_score, roc_auc_score

from benchmarks.harness import HITHERTO, ROOT, note, print_table, require, run, scratch

DAY = timedelta(days=1)
DRAFT = "draft"
BOOK_STARTS = ["2018-07-25", "2018-08-01", "2018-08-08", "2018-08-15"]
BOOK_BEST = ["The book's best for each measure", "", "", 0.879, 0.687, 0.305, ""]
BOOK_FIRST_FOLD = (67_240, 598, 58_264, 385)


def judged_days(scored: pl.DataFrame, start: datetime) -> list[pl.DataFrame]:
    """Each test day, without the customers whose fraud was already known by then."""
    time, days = pl.col("TX_DATETIME"), []
    for day in (start + (14 + n) * DAY for n in range(7)):
        known = scored.filter(time.is_between(start, day - 7 * DAY, "left"), TX_FRAUD=1)
        today = scored.filter(time.is_between(day, day + DAY, "left"))
        days.append(today.join(known, on="CUSTOMER_ID", how="anti", maintain_order="left"))
    return days


def card_precision(days: list[pl.DataFrame], top: int = 100) -> float:
    caught: list[str] = []
    precisions = []
    for day in days:
        cards = day.filter(~pl.col("CUSTOMER_ID").is_in(caught)).group_by("CUSTOMER_ID")
        ranked = cards.agg(pl.max("score", "TX_FRAUD")).sort("score", "CUSTOMER_ID", descending=True)
        found = ranked.head(top).filter(TX_FRAUD=1)["CUSTOMER_ID"]
        caught += found.to_list()
        precisions.append(len(found) / top)
    return float(np.mean(precisions))


def measures(days: list[pl.DataFrame]) -> list[float]:
    test = pl.concat(days)
    labels, scores = test["TX_FRAUD"], test["score"]
    return [roc_auc_score(labels, scores), average_precision_score(labels, scores), card_precision(days)]


def fold(data: Path, spec: str, first_day: str) -> list[object]:
    note(f"fold {first_day}")
    start = datetime.fromisoformat(first_day).replace(tzinfo=UTC)
    model, output = scratch("handbook") / "model", scratch("handbook") / "scored.parquet"
    period = ["--from", first_day, "--until", (start + 7 * DAY).date(), "--holdout", 0]
    run([*HITHERTO, "train", data, "--spec", spec, "-o", model, *period])
    run([*HITHERTO, "score", data, "--model", model, "-o", output])
    metrics = json.loads((model / "metrics.json").read_text())
    days = judged_days(
        pl.read_parquet(output, columns=["TX_DATETIME", "CUSTOMER_ID", "TX_FRAUD", "score"]), start
    )
    require(all(day.height for day in days), f"the data ends before the test week of {first_day}")
    test = pl.concat(days)
    sizes = metrics["fitted"]["rows"], metrics["fitted"]["frauds"], test.height, test["TX_FRAUD"].sum()
    require(first_day != BOOK_STARTS[0] or sizes == BOOK_FIRST_FOLD, f"sizes {sizes} are not the book's")
    counts = ["{:,} / {:,}".format(*pair) for pair in (sizes[:2], sizes[2:])]
    return [first_day, *counts, *measures(days), len(metrics["audit"]["findings"])]


def draft(data: Path) -> str:
    """What a new user gets, who knows only how long reports take."""
    spec = scratch("handbook") / "draft.toml"
    run([*HITHERTO, "init", data, "--label-delay", "7d", "-o", spec, "--force"])
    return str(spec)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", type=Path, default=ROOT.parent / "shared/data/handbook/transactions.parquet"
    )
    parser.add_argument(
        "--spec", nargs="+", default=["handbook", DRAFT], help=f"{DRAFT} is what `init` writes, unedited"
    )
    parser.add_argument(
        "--starts", nargs="+", default=BOOK_STARTS, help="the first training day of each fold"
    )
    options = parser.parse_args()
    if not options.data.is_file():
        parser.error(f"{options.data} is missing; give the Handbook's transactions as one file with --data")
    data = options.data.resolve()
    for name in options.spec:
        spec = draft(data) if name == DRAFT else name
        rows = [fold(data, spec, start) for start in options.starts]
        rows.append(["Mean", "", "", *np.mean([row[3:6] for row in rows], axis=0).tolist(), ""])
        print_table(
            f"Fraud Detection Handbook: {name}",
            [
                *("Fold", "Training rows / frauds", "Test rows / frauds"),
                *("ROC AUC", "Average precision", "Card precision at 100", "Audit findings"),
            ],
            rows + [BOOK_BEST] * (options.starts == BOOK_STARTS),
        )


if __name__ == "__main__":
    main()
