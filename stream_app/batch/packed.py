"""Many byte strings in one buffer, which kernels can read and write."""

from collections.abc import Iterable, Iterator, Sequence
from io import BytesIO
from itertools import accumulate, chain, starmap
from typing import IO, Any, cast

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
Sizes = NDArray[np.int64]
Items = Sequence[bytes | None]
Run = tuple[Items, Items]  # the keys and the values of consecutive records

_MANY = 100  # from here on it pays to see whether the items can be read off one after another


def end_to_end(items: Items) -> tuple[Bytes, Sizes]:
    """The items joined, and the size of each; -1 for None."""
    try:
        present = cast("Sequence[bytes]", items)
        data, sizes = b"".join(present), np.fromiter(map(len, present), np.int64, len(items))
    except TypeError:
        data = b"".join(filter(None, items))
        sizes = np.array([-1 if item is None else len(item) for item in items], np.int64)
    return np.frombuffer(data, np.uint8), sizes


class Packed(Sequence[Any]):
    """Reads like a list of bytes, but makes an item only when it is asked for. A size of -1 is None."""

    def __init__(self, data: Bytes, starts: Sizes, sizes: Sizes) -> None:
        self.data, self.starts, self.sizes = data.view(), starts, sizes
        self.data.setflags(write=False)  # or a kernel would be compiled once for each sort of array

    @classmethod
    def of(cls, items: Items) -> Packed:
        if isinstance(items, Packed):
            return items
        data, sizes = end_to_end(items)
        present = np.maximum(sizes, 0)
        return cls(data, present.cumsum() - present, sizes)

    @classmethod
    def of_array(cls, items: np.ndarray) -> Packed:
        """From byte strings of one width."""
        width = items.itemsize
        return cls(items.view(np.uint8), np.arange(len(items)) * width, np.full(len(items), width))

    @classmethod
    def joined(cls, runs: Sequence[Items]) -> Packed:
        parts = list(map(cls.of, runs))
        if len(parts) == 1:
            return parts[0]
        # Selections from one Packed share its buffer, which is then copied once and not once for each.
        places = [(part.data.ctypes.data, len(part.data)) for part in parts]
        buffers = {place: part.data for place, part in zip(places, parts, strict=True)}
        shifts = dict(zip(buffers, accumulate(map(len, buffers.values()), initial=0), strict=False))
        return cls(
            np.concatenate(list(buffers.values())),
            np.concatenate([part.starts + shifts[place] for place, part in zip(places, parts, strict=True)]),
            np.concatenate([part.sizes for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, row: Any) -> Any:
        """An item for a number; for a slice or an array of numbers, those items."""
        if isinstance(row, slice | np.ndarray):
            return Packed(self.data, self.starts[row].copy(), self.sizes[row].copy())
        start, size = self.starts[row], self.sizes[row]
        return None if size < 0 else self.data[start : start + size].tobytes()

    def __iter__(self) -> Iterator[Any]:
        if len(self) > _MANY and self.sizes.min() >= 0 and (np.diff(self.starts) == self.sizes[:-1]).all():
            return map(BytesIO(self.data[self.starts[0] :].data).read, self.sizes.tolist())
        data, spans = self.data.tobytes(), zip(self.starts.tolist(), self.sizes.tolist(), strict=True)
        return (None if size < 0 else data[start : start + size] for start, size in spans)


def run_of(pairs: Sequence[tuple[bytes | None, bytes | None]]) -> Run:
    return [key for key, _ in pairs], [value for _, value in pairs]


def pairs_in(runs: Iterable[Run]) -> Iterator[tuple[Any, bytes | None]]:
    return chain.from_iterable(starmap(zip, runs))


def read_varint(stream: IO[bytes]) -> int:
    number = shift = 0
    while byte := stream.read(1):
        number, shift = number | (byte[0] & 0x7F) << shift, shift + 7
        if byte[0] < 0x80:
            break
    return number


def read_zigzag(stream: IO[bytes]) -> int:
    half, negative = divmod(read_varint(stream), 2)
    return ~half if negative else half
