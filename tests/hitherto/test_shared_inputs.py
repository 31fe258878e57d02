"""Files from other programs, kept beside the checkout."""

import subprocess
import sys

import pytest

import hitherto


def counts(folder, *files):
    return hitherto.replay([folder / file for file in files], folder / "spec.toml")["n"].to_list()


def test_a_decimal_id(shared):
    assert counts(shared / "inputs" / "decimal-id", "a.parquet", "b.jsonl") == [0, 1, 2]


def test_a_uuid(shared):
    folder = shared / "inputs" / "parquet-uuid"
    assert {
        len(id) for id in hitherto.replay(folder / "in.parquet", folder / "spec.toml")["customer_id"]
    } == {36}


def test_message_shapes(shared):
    with pytest.warns(match="decimal.handling.mode"):
        assert counts(shared / "inputs" / "message-shapes", "in.jsonl") == [0, 1]


def test_a_binary_line_on_standard_input(shared):
    folder = shared / "inputs" / "stdin-nul-line"
    command = [sys.executable, "-m", "hitherto", "replay", "-", "--spec", folder / "spec.toml", "-o", "-"]
    printed = subprocess.check_output(command, input=(folder / "in.jsonl").read_bytes())
    assert len(printed.splitlines()) == 2
