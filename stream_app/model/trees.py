"""Boosted trees as bit masks.

Each leaf is one bit. The split values on a column cut it into bins, and a bin's mask has the bits of the
leaves that a row in that bin could still reach. The AND of a row's masks, one per column, leaves exactly
one bit per tree, with no branch to mispredict. A 32-bit word holds 31 leaves and a bit that is always set
and worth nothing, so a larger tree is simply several words.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from msgspec import Struct
from numba.cpython.unsafe.numbers import trailing_zeros

from stream_app.jit import kernel

LEAVES_PER_WORD = 31
MAX_MASK_BYTES = 128 << 20
_BLOCK = 64  # rows that are binned together
_WORD_MULTIPLE = 8  # words are padded to whole vector registers
_COLUMN_MULTIPLE = 4  # masks that one pass combines


class Trees(Struct, tag=True):
    baseline: float  # the raw output before any tree
    mean: float  # the raw output before any split: the mean over the training rows
    columns: np.ndarray  # per split column: place in the matrix, first edge, search step, first and NaN mask
    edges: np.ndarray  # sorted split values; each column's are padded with infinity for a branch-free search
    masks: np.ndarray  # (bins, words); the first has every bit set
    values: np.ndarray  # (words * 32,): what each leaf adds
    credits: np.ndarray  # (words * 32, inputs): a leaf's value less its tree's mean, shared among the inputs

    def raw(self, matrix: np.ndarray) -> np.ndarray:
        return self._run(matrix, np.empty((0, 0)))

    def contributions(self, matrix: np.ndarray) -> np.ndarray:
        """Each split on a row's path moves the expected output; the split's input is credited with that."""
        contributions = np.zeros((matrix.shape[1], self.credits.shape[1]))
        self._run(matrix, contributions)
        return contributions

    def _run(self, matrix: np.ndarray, contributions: np.ndarray) -> np.ndarray:
        raw = np.empty(matrix.shape[1])
        bins = np.zeros((_round_up(len(self.columns), _COLUMN_MULTIPLE), _BLOCK), dtype=np.uint32)
        alive = np.empty(self.masks.shape[1], dtype=np.uint32)
        tables = self.columns, self.edges, self.masks, self.values, self.credits
        _evaluate(matrix, *tables, self.baseline, bins, alive, raw, contributions)
        return raw


def flatten(
    trees: list[np.ndarray], baseline: float, places: np.ndarray, owners: list[int], inputs: int
) -> Trees | None:
    """Turn scikit-learn's node records into masks, or None if those would be too large.

    `places` maps the trees' feature numbers to matrix columns, and `owners` those to the model's inputs.
    """
    nodes = np.concatenate(trees)
    splits = nodes[nodes["is_leaf"] == 0]
    cuts = {
        feature: np.unique(splits["num_threshold"][splits["feature_idx"] == feature])
        for feature in np.unique(splits["feature_idx"])
    }
    edges: list[float] = []
    columns, first_mask, bins = [], {}, 1
    for feature, values in cuts.items():
        step = 1 << len(values).bit_length() - 1
        columns.append((places[feature], len(edges), step, bins, bins + len(values) + 1))
        edges += [*values, *[np.inf] * (2 * step - len(values))]
        first_mask[feature] = bins
        bins += len(values) + 2

    first_words = np.cumsum([0, *(-(-int(tree["is_leaf"].sum()) // LEAVES_PER_WORD) for tree in trees)])
    words = _round_up(int(first_words[-1]), _WORD_MULTIPLE)
    if 4 * bins * words > MAX_MASK_BYTES:
        return None
    masks = np.full((bins, words), 0xFFFFFFFF, dtype=np.uint32)
    values, credits = np.zeros(32 * words), np.zeros((32 * words, inputs))
    mean = baseline
    for tree, first_word in zip(trees, first_words, strict=False):
        means = _means(tree)
        mean += means[0]
        for number, path in enumerate(_paths(tree)):
            word, bit = first_word + number // LEAVES_PER_WORD, number % LEAVES_PER_WORD
            values[32 * word + bit] = means[path[-1]]
            for parent, child in pairwise(path):
                node = tree[parent]
                feature, left = node["feature_idx"], child == node["left"]
                credits[32 * word + bit, owners[places[feature]]] += means[child] - means[parent]
                own = masks[first_mask[feature] :, word][: len(cuts[feature]) + 2]
                split = np.searchsorted(cuts[feature], node["num_threshold"]) + 1
                others = ~np.uint32(1 << bit)
                own[slice(split, -1) if left else slice(split)] &= others
                if left != bool(node["missing_go_to_left"]):
                    own[-1] &= others
    table = np.array(columns, dtype=np.uint64).reshape(-1, 5)
    return Trees(baseline, float(mean), table, np.array(edges, dtype=np.float64), masks, values, credits)


def _round_up(count: int, multiple: int) -> int:
    return max(1, -(-count // multiple)) * multiple


def _means(tree: np.ndarray) -> np.ndarray:
    """The mean output of the training rows that reached each node. Children come after their parent."""
    means = tree["value"].copy()
    for index in np.flatnonzero(tree["is_leaf"] == 0)[::-1]:
        children = [tree["left"][index], tree["right"][index]]
        means[index] = np.average(means[children], weights=tree["count"][children])
    return means


def _paths(tree: np.ndarray) -> Iterator[list[int]]:
    """The nodes from the root to each leaf."""
    pending = [[0]]
    while pending:
        path = pending.pop()
        node = tree[path[-1]]
        if node["is_leaf"]:
            yield path
        else:
            pending += [[*path, node["left"]], [*path, node["right"]]]


@kernel
def _evaluate(
    matrix: np.ndarray,
    columns: np.ndarray,
    edges: np.ndarray,
    masks: np.ndarray,
    values: np.ndarray,
    credits: np.ndarray,
    baseline: float,
    bins: np.ndarray,
    alive: np.ndarray,
    raw: np.ndarray,
    contributions: np.ndarray,
) -> None:
    # Indices are unsigned where it counts: Numba tests a signed one for wrap-around at every access.
    one = np.uint64(1)
    for start in range(0, len(raw), _BLOCK):
        count = min(_BLOCK, len(raw) - start)
        for column in range(len(columns)):
            given, found = matrix[columns[column, 0]][start:], bins[column]
            own, step = edges[columns[column, 1] :], columns[column, 2]
            for row in range(count):
                found[row] = 0
            while step:
                for row in range(count):
                    found[row] += step * np.uint64(own[found[row] + step - one] < given[row])
                step >>= one
            first, missing = columns[column, 3], columns[column, 4]
            for row in range(count):
                found[row] = first + found[row] if given[row] == given[row] else missing

        for row in range(count):
            for word in range(len(alive)):
                alive[word] = 0xFFFFFFFF
            for column in range(0, len(bins), _COLUMN_MULTIPLE):
                a, b = masks[bins[column, row]], masks[bins[column + 1, row]]
                c, d = masks[bins[column + 2, row]], masks[bins[column + 3, row]]
                for word in range(len(alive)):
                    alive[word] &= a[word] & b[word] & c[word] & d[word]
            for word in range(len(alive)):
                alive[word] = 32 * word + trailing_zeros(alive[word])  # type: ignore[call-arg]
            even = odd = 0.0
            for pair in range(len(alive) // 2):
                even += values[alive[2 * pair]]
                odd += values[alive[2 * pair + 1]]
            raw[start + row] = baseline + (even + odd)
            if len(contributions):
                total = contributions[start + row]
                for word in range(len(alive)):
                    credit = credits[alive[word]]
                    for owner in range(len(total)):
                        total[owner] += credit[owner]
