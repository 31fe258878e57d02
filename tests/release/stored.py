"""The fixtures that `write.py` made with each release, and how results are held against theirs."""

import tarfile
from pathlib import Path

ARCHIVES = {
    path.name.removesuffix(".tar.xz"): path for path in sorted(Path(__file__).parent.glob("*.tar.xz"))
}
assert ARCHIVES, "the releases' fixtures are missing"


def unpack(version, folder):
    with tarfile.open(ARCHIVES[version]) as archive:
        archive.extractall(folder, filter="data")
    return folder


def assert_same(actual, released, path="outcomes"):
    """Every value is the release's, to the bit. A message may gain keys, and a reject's words may change."""
    if isinstance(released, dict) and isinstance(actual, dict):
        for name in released.keys() - {"reason"}:
            assert name in actual, f"{path} lacks {name!r}"
            assert_same(actual[name], released[name], f"{path}[{name!r}]")
    elif isinstance(released, list) and isinstance(actual, list):
        assert len(actual) == len(released), f"{path} has {len(actual)} items, and had {len(released)}"
        for position, pair in enumerate(zip(actual, released, strict=True)):
            assert_same(*pair, f"{path}[{position}]")
    else:
        assert repr(actual) == repr(released), f"{path} is {actual!r}, and was {released!r}"
