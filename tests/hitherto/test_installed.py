"""The wheel and the editable install, from a folder that has a training.py of its own."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SOURCES = "hitherto", "stream_app", "training"
SCRIPT = """
import training, hitherto
payments = hitherto.simulate(20_000)
hitherto.train(payments, "paysim-preauth", "model")
print(training.OWNER, len(hitherto.score(payments, "model")), hitherto.__file__)
"""


def run(folder, *words, **variables):
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(
        [sys.executable, *words], cwd=folder, env=inherited | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def files_in(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {path.relative_to(folder).as_posix() for path in files}


@pytest.fixture
def project(tmp_path):
    (tmp_path / "training.py").write_text("OWNER = 'mine'")
    return tmp_path


def test_the_wheel_holds_every_file_and_leaves_the_name_training_alone(project, tmp_path_factory):
    source, site = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("site")
    for name in SOURCES:
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__", "training"))
    wanted = {f"hitherto/{name}" if name.startswith("training") else name for name in files_in(source)}
    for name in "pyproject.toml", "README.md":
        shutil.copy(ROOT / name, source)
    run(source, "-m", "pip", "wheel", "--no-deps", ".")
    run(source, "-m", "pip", "install", "--no-deps", "--no-compile", "--target", site, *source.glob("*.whl"))
    assert {
        name for name in files_in(site) if name.startswith(SOURCES) and ".dist-info" not in name
    } == wanted

    for cache in (path for name in SOURCES for path in (ROOT / name).rglob("__pycache__/*.nbc")):
        place = cache.resolve().relative_to(ROOT)  # compiled kernels, only to save time
        copy = site / ("hitherto" if place.parts[0] == "training" else "") / place
        copy.parent.mkdir(exist_ok=True)
        shutil.copy(cache, copy)
    assert run(project, "-c", SCRIPT, PYTHONPATH=str(site)) == [
        "mine",
        "20000",
        str(site / "hitherto/__init__.py"),
    ]


def test_the_editable_install_leaves_it_alone_too(project, tmp_path_factory):
    assert run(
        project, "-c", "import training, hitherto; print(training.OWNER, len(hitherto.simulate(9)))"
    ) == ["mine", "9"]
    elsewhere = tmp_path_factory.mktemp("empty")
    assert run(elsewhere, "-c", "from importlib.util import find_spec; print(find_spec('training'))") == [
        "None"
    ]
