"""Run one of the data-frame peers from file to file.

Each module has `read(path)`, a function for each stream, and `write(table, path)`. They trust the input to be
valid and sorted by time, which Hitherto checks. In windows, a row's number is added to its time in
nanoseconds, so that of rows in the same second the later see the earlier.
Usage: python -m benchmarks.peers.batch LIBRARY STREAM INPUT OUTPUT
"""

import sys
from importlib import import_module
from types import ModuleType

MARGIN_NS = 500_000_000  # more than any row number, and less than the second between distinct times


def peer(library: str) -> ModuleType:
    return import_module(f"benchmarks.peers.with_{library}")


def main(library: str, stream: str, source: str, destination: str) -> None:
    module = peer(library)
    module.write(getattr(module, stream)(module.read(source)), destination)


if __name__ == "__main__":
    main(*sys.argv[1:])
