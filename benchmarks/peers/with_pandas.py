"""The replays in pandas, with Arrow's readers and strings."""

import numpy as np
import pandas as pd

from benchmarks.peers.batch import MARGIN_NS
from benchmarks.peers.features import DAYS, TYPES


def read(path: str) -> pd.DataFrame:
    return pd.read_csv(path, engine="pyarrow") if path.endswith(".csv") else pd.read_parquet(path)


def write(table: pd.DataFrame, path: str) -> None:
    table.to_parquet(path, compression="lz4", index=False, write_statistics=False, use_dictionary=False)


def accounts(table: pd.DataFrame) -> pd.DataFrame:
    amount, old, new = table.amount, table.oldbalanceOrg, table.newbalanceOrig
    dest_old, dest_new = table.oldbalanceDest, table.newbalanceDest
    senders = amount.groupby(table.nameOrig, sort=False)
    count = senders.cumcount()
    return table.drop(columns="isFlaggedFraud").assign(
        orig_prior_txn_count=count,
        orig_prior_txn_amount_mean=((senders.cumsum() - amount) / count).where(count > 0, 0.0),
        dest_prior_txn_count=amount.groupby(table.nameDest, sort=False).cumcount(),
        amount_to_oldbalanceOrg_ratio=amount / (old + 1),
        amount_to_oldbalanceDest_ratio=amount / (dest_old + 1),
        orig_balance_delta_ratio=(old - new) / (old + 1),
        dest_balance_delta_ratio=(dest_new - dest_old) / (dest_old + 1),
        orig_balance_consistent=(old - amount - new).abs() < 0.01,
        dest_balance_consistent=(dest_old + amount - dest_new).abs() < 0.01,
        orig_zero_after_flag=(old > 0) & (new == 0),
        dest_zero_stays_zero_flag=(dest_old == 0) & (dest_new == 0) & (amount > 0),
        dest_is_merchant=table.nameDest.str.startswith("M"),
        orig_equals_dest=table.nameOrig == table.nameDest,
        **{f"type_{kind}": table.type == kind for kind in TYPES},
        late=False,
    )


def windows(table: pd.DataFrame) -> pd.DataFrame:
    at = table.TX_DATETIME.to_numpy("datetime64[ns]") + np.arange(len(table))
    amounts = pd.Series(table.TX_AMOUNT.to_numpy(), index=at)
    features = {}
    for who in ("customer", "terminal"):
        keys = table[f"{who.upper()}_ID"].to_numpy()
        groups = amounts.groupby(keys)
        back = keys.argsort(kind="stable").argsort()  # from the order of the groups to that of the rows
        for days in DAYS:
            rolling = groups.rolling(pd.Timedelta(days=days, nanoseconds=MARGIN_NS), closed="left")
            features[f"{who}_count_{days}d"] = rolling.count().fillna(0).to_numpy()[back]
            features[f"{who}_mean_{days}d"] = rolling.mean().to_numpy()[back]
    return table.assign(**features, late=False)
