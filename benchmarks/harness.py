"""What every benchmark needs: child processes with their cost, a scratch folder and tables."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, Self

ROOT = Path(__file__).resolve().parents[1]
HITHERTO = (sys.executable, "-m", "hitherto")


class Usage(NamedTuple):
    wall: float
    cpu: float
    peak_mb: float
    output: str


class Child:
    """A background process that is measured while it runs (Linux) and stopped on leaving the block."""

    def __init__(self, command: Iterable[object], log: Path, env: Mapping[str, str] | None = None) -> None:
        self.command = [str(word) for word in command]
        self.log = log
        with log.open("wb") as output:
            self.process = subprocess.Popen(
                self.command,
                cwd=ROOT,
                env={**os.environ, **(env or {})},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def cpu(self) -> float:
        """Seconds of CPU used so far, by all threads."""
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def peak_mb(self) -> float:
        """The most resident memory so far; 0 once the process has ended."""
        for line in Path(f"/proc/{self.process.pid}/status").read_text().splitlines():
            if line.startswith("VmHWM:"):
                return int(line.split()[1]) / 1024
        return 0.0

    def check(self) -> None:
        """Fail, with the end of its log, if the process has exited."""
        if self.process.poll() is not None:
            raise BenchmarkFailed(self.describe(f"exited with {self.process.returncode}"))

    def describe(self, what: str) -> str:
        return f"{' '.join(self.command)[:300]} {what}:\n{self.log.read_text(errors='replace')[-2000:]}"

    def stop(self, how: signal.Signals = signal.SIGTERM) -> None:
        self.process.send_signal(how)
        try:
            self.process.wait(15)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()


def run(command: Iterable[object], env: Mapping[str, str] | None = None, timeout: float = 1800) -> Usage:
    """Run a whole process, which must succeed.

    Memory is sampled from the child's own high-water mark, since `ru_maxrss` includes its parent's.
    """
    with tempfile.NamedTemporaryFile() as log:
        start = time.perf_counter()
        with Child(command, Path(log.name), env) as child:
            peak_mb = 0.0
            while not os.waitid(os.P_PID, child.process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                if time.perf_counter() - start > timeout:
                    raise BenchmarkFailed(child.describe(f"ran for over {timeout} s"))
                peak_mb = max(peak_mb, child.peak_mb())
                time.sleep(0.005)
            wall, cpu = time.perf_counter() - start, child.cpu()
            code = child.process.wait()
        require(code == 0, child.describe(f"exited with {code}"))
        return Usage(wall, cpu, peak_mb, child.log.read_text(errors="replace"))


def best_of(work: Callable[[], object], repeats: int = 5) -> float:
    """The shortest wall time of several calls, in seconds."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def scratch(name: str) -> Path:
    """A folder kept between runs, under HITHERTO_BENCH_DIR or the temporary directory."""
    default = Path(tempfile.gettempdir()) / f"hitherto-bench-{os.getuid()}"
    root = Path(os.environ.get("HITHERTO_BENCH_DIR", default)).resolve()
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    require(root.stat().st_uid == os.getuid(), f"{root} belongs to another user; set HITHERTO_BENCH_DIR")
    (root / name).mkdir(exist_ok=True)
    return root / name


def cached(path: Path, build: Callable[[Path], object]) -> Path:
    """Call `build(path)` unless an earlier call finished."""
    done = path.with_name(path.name + ".done")
    if not (done.exists() and path.exists()):
        done.unlink(missing_ok=True)
        if path.is_dir():
            shutil.rmtree(path)
        note(f"preparing {path.name}")
        build(path)
        done.touch()
    return path


class BenchmarkFailed(Exception):
    """A contender failed or gave a wrong answer, so its figures mean nothing."""


class Failures:
    """Lets a run go on past a part that fails, and makes it exit with 1 at the end."""

    def __init__(self) -> None:
        self.count = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if self.count and not error:
            sys.exit(f"{self.count} of the measurements failed, and are missing from the tables")

    @contextmanager
    def noted(self) -> Iterator[None]:
        try:
            yield
        except Exception:
            self.count += 1
            note(traceback.format_exc(limit=-3))


def require(holds: object, message: str) -> None:
    if not holds:
        raise BenchmarkFailed(message)


def note(message: str) -> None:
    """Progress goes to standard error, so that standard output is Markdown alone."""
    print(message, file=sys.stderr, flush=True)


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table. Floats get three significant digits."""
    print(f"\n### {title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(_cell, row)) + " |", flush=True)


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return f"{value:,}" if type(value) is int else str(value)
