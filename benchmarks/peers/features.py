"""Per-event features for the Python streaming peers, with each key's state as bytes.

A step takes an event and its key's state, adds that key's prior features, and returns the new state.
"""

import struct
from array import array
from bisect import bisect_left
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

DAYS = (1, 7, 30)
TYPES = ("CASH_IN", "CASH_OUT", "DEBIT", "PAYMENT", "TRANSFER")

Values = dict[str, Any]
Step = Callable[[Values, Values, bytes | None], bytes]
_TOTALS = struct.Struct("qd")


class Features(NamedTuple):
    row: Callable[[Values], Values]  # those that need no state
    first_key: str
    first: Step
    second_key: str
    second: Step


def _paysim_row(event: Values) -> Values:
    amount, kind = event["amount"], event["type"]
    old, new = event["oldbalanceOrg"], event["newbalanceOrig"]
    dest_old, dest_new = event["oldbalanceDest"], event["newbalanceDest"]
    return {
        "amount": amount,
        "amount_to_oldbalanceOrg_ratio": amount / (old + 1),
        "amount_to_oldbalanceDest_ratio": amount / (dest_old + 1),
        "orig_balance_delta_ratio": (old - new) / (old + 1),
        "dest_balance_delta_ratio": (dest_new - dest_old) / (dest_old + 1),
        "orig_balance_consistent": abs(old - amount - new) < 0.01,
        "dest_balance_consistent": abs(dest_old + amount - dest_new) < 0.01,
        "orig_zero_after_flag": old > 0 and new == 0,
        "dest_zero_stays_zero_flag": dest_old == 0 and dest_new == 0 and amount > 0,
        "dest_is_merchant": event["nameDest"].startswith("M"),
        "orig_equals_dest": event["nameOrig"] == event["nameDest"],
        "type_CASH_IN": kind == "CASH_IN",
        "type_CASH_OUT": kind == "CASH_OUT",
        "type_DEBIT": kind == "DEBIT",
        "type_PAYMENT": kind == "PAYMENT",
        "type_TRANSFER": kind == "TRANSFER",
    }


def _sender(event: Values, features: Values, state: bytes | None) -> bytes:
    count, total = _TOTALS.unpack(state) if state else (0, 0.0)
    features["orig_prior_txn_count"] = count
    features["orig_prior_txn_amount_mean"] = total / count if count else 0.0
    return _TOTALS.pack(count + 1, total + event["amount"])


def _receiver(event: Values, features: Values, state: bytes | None) -> bytes:
    features["dest_prior_txn_count"] = count = int.from_bytes(state) if state else 0
    return (count + 1).to_bytes(8)


def _windows(
    names: list[tuple[int, str, str]], event: Values, features: Values, state: bytes | None
) -> bytes:
    """The state is a time and an amount for each event in the longest window."""
    pairs = array("d", state or b"")
    times, amounts, now = pairs[::2], pairs[1::2], event["TX_DATETIME"]
    start, total = len(times), 0.0
    for seconds, count_name, mean_name in names:
        end, start = start, bisect_left(times, now - seconds)
        total += sum(amounts[start:end])
        features[count_name] = count = len(times) - start
        features[mean_name] = total / count if count else None
    pairs.extend((now, event["TX_AMOUNT"]))
    return pairs[2 * start :].tobytes()


def _windows_of(who: str) -> Step:
    return partial(
        _windows, [(days * 86_400, f"{who}_count_{days}d", f"{who}_mean_{days}d") for days in DAYS]
    )


STREAMS = {
    "accounts": Features(_paysim_row, "nameOrig", _sender, "nameDest", _receiver),
    "windows": Features(
        lambda event: {"TX_AMOUNT": event["TX_AMOUNT"]},
        "CUSTOMER_ID",
        _windows_of("customer"),
        "TERMINAL_ID",
        _windows_of("terminal"),
    ),
}
