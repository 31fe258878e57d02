"""What the demo prints."""

import shlex
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from shutil import which

import polars as pl
from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from hitherto.training.progress import progress
from stream_app.model import Model
from stream_app.scoring.wording import in_words

ALERTS_PER_TYPE = 2
_COLOURS = {"decline": "red", "review": "yellow"}


class Display:
    def __init__(self) -> None:
        self._console = Console(highlight=False, markup=False)
        self._console.width = min(self._console.width, 110)
        motto = " scores each payment on what was known up to it, and on nothing else.\n"
        self._console.print(Text.assemble(("\n Hitherto", "bold cyan"), motto))

    @contextmanager
    def step(self, name: str) -> Iterator[Callable[[str], None]]:
        """Show a step while it runs, and then the line that it gave for its result."""
        started = time.perf_counter()
        results: list[str] = []
        with progress(f"   {name}"):
            yield results.append
        seconds = f"{time.perf_counter() - started:4.1f} s"
        line = Text.assemble((" * ", "green"), (f"{name:<9}", "bold"), (seconds, "dim"), "  ", *results)
        self._console.print(line, soft_wrap=True)

    def results(self, model: Model, scored: pl.DataFrame, label: str) -> None:
        self._section("Top alerts for each type of payment", _alerts(model, scored, label))
        frauds = scored.filter(pl.col(label) == 1)
        title = f"On the {scored.height:,} unseen payments, of which {frauds.height:,} were fraud"
        self._section(title, _measures(scored, label))

    def next_steps(self, report: Path, on_kafka: bool) -> None:
        # `make demo` runs in an environment that is not activated, so the bare name may not be found.
        command = "hitherto" if which("hitherto") else shlex.join([sys.executable, "-m", "hitherto"])
        steps = {
            "Open the model's report": report.resolve().as_uri(),
            "Start on your own data": f"{command} init YOUR_FILE.csv -o spec.toml",
        }
        if not on_kafka:
            steps["Run this over Kafka, after `make kafka`"] = f"{command} demo --broker 127.0.0.1:9092"
        self._console.print("\n Next", style="bold")
        for what, how in steps.items():
            self._console.print(Text.assemble(f"   {what}\n     ", (how, "cyan")), soft_wrap=True)

    def console_page(self, url: str, stay_s: float) -> None:
        note = f"\n   More payments keep arriving for {stay_s:.0f} seconds. Press Ctrl-C to stop."
        self._console.print(Text.assemble(("\n The worker's console: ", "bold"), (url, "bold cyan"), note))

    def _section(self, title: str, table: Table) -> None:
        self._console.print(f"\n {title}", style="bold")
        self._console.print(Padding(table, (0, 0, 0, 2), expand=False))


def _table(*columns: str, right: tuple[str, ...]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, header_style="dim", collapse_padding=True)
    for name in columns:
        table.add_column(name, justify="right" if name in right else "left", no_wrap=name != "why")
    return table


def _alerts(model: Model, scored: pl.DataFrame, label: str) -> Table:
    table = _table("score", "decision", "type", "amount", "truth", "why", right=("score", "amount"))
    alerts = scored.filter(pl.col("decision") != "approve").sort(
        "score", descending=True, maintain_order=True
    )
    alerts = alerts.filter(pl.col("nameOrig").is_first_distinct())
    for alert in alerts.filter(pl.int_range(pl.len()).over("type") < ALERTS_PER_TYPE).to_dicts():
        strongest = alert["reasons"]["features"][:2]
        table.add_row(
            f"{alert['score']:.3f}",
            Text(alert["decision"], _COLOURS[alert["decision"]]),
            alert["type"],
            f"{alert['amount']:,.2f}",
            Text("fraud", "bold") if alert[label] else Text("genuine", "dim"),
            Text("\n".join(in_words(model, reason["name"], reason["value"]) for reason in strongest)),
        )
    return table


def _measures(scored: pl.DataFrame, label: str) -> Table:
    figures = "payments", "frauds", "precision", "recall", "money caught"
    table = _table("", *figures, right=figures)
    frauds = scored.filter(pl.col(label) == 1)
    for name, decisions in ("declined", ["decline"]), ("declined or reviewed", ["decline", "review"]):
        alerts, caught = (rows.filter(pl.col("decision").is_in(decisions)) for rows in (scored, frauds))
        shares = [
            (caught.height, alerts.height),
            (caught.height, frauds.height),
            (float(caught["amount"].sum()), float(frauds["amount"].sum())),
        ]
        percentages = (Text(f"{part / whole:.1%}" if whole else "-", "bold") for part, whole in shares)
        table.add_row(name, f"{alerts.height:,}", f"{caught.height:,}", *percentages)
    return table
