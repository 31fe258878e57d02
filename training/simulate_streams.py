"""What happens around simulated payments: logins before them, and issuer answers and chargebacks after."""

from typing import Any

import numpy as np
import polars as pl

ID = "transaction_id"
TIMES = {
    "logins": "login_step",
    "answers": "answered_step",
    "frauds": "reported_step",
}  # in hours, like `step`
CHARGEBACK_HOURS = 12, 60
REVERSAL_HOURS = 1, 12


def around(
    payments: pl.DataFrame, seed: int, first_row: int = 0
) -> tuple[pl.DataFrame, dict[str, pl.DataFrame]]:
    """The payments with ids, and the events of each stream of the spec `paysim-streams`."""
    random, size = np.random.default_rng([seed, first_row]), payments.height
    ids = (f"T{seed}-" + pl.int_range(first_row, first_row + size, eager=True).cast(pl.String)).alias(ID)
    steps, frauds = payments["step"].to_numpy(), payments["isFraud"].to_numpy() == 1
    takeover = frauds & (payments["type"] != "PAYMENT").to_numpy()

    def chosen(share: np.ndarray | float) -> np.ndarray:
        return np.flatnonzero(random.random(size) < share)

    def after(times: np.ndarray, hours: tuple[float, float]) -> np.ndarray:
        return (times + random.uniform(*hours, len(times))).round(4)

    failed, entered = chosen(np.where(takeover, 0.4, 0.02)), chosen(0.2)
    tried = np.concatenate([failed, entered])
    logins = {"nameOrig": payments["nameOrig"][tried], "ok": np.arange(len(tried)) >= len(failed)}
    declined = random.random(size) < np.where(frauds, 0.3, 0.03)
    answers = {ID: ids, "answer": pl.Series(["approved", "declined"])[declined.astype(int)]}
    disputed = chosen(np.where(frauds, 1, 0.002))
    reported, mistaken = after(steps[disputed], CHARGEBACK_HOURS), ~frauds[disputed]
    rows = np.concatenate([disputed, disputed[mistaken]])
    reports = {ID: ids[rows], "isFraud": (np.arange(len(rows)) < len(disputed)).astype(np.int8)}
    events: dict[str, tuple[dict[str, Any], np.ndarray]] = {
        "logins": (logins, after(steps[tried], (-0.5, 0))),
        "answers": (answers, after(steps, (0.0005, 0.001))),
        "frauds": (reports, np.concatenate([reported, after(reported[mistaken], REVERSAL_HOURS)])),
    }
    return ids.to_frame().hstack(payments), {
        name: pl.DataFrame(columns | {TIMES[name]: times}).sort(TIMES[name], maintain_order=True)
        for name, (columns, times) in events.items()
    }
