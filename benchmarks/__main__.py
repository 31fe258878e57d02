"""Run the comparisons with peers one after another, and print their tables as Markdown.

Each is also a module with options of its own: `python -m benchmarks.live --help`.
"""

import argparse
import os
import platform
import re
import subprocess
import sys
from pathlib import Path

from benchmarks.harness import ROOT

# The options with which each shows that it works, in seconds.
TINY = {
    "live": "--events 2000 --faust-events 100",
    "latency": "--rate 500 --seconds 2 --warm-up 1 --quix-commit-ms 20",
    "replay": "--rows 20000 --repeats 1",
    "inference": "--rows 30000 --repeats 1 --specs paysim",
    "scaling": "--events 10000 --shards 1 2 --keys 2000 20000 --in-window 100 10000",
}


def machine() -> str:
    processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or [platform.machine()]
    memory_gb = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    cores = len(os.sched_getaffinity(0))
    return f"{cores} cores of {processor[0]}, {memory_gb:.0f} GB, Python {platform.python_version()}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(TINY), default=list(TINY))
    parser.add_argument("--tiny", action="store_true", help="check that they run; the figures mean nothing")
    parser.add_argument(
        "--handbook", type=Path, help="the Fraud Detection Handbook's transactions, as Parquet"
    )
    options = parser.parse_args()
    print(f"Measured on {machine()}. The broker and the load share these cores.", flush=True)
    failed = []
    for name in options.only:
        arguments = TINY[name].split() if options.tiny else []
        if name == "replay" and options.handbook:
            arguments += ["--handbook", str(options.handbook.resolve())]
        if subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *arguments], cwd=ROOT).returncode:
            failed.append(name)
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
