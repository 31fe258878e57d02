"""Boosted trees as bit masks.

Each leaf is one bit. The split values on a column cut it into bins, and a bin's mask has the bits of the
leaves that a row in that bin could still reach. The AND of a row's masks, one per column, leaves exactly
one bit per tree, with no branch to mispredict. A 32-bit word holds 31 leaves and a bit that is always set
and worth nothing, so a larger tree is simply several words.
"""

import itertools
from bisect import bisect_right
from collections import namedtuple
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from numba.cpython.unsafe.numbers import trailing_zeros

from stream_app.batch.jit import kernel

LEAVES_PER_WORD = 31
MAX_MASK_BYTES = 128 << 20
_BLOCK = 64  # rows that are binned together
_WORD_MULTIPLE = 8  # words are padded to whole vector registers
_COLUMN_MULTIPLE = 4  # masks that one pass combines
_PLACE, _FIRST_EDGE, _STEP, _FIRST_MASK, _NAN_MASK = range(5)  # a row of Trees.columns


_Tables = namedtuple("_Tables", "baseline columns edges masks values credits")  # of Trees, for its kernel
_Scratch = namedtuple("_Scratch", "bins alive")  # of a block of rows, and of one row


class Trees(Struct, tag=True):
    baseline: float  # the raw output before any tree
    mean: float  # the raw output before any split: the mean over the training rows
    columns: np.ndarray  # a row for each column of the matrix that is split on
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
        tables = _Tables(self.baseline, self.columns, self.edges, self.masks, self.values, self.credits)
        _evaluate(matrix, tables, _Scratch(bins, alive), raw, contributions)
        return raw


class _Node(NamedTuple):
    """The fields of scikit-learn's node record that are needed. Children come after their parent."""

    is_leaf: int
    value: float
    rows: int
    left: int
    right: int
    feature: int
    threshold: float
    missing_left: int


_FIELDS = ["is_leaf", "value", "count", "left", "right", "feature_idx", "num_threshold", "missing_go_to_left"]


def flatten(
    trees: list[np.ndarray], baseline: float, places: np.ndarray, owners: list[int], inputs: int
) -> Trees | None:
    """Turn scikit-learn's node records into masks, or None if those would be too large.

    `places` maps the trees' feature numbers to matrix columns, and `owners` those to the model's inputs.
    """
    records = np.concatenate(trees)
    splits = records[records["is_leaf"] == 0]
    edges: list[float] = []
    columns, cuts, spans, bins = [], {}, {}, 1
    for feature in np.unique(splits["feature_idx"]).tolist():
        cuts[feature] = own = np.unique(splits["num_threshold"][splits["feature_idx"] == feature]).tolist()
        spans[feature] = first, missing = bins, bins + len(own) + 1
        step = 1 << len(own).bit_length() - 1
        columns.append((places[feature], len(edges), step, first, missing))
        edges += own + [np.inf] * (2 * step - len(own))
        bins = missing + 1

    first_words = [
        0,
        *itertools.accumulate(-(-int(tree["is_leaf"].sum()) // LEAVES_PER_WORD) for tree in trees),
    ]
    words = _round_up(first_words[-1], _WORD_MULTIPLE)
    if 4 * bins * words > MAX_MASK_BYTES:
        return None
    ruled_out = np.zeros((words, bins), dtype=np.uint32)
    values, credits = np.zeros(32 * words), np.zeros((32 * words, inputs))
    mean = baseline
    for tree, first_word in zip(trees, first_words, strict=False):
        nodes = list(map(_Node._make, tree[_FIELDS].tolist()))
        means, leaves = _below(nodes)
        mean += means[0]
        paths = np.zeros((len(nodes), inputs))  # each input's credit on the way to each node
        for index, node in enumerate(nodes):
            if node.is_leaf:
                slot = 32 * first_word + leaves[index].bit_length() - 1
                values[slot], credits[slot] = node.value, paths[index]
                continue
            first, missing = spans[node.feature]
            split = first + bisect_right(cuts[node.feature], node.threshold)
            for child, goes_left in (node.left, True), (node.right, False):
                paths[child] = paths[index]
                paths[child, owners[places[node.feature]]] += means[child] - means[index]
                other_way = slice(split, missing) if goes_left else slice(first, split)
                for word, bits in enumerate(_words(leaves[child]), first_word):
                    ruled_out[word, other_way] |= bits
                    if goes_left != node.missing_left:
                        ruled_out[word, missing] |= bits
    table, masks = np.array(columns, dtype=np.uint64).reshape(-1, 5), np.ascontiguousarray(~ruled_out.T)
    return Trees(baseline, mean, table, np.array(edges, dtype=np.float64), masks, values, credits)


def _round_up(count: int, multiple: int) -> int:
    return max(1, -(-count // multiple)) * multiple


def _below(nodes: list[_Node]) -> tuple[list[float], list[int]]:
    """For each node, the mean output of the training rows that reached it, and the bits of its leaves."""
    means, leaves, numbers = [node.value for node in nodes], [0] * len(nodes), itertools.count()
    for index, node in reversed(list(enumerate(nodes))):
        if node.is_leaf:
            word, bit = divmod(next(numbers), LEAVES_PER_WORD)
            leaves[index] = 1 << 32 * word + bit
        else:
            means[index] = (
                sum(means[child] * nodes[child].rows for child in (node.left, node.right)) / node.rows
            )
            leaves[index] = leaves[node.left] | leaves[node.right]
    return means, leaves


def _words(bits: int) -> list[int]:
    return [bits >> shift & 0xFFFFFFFF for shift in range(0, bits.bit_length(), 32)]


@kernel
def _evaluate(
    matrix: np.ndarray, tables: _Tables, scratch: _Scratch, raw: np.ndarray, contributions: np.ndarray
) -> None:
    (baseline, columns, edges, masks, values, credits), (bins, alive) = tables, scratch
    # Indices are unsigned where it counts: Numba tests a signed one for wrap-around at every access.
    one = np.uint64(1)
    for start in range(0, len(raw), _BLOCK):
        count = min(_BLOCK, len(raw) - start)
        for column in range(len(columns)):
            given, found = matrix[columns[column, _PLACE]][start:], bins[column]
            own, step = edges[columns[column, _FIRST_EDGE] :], columns[column, _STEP]
            for row in range(count):
                found[row] = 0
            while step:
                for row in range(count):
                    found[row] += step * np.uint64(own[found[row] + step - one] < given[row])
                step >>= one
            first, missing = columns[column, _FIRST_MASK], columns[column, _NAN_MASK]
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
