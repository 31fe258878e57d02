"""The replays in DuckDB, as window functions."""

from duckdb import DuckDBPyRelation, read_csv, read_parquet

from benchmarks.peers.batch import MARGIN_NS
from benchmarks.peers.features import DAYS, TYPES

_PRIOR = "ORDER BY n ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING"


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
