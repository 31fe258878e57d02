"""The replays in Polars, as lazy queries."""

import polars as pl

from benchmarks.peers.batch import MARGIN_NS
from benchmarks.peers.features import DAYS, TYPES


def read(path: str) -> pl.LazyFrame:
    return pl.scan_csv(path) if path.endswith(".csv") else pl.scan_parquet(path)


def write(table: pl.LazyFrame, path: str) -> None:
    table.sink_parquet(path, compression="lz4", statistics=False)


def accounts(table: pl.LazyFrame) -> pl.LazyFrame:
    amount, old, new = map(pl.col, ["amount", "oldbalanceOrg", "newbalanceOrig"])
    dest_old, dest_new = pl.col("oldbalanceDest"), pl.col("newbalanceDest")
    count = pl.col("orig_prior_txn_count")
    counted = table.drop("isFlaggedFraud").with_columns(
        orig_prior_txn_count=amount.cum_count().over("nameOrig") - 1,
        dest_prior_txn_count=amount.cum_count().over("nameDest") - 1,
        total=amount.cum_sum().over("nameOrig") - amount,
    )
    return counted.with_columns(
        orig_prior_txn_amount_mean=pl.when(count > 0).then(pl.col("total") / count).otherwise(0.0),
        amount_to_oldbalanceOrg_ratio=amount / (old + 1),
        amount_to_oldbalanceDest_ratio=amount / (dest_old + 1),
        orig_balance_delta_ratio=(old - new) / (old + 1),
        dest_balance_delta_ratio=(dest_new - dest_old) / (dest_old + 1),
        orig_balance_consistent=(old - amount - new).abs() < 0.01,
        dest_balance_consistent=(dest_old + amount - dest_new).abs() < 0.01,
        orig_zero_after_flag=(old > 0) & (new == 0),
        dest_zero_stays_zero_flag=(dest_old == 0) & (dest_new == 0) & (amount > 0),
        dest_is_merchant=pl.col("nameDest").str.starts_with("M"),
        orig_equals_dest=pl.col("nameOrig") == pl.col("nameDest"),
        **{f"type_{kind}": pl.col("type") == kind for kind in TYPES},
        late=False,
    ).drop("total")


def windows(table: pl.LazyFrame) -> pl.LazyFrame:
    at = (pl.col("TX_DATETIME").dt.epoch("ns") + pl.int_range(pl.len())).set_sorted()
    totals, means = {}, {}
    for who in ("customer", "terminal"):
        for days in DAYS:
            size, key = f"{days * 86_400 * 10**9 + MARGIN_NS}i", f"{who.upper()}_ID"
            count, mean = f"{who}_count_{days}d", f"{who}_mean_{days}d"
            totals[count] = pl.len().rolling("at", period=size, closed="left").over(key)
            totals[mean] = pl.col("TX_AMOUNT").rolling_sum_by("at", size, closed="left").over(key)
            means[mean] = pl.when(pl.col(count) > 0).then(pl.col(mean) / pl.col(count))
    return table.with_columns(at=at).with_columns(**totals).with_columns(**means, late=False).drop("at")
