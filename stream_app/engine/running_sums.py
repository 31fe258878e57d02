"""Features that are a sum of steps up and down, read at the newer end of the window.

coverage   `distinct`. A value is in every window that ends within its width after one of its events. A new
           event adds one to the windows that its neighbours do not cover, and a withdrawal takes that away.
lingering  Added to `coverage`: what a withdrawn event alone covered, for as long as it stood.
unseen     Added to `seen`, whose pairs are never taken out: minus one from each withdrawal on.

If a value is withdrawn, and an earlier change to it comes afterwards, `lingering` is not known between those
two times. It then rises by DOUBT. For that, the series `ended` holds each pair's latest withdrawal.
"""

import numpy as np

from stream_app.batch.columns import Columns, Numbers

DOUBT = 2.0**30

Steps = tuple[Numbers, Numbers]  # their times and heights, [write, row]


def coverage(times: Numbers, untils: Numbers, width_us: float, neighbours: Columns) -> Steps:
    return _steps((*_alone(times, width_us, neighbours), np.where(np.isnan(untils), 1.0, -1.0)))


def lingering(times: Numbers, untils: Numbers, width_us: float, near_us: float, neighbours: Columns) -> Steps:
    """`times` is NaN in rows that record nothing."""
    (start, stop), gone = _alone(times, width_us, neighbours), untils - near_us
    lost = ~np.isnan(untils) & ~(neighbours["known"] >= 0)
    doubt_start = np.where(lost, times, np.maximum(start, np.fmax(gone, -np.inf)))
    doubt_stop = np.where(lost, times + width_us + 1, np.minimum(stop, neighbours["ended"] - near_us))
    return _steps((start, np.minimum(stop, gone), 1.0), (doubt_start, doubt_stop, DOUBT))


def unseen(times: Numbers, untils: Numbers, width_us: float, near_us: float) -> Steps:
    return _steps((np.maximum(times, untils - near_us), times + width_us + 1, -1.0))


def _alone(times: Numbers, width_us: float, neighbours: Columns) -> tuple[Numbers, Numbers]:
    """From where to where an event is the only one of its value; NaN where that is not known."""
    start = np.fmax(times, neighbours["before"] + width_us + 1)
    return np.where(neighbours["known"] >= 0, start, np.nan), np.fmin(
        times + width_us + 1, neighbours["after"]
    )


def _steps(*spans: tuple[Numbers, Numbers, Numbers | float]) -> Steps:
    times = np.concatenate([np.where(start < stop, [start, stop], np.nan) for start, stop, _ in spans])
    times[times == np.inf] = np.nan
    heights = np.empty_like(times)
    for number, (_, _, height) in enumerate(spans):
        heights[2 * number], heights[2 * number + 1] = height, -height
    return times, heights
