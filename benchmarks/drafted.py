"""Card payments with an id and three keys, and the spec that `init` drafts for them."""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.harness import HITHERTO, cached, run, scratch
from stream_app.spec import Spec, parse_spec

SPAN_MS, MERCHANTS = 60 * 86_400_000, 40_000


def payments(rows: int, seed: int, part: range | None = None) -> pl.DataFrame:
    """Half as many cards as rows, some far busier than others; most use one device; a few huge merchants.

    With `part`, only those rows are made. Consecutive parts form one stream of the same shape as the whole.
    """
    part = part or range(rows)
    random, size = np.random.default_rng([seed, part.start] if part.start else seed), len(part)
    cards = (rows // 2 * random.beta(0.5, 1, size)).astype(np.int64)
    devices = np.where(random.random(size) < 0.12, random.integers(rows // 2, size=size), cards)
    amounts = random.gamma(1.2, 50, size).round(2)
    period = (SPAN_MS * row // rows for row in (part.start, part.stop))
    times_ms = np.sort(random.integers(*period, size=size)) + 1_772_323_200_000

    def ids(kind: str, numbers: np.ndarray) -> pl.Series:
        return f"{kind}-" + pl.Series(numbers * 6_700_417 + 10**17).cast(pl.String)

    return pl.DataFrame(
        {
            "payment_id": ids("payment", np.arange(part.start, part.stop)),
            "created_at": pl.from_epoch(pl.Series(times_ms), "ms").dt.strftime("%FT%T%.3fZ"),
            "card_id": ids("card", cards),
            "merchant_id": ids(
                "merchant", random.pareto(0.3, size).clip(0, 1e15).astype(np.int64) % MERCHANTS
            ),
            "device_id": ids("device", devices),
            "country": pl.Series(["CA", "ES", "JP", "MX", "NG", "SE"]).gather(random.integers(6, size=size)),
            "channel": pl.Series(["online", "terminal", "wallet"]).gather(random.integers(3, size=size)),
            "amount": amounts,
            "is_fraud": (random.random(size) < amounts / 6000).astype(np.int8),
        }
    )


def payments_file(rows: int, unsorted: bool = False) -> Path:
    def write(path: Path) -> None:
        payments(rows, 2).sample(fraction=1, shuffle=unsorted, seed=0).write_parquet(path)

    return cached(scratch("data") / f"drafted-{rows}{'-unsorted' * unsorted}.parquet", write)


def spec() -> Spec:
    """Drafted anew, so that it is what this release gives a new user."""
    with tempfile.TemporaryDirectory() as folder:
        sample, draft = Path(folder, "payments.parquet"), Path(folder, "drafted.toml")
        payments(20_000, 2).write_parquet(sample)
        run([*HITHERTO, "init", sample, "--label-delay", "7d", "-o", draft])
        return parse_spec(draft.read_text())
