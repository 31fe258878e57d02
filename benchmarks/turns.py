"""Repeated measurements, taken in turns so that a slow minute hurts every system alike."""

from collections.abc import Callable, Mapping, Sequence
from statistics import median

from benchmarks.harness import Failures


def in_turns[Name, Result](
    jobs: Mapping[Name, Callable[[], Result]], repeats: int, failures: Failures
) -> dict[Name, list[Result]]:
    """Each job's results. A job that fails once is left out."""
    results: dict[Name, list[Result]] = {name: [] for name in jobs}
    for _ in range(repeats):
        for name in list(results):
            earlier = results.pop(name)
            with failures.noted():
                results[name] = [*earlier, jobs[name]()]
    return results


def medians(runs: Sequence[Sequence[float]]) -> list[float]:
    """The median of each figure over the runs."""
    return [float(median(figure)) for figure in zip(*runs, strict=True)]
