"""Plans the contraction of two strided arrays as one batched product of views."""

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from rankone.api import dtypes
from rankone.api.operands import Array, DType
from rankone.api.passes import PIECE, in_order, pieces
from rankone.api.product import Operation, multiply

Lengths: TypeAlias = dict[str, int]
# Calls that turn one array into another, each as function(array, argument).
Moves: TypeAlias = tuple[tuple[Callable[[Array, Any], Array], Any], ...]
Step: TypeAlias = Callable[[Array, Array], Array]

UNIT = "1"  # the label of every axis of length 1; such an axis takes no part

_VECTOR = 8  # elements in a row that is worth running vectors along
# Rough costs in cycles: NumPy's strided copy of an element, and the start of a stacked product.
_COPY, _START = 4, 40
_LONG_SIDE = 64  # a side this long repays packing the other operand again for each of a stack


@dataclass(frozen=True)
class Term:
    """An array as the plan knows it: a label for each axis, and the labels' strides in bytes."""

    labels: str
    strides: dict[str, int]
    dtype: DType

    @classmethod
    def contiguous(cls, labels: str, lengths: Lengths, dtype: DType) -> "Term":
        strides, stride = {}, dtype.itemsize
        for label in reversed(labels.replace(UNIT, "")):
            strides[label], stride = stride, stride * lengths[label]
        return cls(labels, strides, dtype)

    def outermost_first(self, labels: Iterable[str]) -> str:
        return "".join(sorted(labels, key=lambda label: -abs(self.strides[label])))

    def runs(self, labels: str, lengths: Lengths) -> list[str]:
        """`labels`, cut wherever two neighbours don't step as one axis."""
        runs = [labels[:1]]
        for outer, inner in pairwise(labels):
            if self.strides[outer] == self.strides[inner] * lengths[inner]:
                runs[-1] += inner
            else:
                runs.append(inner)
        return runs

    def is_row(self, labels: str) -> bool:
        return bool(labels) and self.strides[labels[-1]] == self.dtype.itemsize

    def view(self, groups: Iterable[str], lengths: Lengths) -> Moves:
        """To one axis for each group of labels, of length 1 if we lack them. It may copy."""
        owned = [only(group, self.strides) for group in groups]
        order = [self.labels.index(label) for group in owned for label in group]
        shape, moves = tuple(size(group, lengths) for group in owned), list(Moves())
        if order != sorted(order):
            order += [axis for axis, label in enumerate(self.labels) if label == UNIT]
            moves.append((np.ndarray.transpose, tuple(order)))
        else:
            order = list(range(len(self.labels)))
        if math.prod(shape) > PIECE and any(len(self.runs(own, lengths)) > 1 for own in owned):
            moves.append((in_order, "C"))  # the copy that reshape would make in one long call
        if shape != tuple(lengths[self.labels[axis]] for axis in order):
            return (*moves, (np.ndarray.reshape, shape))
        return tuple(moves)


def size(labels: Iterable[str], lengths: Lengths) -> int:
    return math.prod(map(lengths.__getitem__, labels))


def only(labels: Iterable[str], among: Collection[str]) -> str:
    return "".join([label for label in labels if label in among])


def without(labels: Iterable[str], others: Collection[str]) -> str:
    return "".join([label for label in labels if label not in others])


def moved(array: Array, moves: Moves) -> Array:
    for function, argument in moves:
        array = function(array, argument)
    return array


def plan_pair(
    a: Term, b: Term, wishes: Sequence[str], is_last: bool, lengths: Lengths, dtype: DType
) -> tuple[Step, Term]:
    """The step that sums a·b over all labels but those wished for, and the term that it gives.

    The result's axes lie in the first of the wished orders that the product can write well. For the
    last result, which the user sees, any that it can write will do.
    """
    wish = wishes[0]
    kept = without(wish, UNIT)
    k = _summed_order(a, b, without(a.strides, kept), lengths)
    a_free, b_free = without(kept, b.strides), without(kept, a.strides)
    if not k and not (a_free and b_free):
        c = Term.contiguous(wish, lengths, dtype)
        shape = tuple(lengths[label] for label in wish)
        return partial(_scale, a.view(wish, lengths), b.view(wish, lengths), shape, dtype), c

    m, a_copied = _side(a, a_free, k, size(b_free, lengths), lengths)
    n, b_copied = _side(b, b_free, k, size(a_free, lengths), lengths)
    batch = without(kept, m + n)
    # Vectors run along the result's rows, and are best loaded from an operand's.
    a_loads, b_loads = (
        x.is_row(own) and size(own, lengths) >= _VECTOR for x, own in ((a, m), (b, n))
    )
    good = [m, n] if is_last or a_loads == b_loads else [m if a_loads else n]
    for wish in wishes:
        c = Term.contiguous(wish, lengths, dtype)
        if len(c.runs(m, lengths)) == len(c.runs(n, lengths)) == 1 and any(map(c.is_row, good)):
            break
    else:
        c = Term.contiguous(batch + (n + m if a_loads > b_loads else m + n), lengths, dtype)

    step = partial(
        _multiply,
        dtypes.required("einsum", a.dtype, b.dtype, dtype),
        _matrices(a, batch, m, k, a_copied, lengths),
        _matrices(b, batch, k, n, b_copied, lengths),
        c.view([*batch, m, n], lengths),
        tuple(lengths[label] for label in c.labels),
    )
    return step, c


def _summed_order(a: Term, b: Term, labels: str, lengths: Lengths) -> str:
    """The order in which the summed labels become one axis with the least copying."""

    def copied(order: str) -> int:
        return sum(size(x.strides, lengths) for x in (a, b) if len(x.runs(order, lengths)) > 1)

    return min(a.outermost_first(labels), b.outermost_first(labels), key=copied)


def _side(term: Term, free: str, k: str, across: int, lengths: Lengths) -> tuple[str, bool]:
    """The free labels that make the operand's side of the product, and whether that takes a copy.

    The others become batch axes, unless that would leave a great many thin products.
    """
    runs = term.runs(term.outermost_first(free), lengths)
    longest = max(reversed(runs), key=lambda run: size(run, lengths))
    side, depth = size(longest, lengths), size(k, lengths)
    thin = len(runs) > 1 and side < _LONG_SIDE and _START + depth * across > _COPY * side * depth
    return (free, True) if thin or len(term.runs(k, lengths)) > 1 else (longest, False)


def _matrices(
    term: Term, batch: Sequence[str], rows: str, columns: str, copied: bool, lengths: Lengths
) -> Moves:
    def ease(inner: str) -> tuple[int, bool]:
        """NumPy copies fastest in long inner loops, and then in contiguous ones."""
        return min(size(term.runs(inner, lengths)[-1], lengths), _VECTOR), term.is_row(inner)

    if copied and ease(rows) > ease(columns):
        swap = (*range(len(batch)), len(batch) + 1, len(batch))
        return (*term.view([*batch, columns, rows], lengths), (np.ndarray.transpose, swap))
    return term.view([*batch, rows, columns], lengths)


def _scale(
    a_moves: Moves, b_moves: Moves, shape: tuple[int, ...], dtype: DType, a: Array, b: Array
) -> Array:
    """With nothing to sum and one side empty, there is no matrix to tile."""
    a, b, c = moved(a, a_moves), moved(b, b_moves), np.empty(shape, dtype)
    if c.size <= PIECE:
        return np.multiply(a, b, c, dtype=dtype)
    a, b = np.broadcast_arrays(a, b)
    for index in pieces(c):
        np.multiply(a[index], b[index], c[index], dtype=dtype)
    return c


def _multiply(
    operation: Operation,
    a_moves: Moves,
    b_moves: Moves,
    c_moves: Moves,
    shape: tuple[int, ...],
    a: Array,
    b: Array,
) -> Array:
    c = np.empty(shape, operation.dtype)
    multiply(operation, moved(a, a_moves), moved(b, b_moves), moved(c, c_moves), None)
    return c
