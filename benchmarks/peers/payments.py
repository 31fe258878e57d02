"""What the data-frame peers share of the drafted spec: its keys, windows and ratios.

A fraud is reported LAG after its payment. So the reports of the last 7 days are the frauds among the payments
of the 7 days before LAG, which are also the mature ones.

Polars and pandas sort the rows by key and put all keys on one axis of time, further apart than any window is
long. A window is then a range of rows, found by binary search, and a sum is a difference of running totals,
in cents so that it is exact. Distinct cards are the window's payments less its returns: pairs of one card's
consecutive payments that both lie in it. Those are the pairs that have ended, less those that began too
early.
"""

KEYS = ("card_id", "merchant_id", "device_id")
OTHERS = KEYS[1:]  # a card has seen these, and these count distinct cards
DAY = 86_400_000  # times are in milliseconds
WINDOWS = {"1h": DAY // 24, "1d": DAY, "7d": 7 * DAY, "30d": 30 * DAY}
LAG, LAGGED = 7 * DAY, ("7d", "30d")
LONGEST = WINDOWS["30d"] + LAG
# Each derived ratio's numerator and denominator, and what is added to the denominator.
RATIOS = {
    f"amount_over_{key}_{usual}": ("amount", f"{key}_{usual}_30d", 0)
    for key in KEYS
    for usual in ("mean", "max")
} | {
    f"{key}_fraud_rate_{window}": (f"{key}_frauds_{window}", f"{key}_mature_{window}", 1)
    for key in KEYS
    for window in LAGGED
}
