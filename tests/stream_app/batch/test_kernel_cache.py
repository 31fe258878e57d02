"""Kernels run whatever has happened to their cache."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numba.core import config

from stream_app.batch import kernel_cache
from tests.tools import program

ROOT = Path(__file__).parents[3]
SOURCE = """
from stream_app.batch.jit import kernel

@kernel
def double(values):
    return 2 * values[0]
"""
CHILD = "import numpy, tiny; print(tiny.double(numpy.ones(1)), len(tiny.double.stats.cache_hits))"


@pytest.fixture
def package(tmp_path, monkeypatch):
    monkeypatch.setattr(config, "CACHE_DIR", "")
    (tmp_path / "tiny.py").write_text(SOURCE)
    return tmp_path


def start(package, dtype=float):
    """The kernel's answer after a new import, and whether it came from the cache."""
    double = runpy.run_path(package / "tiny.py", run_name="__main__")["double"]
    return double(np.ones(1, dtype)), bool(double.stats.cache_hits)


def flip_a_bit(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


@pytest.mark.parametrize("damage", [lambda _: b"", lambda x: x[:-9], lambda x: bytes(len(x)), flip_a_bit])
def test_a_damaged_file_is_compiled_again_and_replaced(package, damage):
    assert [start(package), start(package)] == [(2, False), (2, True)]
    for file in (package / "__pycache__").iterdir():
        file.write_bytes(damage(file.read_bytes()))
    assert [start(package), start(package)] == [(2, False), (2, True)]


def test_each_signature_source_and_bounds_setting_has_its_own_code(package, monkeypatch):
    assert [start(package, kind)[1] for kind in (float, int, float, int)] == [False, False, True, True]
    (package / "subroutines.py").write_text("changed = True")
    kernel_cache._digest.cache_clear()
    assert start(package) == (2, False)
    monkeypatch.setattr(config, "BOUNDSCHECK", not config.BOUNDSCHECK)
    assert [start(package), start(package)] == [(2, False), (2, True)]


def test_a_read_only_install_with_a_read_only_home_runs(package):
    variables = {
        name: x for name, x in os.environ.items() if name not in ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME")
    }
    variables |= {"HOME": str(package), "PYTHONPATH": str(ROOT)}
    # Root writes anywhere, unless it gives up that right.
    limits = ["--bounding-set=-dac_override", "--inh-caps=-dac_override"]
    command = [program("setpriv"), *limits] if os.getuid() == 0 else []

    def run(mode):
        for folder in package, *package.glob("*/"):
            folder.chmod(mode)
        words = [*command, sys.executable, "-c", CHILD]
        ran = subprocess.run(words, cwd=package, env=variables, capture_output=True, text=True)
        assert ran.returncode == 0, ran.stderr
        return ran.stdout.strip(), "set NUMBA_CACHE_DIR" in ran.stderr

    assert run(0o555) == ("2.0 0", True)
    assert run(0o755) == ("2.0 0", False)
    assert run(0o555) == ("2.0 1", False)
