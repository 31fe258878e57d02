"""Labelled transactions in PaySim's layout, with frauds that need history to catch.

Balances are drawn from the amount alone, after the label is settled, so they say nothing about it. They
add up within a row, but they are not a running ledger.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from stream_app.batch.columns import concat, take
from stream_app.errors import InputError

HOURS = 743
MAX_ROWS = 1_000_000_000
CHUNK_ROWS = 500_000
TYPES = ["PAYMENT", "CASH_OUT", "TRANSFER", "CASH_IN", "DEBIT"]
PAYMENT, CASH_OUT, TRANSFER, CASH_IN, DEBIT = range(5)
TYPE_SHARES = [0.45, 0.2, 0.19, 0.15, 0.01]
TYPE_SCALES = np.array([0.6, 1.3, 1.8, 2.0, 1.0])
# Account numbers wrap around this prime. Those past the regular accounts are strangers, seen about once.
ACCOUNTS = 2**31 - 1

Rows = dict[str, np.ndarray]


@dataclass(frozen=True)
class Pattern:
    """A kind of episode: several transactions close in time, from one sender or to one receiver."""

    share: float
    fraud: bool
    sizes: tuple[int, int]
    hours: int
    types: tuple[int, ...]
    times_usual: float
    fan_in: bool = False


PATTERNS = {
    "account takeover": Pattern(0.004, True, (3, 8), 2, (TRANSFER, TRANSFER, CASH_OUT), 4.0),
    "mule collecting": Pattern(0.003, True, (6, 16), 12, (TRANSFER,), 2.5, fan_in=True),
    "testing with small amounts": Pattern(0.003, True, (4, 10), 1, (PAYMENT,), 0.04),
    # Honest look-alikes, so that no single rule separates the classes.
    "shopping trip": Pattern(0.02, False, (3, 7), 3, (PAYMENT, PAYMENT, PAYMENT, CASH_OUT), 1.0),
    "moving house": Pattern(0.001, False, (2, 4), 5, (TRANSFER, PAYMENT), 4.0),
    "sharing a bill": Pattern(0.003, False, (3, 9), 24, (TRANSFER,), 0.5, fan_in=True),
}


class World:
    """The accounts and their habits."""

    def __init__(self, rows: int, seed: int) -> None:
        self.random = np.random.default_rng(seed)
        self.customers = max(rows // 40, 20)
        self.merchants = max(rows // 300, 10)
        self.agents = max(rows // 1000, 5)
        self.usual_amount = self.random.lognormal(4.0, 0.9, self.customers)
        self.taste = self.random.random(self.customers)
        awake = 1.2 - np.cos((np.arange(1, HOURS + 1) - 3) * np.pi / 12)
        self.hour_shares = awake / awake.sum()

    def senders(self, n: int) -> np.ndarray:
        return (self.customers * self.random.random(n) ** 1.4).astype(np.int64)

    def strangers(self, n: int) -> np.ndarray:
        return self.random.integers(self.customers + self.agents, ACCOUNTS, n)

    def receivers(self, senders: np.ndarray, types: np.ndarray, loyalty: float) -> np.ndarray:
        """Each sender has three favourites of each type, and picks one with probability `loyalty`."""
        n = len(senders)
        favourite = (self.taste[senders] * (7919 + 104729 * self.random.integers(0, 3, n))) % 1
        loyal = self.random.random(n) < loyalty
        pick = np.where(loyal, favourite, self.random.random(n))
        merchant = ((self.merchants + 1) ** pick).astype(np.int64) - 1
        agent = self.customers + (pick * self.agents).astype(np.int64)
        known = loyal | (self.random.random(n) < 0.5)
        person = np.where(known, (pick * self.customers).astype(np.int64), self.strangers(n))
        return np.select([types == PAYMENT, types == TRANSFER], [merchant, person], agent)

    def everyday(self, hours: np.ndarray) -> Rows:
        n = len(hours)
        senders = self.senders(n)
        types = self.random.choice(len(TYPES), n, p=TYPE_SHARES)
        spread = np.where(self.random.random(n) < 0.06, 1.6, 0.55)
        return {
            "hour": hours,
            "type": types,
            "amount": self.usual_amount[senders] * TYPE_SCALES[types] * self.random.lognormal(0, spread),
            "sender": senders,
            "receiver": self.receivers(senders, types, loyalty=0.8),
            "fraud": np.zeros(n, np.int8),
        }

    def episodes(self, pattern: Pattern, n: int) -> Rows:
        sizes = self.random.integers(*pattern.sizes, n // pattern.sizes[0] + 1)
        episode = np.repeat(np.arange(len(sizes)), sizes)[:n]
        shares = (self.hour_shares + 1 / HOURS) / 2 if pattern.fraud else self.hour_shares
        starts = 1 + self.random.choice(HOURS, len(sizes), p=shares)
        types = self.random.choice(pattern.types, n)
        if pattern.fan_in:
            senders = self.senders(n)
            fresh = self.random.random(len(sizes)) < (0.7 if pattern.fraud else 0.2)
            receivers = np.where(fresh, self.strangers(len(sizes)), self.senders(len(sizes)))[episode]
        else:
            senders = self.senders(len(sizes))[episode]
            receivers = self.receivers(senders, types, loyalty=0.05 if pattern.fraud else 0.5)
        usual = self.usual_amount[senders] * TYPE_SCALES[types]
        return {
            "hour": np.minimum(starts[episode] + self.random.integers(0, pattern.hours, n), HOURS),
            "type": types,
            "amount": usual * pattern.times_usual * self.random.lognormal(0, 0.6, n),
            "sender": senders,
            "receiver": receivers,
            "fraud": np.full(n, pattern.fraud, np.int8),
        }

    def forget_accounts(self, rows: Rows) -> Rows:
        """PaySim's own mix: almost no sender returns, and there are about 0.43 receivers a row."""
        n = len(rows["hour"])
        regulars = np.where(rows["fraud"], rows["receiver"], self.random.integers(0, 4 * self.customers, n))
        one_off = (rows["type"] == PAYMENT) & (self.random.random(n) < 0.58)
        return rows | {
            "sender": np.where(self.random.random(n) < 0.01, rows["sender"], self.strangers(n)),
            "receiver": np.where(one_off, self.strangers(n), regulars),
        }

    def frame(self, rows: Rows) -> pl.DataFrame:
        n = len(rows["hour"])
        amount = np.maximum(rows["amount"].round(2), 0.01)
        inflow = np.where(rows["type"] == CASH_IN, amount, -amount)
        cushion = self.random.lognormal(1.5, 1.3, n) * (self.random.random(n) > 0.05)
        sender_old = (amount * cushion).round(2) + np.maximum(-inflow, 0)
        to_merchant = rows["type"] == PAYMENT
        receiver_old = (amount * self.random.lognormal(2.0, 1.5, n)).round(2) + np.maximum(inflow, 0)
        frame = pl.DataFrame(
            {
                "step": rows["hour"],
                "type": pl.Series(TYPES).gather(rows["type"]),
                "amount": amount,
                "nameOrig": rows["sender"],
                "oldbalanceOrg": sender_old.round(2),
                "newbalanceOrig": (sender_old + inflow).round(2),
                "nameDest": rows["receiver"],
                "oldbalanceDest": np.where(to_merchant, 0, receiver_old).round(2),
                "newbalanceDest": np.where(to_merchant, 0, receiver_old - inflow).round(2),
                "isFraud": rows["fraud"],
                "isFlaggedFraud": np.zeros(n, np.int8),
            }
        )
        number = {name: (pl.col(name) + 1) * 742_938_285 % ACCOUNTS for name in ("nameOrig", "nameDest")}
        letter = pl.when(pl.col("type") == "PAYMENT").then(pl.lit("M")).otherwise(pl.lit("C"))
        return frame.with_columns(
            nameOrig=pl.concat_str(pl.lit("C"), number["nameOrig"]),
            nameDest=pl.concat_str(letter, number["nameDest"]),
        )


def chunks(rows: int, seed: int = 0, *, new_accounts: bool = False) -> Iterator[pl.DataFrame]:
    """`rows` transactions over 31 days, in time order, a few hours at a time."""
    if not 1 <= rows <= MAX_ROWS:
        raise InputError(f"rows must be from 1 to {MAX_ROWS:,}, not {rows:,}")
    if seed < 0:
        raise InputError(f"the seed must not be negative, but is {seed}")
    world = World(rows, seed)
    episodes = concat([world.episodes(pattern, int(rows * pattern.share)) for pattern in PATTERNS.values()])
    per_hour = world.random.multinomial(rows - len(episodes["hour"]), world.hour_shares)
    for hours in np.array_split(np.arange(1, HOURS + 1), min(rows // CHUNK_ROWS + 1, HOURS)):
        due = np.flatnonzero((episodes["hour"] >= hours[0]) & (episodes["hour"] <= hours[-1]))
        chunk = concat([world.everyday(np.repeat(hours, per_hour[hours - 1])), take(episodes, due)])
        chunk = take(chunk, np.argsort(chunk["hour"] + world.random.random(len(chunk["hour"])) / 2))
        yield world.frame(world.forget_accounts(chunk) if new_accounts else chunk)


def simulate(rows: int, seed: int = 0, *, new_accounts: bool = False) -> pl.DataFrame:
    """The same transactions as `chunks`, in one frame."""
    return pl.concat(chunks(rows, seed, new_accounts=new_accounts), rechunk=True)
