"""Hitherto as it was at a git revision, with the Python and the libraries that it was tested with."""

import tarfile
import tempfile
from pathlib import Path

from benchmarks.harness import ROOT, cached, run, scratch
from benchmarks.workloads import Workload

HELP = "also measure Hitherto as it was at these git revisions"
FIRST_PYTHON = "3.11"


class Revision:
    def __init__(self, name: str) -> None:
        self.title = f"Hitherto at {name}"
        self._commit = run(["git", "-C", ROOT, "rev-parse", "--verify", f"{name}^{{commit}}"]).output.strip()
        self._environment = cached(scratch("revisions") / self._commit[:12], self._install)

    @property
    def command(self) -> list[object]:
        return [self._environment / "bin" / "python", "-I", "-m", "hitherto"]

    def model(self, workload: Workload) -> Path:
        """Trained by the revision itself, on the same rows, since it may be unable to open today's models."""

        def train(path: Path) -> None:
            with tempfile.TemporaryDirectory(dir=scratch("runs")) as folder:
                workload.training_rows().write_parquet(rows := Path(folder, "rows.parquet"))
                run([*self.command, "train", rows, "--spec", workload.spec_file(Path(folder)), "-o", path])

        return cached(scratch("models") / f"{workload.model_name}-{self._commit[:12]}", train)

    def _install(self, folder: Path) -> None:
        with tempfile.TemporaryDirectory() as source, tempfile.NamedTemporaryFile() as archive:
            run(["git", "-C", ROOT, "archive", "-o", archive.name, self._commit])
            with tarfile.open(archive.name) as files:
                files.extractall(source)
            named = Path(source, ".python-version")
            run(
                [
                    f"python{named.read_text().strip() if named.exists() else FIRST_PYTHON}",
                    "-m",
                    "venv",
                    folder,
                ]
            )
            run([folder / "bin" / "pip", "install", "-c", Path(source, "constraints.txt"), source])
