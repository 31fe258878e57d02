"""The replays in Polars, as lazy queries."""

from math import tau

import polars as pl

from benchmarks.peers.batch import MARGIN_NS
from benchmarks.peers.features import DAYS, TYPES
from benchmarks.peers.payments import DAY, KEYS, LAG, LAGGED, LONGEST, OTHERS, RATIOS, WINDOWS

_MOST_CENTS = 2**36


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


def drafted(table: pl.LazyFrame) -> pl.LazyFrame:
    time = pl.col("created_at")
    events = (
        table.filter(pl.col("payment_id").is_first_distinct())
        .with_columns(time.str.to_datetime("%FT%T%.3fZ", time_unit="ms", time_zone="UTC", cache=False))
        .collect()
    )
    narrow = events.select(
        pl.col(KEYS).cast(pl.Categorical).to_physical(),
        row=pl.int_range(pl.len(), dtype=pl.UInt32),
        ms=time.dt.epoch("ms") - time.first().dt.epoch("ms"),
        cents=(pl.col("amount") * 100).round().cast(pl.Int64),
        fraud=pl.col("is_fraud").cast(pl.Int32),
    )
    pairs = {other: _of_pairs(narrow, other) for other in OTHERS}
    history = [_of_key(narrow, key, pairs.get(key)) for key in KEYS]
    seen = [pair[f"card_id_seen_{other}"] for other, pair in pairs.items()]
    angle = time.dt.epoch("ms") % DAY * (tau / DAY)
    return (
        events.hstack([column for frame in history for column in frame] + seen)
        .lazy()
        .with_columns(
            **{
                name: pl.when(pl.col(below) + more != 0).then(pl.col(above) / (pl.col(below) + more))
                for name, (above, below, more) in RATIOS.items()
            },
            created_at_hour_sin=angle.sin(),
            created_at_hour_cos=angle.cos(),
            created_at_is_weekend=time.dt.weekday() > 5,
            late=False,
        )
    )


def _on_one_axis(rows: pl.DataFrame, key: pl.Expr) -> pl.DataFrame:
    at = pl.col("key").rle_id().cast(pl.Int64) * (pl.col("ms").max() + LONGEST + 1) + pl.col("ms")
    grouped = rows.with_columns(key=key).sort("key", maintain_order=True)
    return grouped.with_columns(at=at.set_sorted(), place=pl.int_range(pl.len(), dtype=pl.UInt32))


def _start(age: int) -> pl.Expr:
    return pl.col("at").search_sorted(pl.col("at") - age, "left")


def _in_first_order(grouped: pl.DataFrame, features: dict[str, pl.Expr]) -> pl.DataFrame:
    back = grouped["place"].clone().scatter(grouped["row"], grouped["place"])
    return grouped.lazy().select(**features).collect()[back]


def _of_pairs(narrow: pl.DataFrame, other: str) -> pl.DataFrame:
    pair = pl.col("card_id").cast(pl.UInt64) * 2**32 + pl.col(other)
    ends = (pl.col("at").diff() <= WINDOWS["7d"]).fill_null(False)
    features = {
        f"card_id_seen_{other}": pl.col("place") - _start(WINDOWS["30d"]),
        "ends_return": ends,
        "begins_return": ends.shift(-1, fill_value=False),
    }
    return _in_first_order(_on_one_axis(narrow.select("card_id", other, "row", "ms"), pair), features)


def _of_key(narrow: pl.DataFrame, key: str, pairs: pl.DataFrame | None) -> pl.DataFrame:
    flags = [] if pairs is None else [pairs["ends_return"], pairs["begins_return"]]
    rows = narrow.select(key, "row", "ms", "cents", "fraud", *flags)
    grouped = _on_one_axis(rows, pl.col(key)).with_columns(
        *(_start(size).alias(name) for name, size in WINDOWS.items()),
        *(_start(WINDOWS[name] + LAG).alias(f"lagged_{name}") for name in LAGGED),
        pl.col("cents", "fraud", "^.*_return$").cum_sum().shift(fill_value=0).name.prefix("earlier_"),
        lag=_start(LAG - 1),
    )
    at, cents, spent, frauds = map(pl.col, ["at", "cents", "earlier_cents", "earlier_fraud"])
    features = {f"count_{name}": pl.col("place") - pl.col(name) for name in WINDOWS}
    active = pl.when(features["count_30d"] > 0)
    # A rolling window takes all rows of one instant or none, so the earlier of those are looked at apart.
    floor = at.rle_id().cast(pl.Int64) * _MOST_CENTS
    of_instant = (floor + cents).cum_max().shift() - floor
    before_instant = cents.rolling_max_by("at", f"{WINDOWS['30d']}i", closed="left")
    features |= {
        "seconds_since_last": active.then(at.diff() / 1000),
        "sum_1d": (spent - spent.gather("1d")) / 100,
        "mean_30d": active.then((spent - spent.gather("30d")) / 100 / features["count_30d"]),
        "max_30d": active.then(pl.max_horizontal(before_instant, of_instant) / 100),
    }
    for name in LAGGED:
        features[f"frauds_{name}"] = frauds.gather("lag") - frauds.gather(f"lagged_{name}")
        features[f"mature_{name}"] = pl.col("lag") - pl.col(f"lagged_{name}")
    if flags:
        returns = pl.col("earlier_ends_return") - pl.col("earlier_begins_return").gather("7d")
        features["distinct_card_id_7d"] = features["count_7d"] - returns
    return _in_first_order(grouped, {f"{key}_{name}": value for name, value in features.items()})
