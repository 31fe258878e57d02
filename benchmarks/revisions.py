"""Hitherto as it was at a git revision, run from its own source with the packages installed here."""

import sys
import tarfile
import tempfile
from pathlib import Path

from benchmarks.harness import ROOT, cached, require, run, scratch
from benchmarks.workloads import Workload

HELP = "also measure Hitherto as it was at these git revisions"


class Revision:
    def __init__(self, name: str) -> None:
        self.title = f"Hitherto at {name}"
        self._commit = run(["git", "-C", ROOT, "rev-parse", "--verify", f"{name}^{{commit}}"]).output.strip()
        self._source = cached(scratch("revisions") / self._commit[:12], self._unpack)

    @property
    def command(self) -> list[object]:
        return [*_python_in(self._source), "-m", "hitherto"]

    def model(self, workload: Workload) -> Path:
        """Trained by the revision itself, on the same rows, since it may be unable to open today's models."""

        def train(path: Path) -> None:
            with tempfile.TemporaryDirectory(dir=scratch("runs")) as folder:
                workload.training_rows().write_parquet(rows := Path(folder, "rows.parquet"))
                run([*self.command, "train", rows, "--spec", workload.spec_file(Path(folder)), "-o", path])

        return cached(scratch("models") / f"{workload.model_name}-{self._commit[:12]}", train)

    def _unpack(self, folder: Path) -> None:
        with tempfile.NamedTemporaryFile() as archive:
            run(["git", "-C", ROOT, "archive", "-o", archive.name, self._commit])
            with tarfile.open(archive.name) as files:
                files.extractall(folder)
        # Later layouts import `training` through `hitherto`, and would otherwise be given the installed one.
        (folder / "hitherto" / "training").symlink_to("../training")
        code = "import hitherto, stream_app; print(hitherto.__file__, stream_app.__file__)"
        found = run([*_python_in(folder), "-c", code]).output
        require(found.count(str(folder)) == 2, f"{self.title} would run other code: {found}")


def _python_in(folder: Path) -> list[object]:
    """Python imports from its working directory first. `env` turns into Python, so its cost is seen."""
    return ["env", "-C", folder, sys.executable]
