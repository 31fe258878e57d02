"""The replays in pandas, with Arrow's readers and strings."""

import numpy as np
import pandas as pd
from pandas.api.indexers import BaseIndexer

from benchmarks.peers.batch import MARGIN_NS
from benchmarks.peers.features import DAYS, TYPES
from benchmarks.peers.payments import DAY, KEYS, LAG, LAGGED, LONGEST, OTHERS, RATIOS, WINDOWS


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


def drafted(table: pd.DataFrame) -> pd.DataFrame:
    table = table.drop_duplicates("payment_id", ignore_index=True)
    time = table.created_at.astype("timestamp[ms, tz=UTC][pyarrow]")
    ms = time.astype("int64[pyarrow]").to_numpy(np.int64)
    codes = {key: pd.factorize(table[key])[0] for key in KEYS}
    features = {"amount": table.amount.to_numpy()}
    cents = (features["amount"] * 100).round().astype(np.int64)
    for key in KEYS:
        axis = _Axis(codes[key], ms)
        found = _of_key(axis, cents[axis.order], table.is_fraud.to_numpy()[axis.order])
        if key in OTHERS:
            pairs = _Axis(codes["card_id"] << 32 | codes[key], ms)
            features[f"card_id_seen_{key}"] = (pairs.place - pairs.start(WINDOWS["30d"]))[pairs.back]
            close, regroup = np.diff(pairs.at) <= WINDOWS["7d"], pairs.back[axis.order]
            ends, begins = _earlier(np.r_[False, close][regroup]), _earlier(np.r_[close, False][regroup])
            returns = ends - begins[axis.place - found["count_7d"]]
            found["distinct_card_id_7d"] = found["count_7d"] - returns
        features |= {f"{key}_{name}": values[axis.back] for name, values in found.items()}
    for name, (above, below, more) in RATIOS.items():
        features[name] = _divided(features[above], features[below] + more)
    angle = ms % DAY * (2 * np.pi / DAY)
    clock = {"hour_sin": np.sin(angle), "hour_cos": np.cos(angle), "is_weekend": time.dt.day_of_week >= 5}
    features |= {f"created_at_{name}": values for name, values in clock.items()}
    return pd.DataFrame({**table, "created_at": time, **features, "late": False}, copy=False)


class _Axis:
    """The rows in the order of their keys, with every key on one axis of time."""

    def __init__(self, keys: np.ndarray, ms: np.ndarray) -> None:
        self.order, self.place = keys.argsort(kind="stable"), np.arange(len(keys))
        self.back = np.empty_like(self.order)
        self.back[self.order] = self.place
        groups = (np.diff(keys[self.order], prepend=-1) != 0).cumsum()
        self.at = groups * (ms[-1] - ms[0] + LONGEST + 1) + ms[self.order]

    def start(self, age: int) -> np.ndarray:
        return self.at.searchsorted(self.at - age)


class _Ranges(BaseIndexer):
    def get_window_bounds(
        self, num_values: int, min_periods: object, center: object, closed: object, step: object
    ) -> tuple[np.ndarray, np.ndarray]:
        return self.index_array, np.arange(num_values)


def _of_key(axis: _Axis, cents: np.ndarray, fraud: np.ndarray) -> dict[str, np.ndarray]:
    starts = {name: axis.start(size) for name, size in WINDOWS.items()}
    spent, frauds, lag = _earlier(cents), _earlier(fraud), axis.start(LAG - 1)
    found = {f"count_{name}": axis.place - start for name, start in starts.items()}
    found |= {
        "seconds_since_last": np.where(found["count_30d"], np.diff(axis.at, prepend=0) / 1000, np.nan),
        "sum_1d": (spent - spent[starts["1d"]]) / 100,
        "mean_30d": _divided((spent - spent[starts["30d"]]) / 100, found["count_30d"]),
        "max_30d": pd.Series(cents / 100).rolling(_Ranges(starts["30d"]), min_periods=1).max().to_numpy(),
    }
    for name in LAGGED:
        start = axis.start(WINDOWS[name] + LAG)
        found |= {f"frauds_{name}": frauds[lag] - frauds[start], f"mature_{name}": lag - start}
    return found


def _earlier(values: np.ndarray) -> np.ndarray:
    return values.cumsum(dtype=np.int64) - values


def _divided(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return above / np.where(below == 0, np.nan, below)
