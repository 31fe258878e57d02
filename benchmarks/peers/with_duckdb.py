"""The replays in DuckDB, as window functions."""

from duckdb import DuckDBPyRelation, read_csv, read_parquet

from benchmarks.peers.batch import MARGIN_NS
from benchmarks.peers.features import DAYS, TYPES
from benchmarks.peers.payments import DAY, KEYS, LAG, LAGGED, OTHERS, RATIOS, WINDOWS

_PRIOR = "ORDER BY n ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING"
_TICKS = 2**28  # to a millisecond: over twice any row number, which is added to order its rows


def read(path: str) -> DuckDBPyRelation:
    return read_csv(path) if path.endswith(".csv") else read_parquet(path)


def write(table: DuckDBPyRelation, path: str) -> None:
    table.write_parquet(path, compression="lz4")


def accounts(table: DuckDBPyRelation) -> DuckDBPyRelation:
    query = f"""
        SELECT * EXCLUDE (n, isFlaggedFraud),
            row_number() OVER (PARTITION BY nameOrig ORDER BY n) - 1 AS orig_prior_txn_count,
            coalesce(avg(amount) OVER (PARTITION BY nameOrig {_PRIOR}), 0) AS orig_prior_txn_amount_mean,
            row_number() OVER (PARTITION BY nameDest ORDER BY n) - 1 AS dest_prior_txn_count,
            amount / (oldbalanceOrg + 1) AS amount_to_oldbalanceOrg_ratio,
            amount / (oldbalanceDest + 1) AS amount_to_oldbalanceDest_ratio,
            (oldbalanceOrg - newbalanceOrig) / (oldbalanceOrg + 1) AS orig_balance_delta_ratio,
            (newbalanceDest - oldbalanceDest) / (oldbalanceDest + 1) AS dest_balance_delta_ratio,
            abs(oldbalanceOrg - amount - newbalanceOrig) < 0.01 AS orig_balance_consistent,
            abs(oldbalanceDest + amount - newbalanceDest) < 0.01 AS dest_balance_consistent,
            oldbalanceOrg > 0 AND newbalanceOrig = 0 AS orig_zero_after_flag,
            oldbalanceDest = 0 AND newbalanceDest = 0 AND amount > 0 AS dest_zero_stays_zero_flag,
            starts_with(nameDest, 'M') AS dest_is_merchant,
            nameOrig = nameDest AS orig_equals_dest,
            {", ".join(f"type = '{kind}' AS type_{kind}" for kind in TYPES)},
            false AS late
        FROM (SELECT *, row_number() OVER () AS n FROM events) ORDER BY n
    """
    return table.query("events", query)


def windows(table: DuckDBPyRelation) -> DuckDBPyRelation:
    features = [
        f"{call} OVER (PARTITION BY {who}_ID ORDER BY n RANGE BETWEEN "
        f"{days * 86_400 * 10**9 + MARGIN_NS} PRECEDING AND 1 PRECEDING) AS {who}_{name}_{days}d"
        for who in ("customer", "terminal")
        for days in DAYS
        for name, call in [("count", "count(*)"), ("mean", "avg(TX_AMOUNT)")]
    ]
    query = f"""
        SELECT * EXCLUDE (n), {", ".join(features)}, false AS late
        FROM (SELECT *, epoch_ns(TX_DATETIME) + row_number() OVER () AS n FROM events) ORDER BY n
    """
    return table.query("events", query)


def drafted(table: DuckDBPyRelation) -> DuckDBPyRelation:
    """Each key's windows sort only the columns that they read. The results are then put side by side."""
    parts = {key: _of_key(key) for key in KEYS}
    parts["card_id"] += [
        f"count(*) {_over(f'card_id, {other}', WINDOWS['30d'])} AS card_id_seen_{other}" for other in OTHERS
    ]
    joins = [f"POSITIONAL JOIN (SELECT {', '.join(part)} FROM kept ORDER BY n)" for part in parts.values()]
    ratios = [
        f"{above} / nullif({below} + {more}, 0) AS {name}" for name, (above, below, more) in RATIOS.items()
    ]
    query = f"""
        WITH numbered AS MATERIALIZED (
            SELECT *, epoch_ms(created_at::TIMESTAMP) AS ms, row_number() OVER () AS line FROM events
        ), kept AS MATERIALIZED (
            SELECT * EXCLUDE (line), (ms - (SELECT min(ms) FROM numbered)) * {_TICKS} + line AS n
            FROM numbered WHERE line IN (SELECT min(line) FROM numbered GROUP BY payment_id)
        )
        SELECT * EXCLUDE (n, ms) REPLACE (epoch_ms(ms) AS created_at), {", ".join(ratios)},
            sin(ms % {DAY} * 2 * pi() / {DAY}) AS created_at_hour_sin,
            cos(ms % {DAY} * 2 * pi() / {DAY}) AS created_at_hour_cos,
            isodow(epoch_ms(ms)) > 5 AS created_at_is_weekend,
            false AS late
        FROM (FROM kept ORDER BY n) {" ".join(joins)}
    """
    return table.query("events", query)


def _over(key: str, window: int, lag: int = 0) -> str:
    oldest, newest = (window + lag) * _TICKS + _TICKS // 2, max(lag * _TICKS - _TICKS // 2, 1)
    return f"OVER (PARTITION BY {key} ORDER BY n RANGE BETWEEN {oldest} PRECEDING AND {newest} PRECEDING)"


def _of_key(key: str) -> list[str]:
    over = {name: _over(key, size) for name, size in WINDOWS.items()}
    features = {f"count_{name}": f"count(*) {frame}" for name, frame in over.items()}
    features |= {
        "seconds_since_last": f"(ms - last_value(ms) {over['30d']}) / 1000",
        "sum_1d": f"coalesce(sum(amount) {over['1d']}, 0)",
        "mean_30d": f"avg(amount) {over['30d']}",
        "max_30d": f"max(amount) {over['30d']}",
    }
    for name in LAGGED:
        lagged = _over(key, WINDOWS[name], LAG)
        features[f"frauds_{name}"] = f"coalesce(sum(is_fraud) {lagged}, 0)::BIGINT"
        features[f"mature_{name}"] = f"count(*) {lagged}"
    if key in OTHERS:
        features["distinct_card_id_7d"] = f"count(DISTINCT card_id) {over['7d']}"
    return [f"{value} AS {key}_{name}" for name, value in features.items()]
