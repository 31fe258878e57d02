"""Putting frames of events in order, stably, in bounded memory."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from math import ceil
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from stream_app.errors import InputError
from training.files.tables import CHUNK_ROWS

ORDER = "_order"
MEMORY_BYTES = 1 << 28  # what a sort holds before it spills; sorting that much takes about twice as much
_SPILLED_ROWS = 1 << 15  # a merge holds one piece of this size from each run


class OutOfOrder(Exception):
    """Input that was hoped to be sorted is not."""


def presorted(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Pass frames on for as long as they are in order."""
    newest = float("-inf")
    for frame in frames:
        if frame[ORDER][0] < newest or not frame[ORDER].is_sorted():
            raise OutOfOrder
        newest = frame[ORDER][-1]
        yield frame


def sort(frames: Iterable[pl.DataFrame], cleanup: ExitStack) -> tuple[Iterator[pl.DataFrame], int]:
    """Read every frame now; return the rows in order and their count. `cleanup` owns temporary files."""
    runs: list[list[Path]] = []
    held: list[pl.DataFrame] = []
    rows, size, newest, folder = 0, 0, float("inf"), None
    for frame in frames:
        held.append(frame)
        rows += frame.height
        size += int(frame.estimated_size()) + 16 * frame.height * frame.dtypes.count(pl.String())
        if size > MEMORY_BYTES:
            folder = folder or Path(cleanup.enter_context(TemporaryDirectory(prefix="hitherto-sort-")))
            for piece in _sorted(held, _SPILLED_ROWS):
                if piece[ORDER][0] < newest:
                    runs.append([])
                runs[-1].append(_spill(piece, folder / f"{len(runs)}-{len(runs[-1])}.arrow"))
                newest = piece[ORDER][-1]
            held, size = [], 0
    return rebatch(merge([*(map(_restore, run) for run in runs), _sorted(held, CHUNK_ROWS)])), rows


def merge(streams: Sequence[Iterator[pl.DataFrame]]) -> Iterator[pl.DataFrame]:
    """Merge sorted streams of non-empty frames. Among equals, an earlier stream comes first."""
    heads = {place: head for place, stream in enumerate(streams) if (head := next(stream, None)) is not None}
    while heads:
        # Nothing still unread can come before the end of the head that ends first.
        bound, first = min((head[ORDER][-1], place) for place, head in heads.items())
        parts = []
        for place, head in heads.items():
            count = head[ORDER].search_sorted(bound, "right" if place <= first else "left")
            if count:
                parts.append(head[:count])
                heads[place] = head[count:]
        yield interleave(parts)
        if (head := next(streams[first], None)) is None:
            del heads[first]
        else:
            heads[first] = head


def interleave(frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """All rows in order. Among equals, an earlier frame comes first."""
    rows = _stack(frames)
    return rows if rows[ORDER].is_sorted() else rows.sort(ORDER, maintain_order=True)


def rebatch(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Join small frames and cut large ones."""
    held: list[pl.DataFrame] = []
    for frame in frames:
        held.append(frame)
        if (rows := sum(map(len, held))) >= CHUNK_ROWS // 4:
            yield from _stack(held).iter_slices(ceil(rows / ceil(rows / CHUNK_ROWS)))
            held = []
    if held:
        yield _stack(held)


def _stack(frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    return frames[0] if len(frames) == 1 else pl.concat(frames, how="diagonal")


def _sorted(frames: list[pl.DataFrame], size: int) -> Iterator[pl.DataFrame]:
    if frames:
        rows = interleave(frames)
        frames.clear()
        yield from rows.iter_slices(size)


def _spill(piece: pl.DataFrame, path: Path) -> Path:
    try:
        piece.write_ipc(path)
    except (OSError, pl.exceptions.ComputeError) as error:
        raise InputError(f"cannot sort in {path.parent}: {error}; set TMPDIR to a disk with room") from None
    return path


def _restore(path: Path) -> pl.DataFrame:
    piece = pl.read_ipc(path.read_bytes())
    path.unlink()
    return piece
