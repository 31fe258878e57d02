"""A full disk is named, and leaves the folder as it was. A limit on the size of files stands in for it."""

import errno
import os
import resource
import signal
from contextlib import contextmanager
from pathlib import Path

import polars as pl
import pytest
from typer.testing import CliRunner

import hitherto
from hitherto.cli import application
from hitherto.training.files import order
from hitherto.training.files.output import open_output
from stream_app.errors import InputError

FULL = os.strerror(errno.EFBIG)


@pytest.fixture(autouse=True)
def payments(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (payments := hitherto.simulate(5000)).write_parquet("in.parquet")
    hitherto.replay("in.parquet", "paysim")  # kernels are cached while there is room
    return payments


@contextmanager
def failing_at(size, message):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    with pytest.raises(InputError, match=message):
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
            signal.signal(signal.SIGXFSZ, handler)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def run(*words):
    CliRunner().invoke(application(words[0]), words, catch_exceptions=False)


@pytest.mark.parametrize("rows", [1, 5000], ids=["when it is closed", "midway"])
@pytest.mark.parametrize("name", ["o.parquet", "o.csv", "o.jsonl", "o.csv.gz", "o.jsonl.zip"])
def test_output(payments, name, rows):
    Path(name).write_text("old")
    with failing_at(50, f"cannot write {name}: .*{FULL}"), open_output(name) as write:
        write(payments.head(rows))


def test_the_list_of_rejects(payments):
    payments.with_columns(amount=pl.when(pl.int_range(pl.len()) > 5).then("amount")).write_parquet(
        "in.parquet"
    )
    with failing_at(100, f"cannot write o.csv.rejects.jsonl: {FULL}"):
        run("replay", "in.parquet", "--spec", "paysim", "-o", "o.csv")


def test_a_sort(payments, monkeypatch):
    monkeypatch.setattr(order, "MEMORY_BYTES", 0)
    payments.reverse().write_parquet("in.parquet")
    with failing_at(10_000, f"{FULL}; set TMPDIR to a disk with room"):
        run("replay", "in.parquet", "--spec", "paysim", "-o", "o.csv")


def test_a_draft():
    with failing_at(100, f"cannot write spec.toml: {FULL}"):
        run("init", "in.parquet", "-o", "spec.toml")


def test_standard_output(payments, monkeypatch):
    with open("/dev/full", "wb", buffering=0) as full, monkeypatch.context() as patch:
        patch.setattr("sys.stdout", type("Full", (), {"buffer": full}))
        with pytest.raises(InputError, match="standard output: No space left"), open_output("-") as write:
            write(payments)
