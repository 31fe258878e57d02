"""Card payments with an id and three keys, and the spec that `init` drafts for them."""

from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.harness import HITHERTO, cached, run, scratch

DAYS, MERCHANTS = 60, 40_000


def payments(rows: int, seed: int) -> pl.DataFrame:
    """Half as many cards as rows, some far busier than others; most use one device; a few huge merchants."""
    random = np.random.default_rng(seed)
    cards = (rows // 2 * random.beta(0.5, 1, rows)).astype(np.int64)
    devices = np.where(random.random(rows) < 0.12, random.integers(rows // 2, size=rows), cards)
    amounts = random.gamma(1.2, 50, rows).round(2)
    times_ms = np.sort(random.integers(DAYS * 86_400_000, size=rows)) + 1_772_323_200_000

    def ids(kind: str, numbers: np.ndarray) -> pl.Series:
        return f"{kind}-" + pl.Series(numbers * 6_700_417 + 10**17).cast(pl.String)

    return pl.DataFrame(
        {
            "payment_id": ids("payment", np.arange(rows)),
            "created_at": pl.from_epoch(pl.Series(times_ms), "ms").dt.strftime("%FT%T%.3fZ"),
            "card_id": ids("card", cards),
            "merchant_id": ids(
                "merchant", random.pareto(0.3, rows).clip(0, 1e15).astype(np.int64) % MERCHANTS
            ),
            "device_id": ids("device", devices),
            "country": pl.Series(["CA", "ES", "JP", "MX", "NG", "SE"]).gather(random.integers(6, size=rows)),
            "channel": pl.Series(["online", "terminal", "wallet"]).gather(random.integers(3, size=rows)),
            "amount": amounts,
            "is_fraud": (random.random(rows) < amounts / 6000).astype(np.int8),
        }
    )


def payments_file(rows: int, unsorted: bool = False) -> Path:
    def write(path: Path) -> None:
        payments(rows, 2).sample(fraction=1, shuffle=unsorted, seed=0).write_parquet(path)

    return cached(scratch("data") / f"drafted-{rows}{'-unsorted' * unsorted}.parquet", write)


def spec_file(folder: Path) -> Path:
    """Drafted anew, so that it is what this release gives a new user."""
    run([*HITHERTO, "init", payments_file(20_000), "--label-delay", "7d", "-o", folder / "drafted.toml"])
    return folder / "drafted.toml"
