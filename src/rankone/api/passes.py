"""NumPy's passes over large arrays, cut into pieces. Python sees Ctrl-C only between two calls."""

from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array: TypeAlias = NDArray[Any]

PIECE = 1 << 18  # elements: enough to hide Python's time, and few enough for small temporaries


def pieces(array: Array) -> Iterable[tuple[slice, ...]]:
    """Indices that cover the array once, in blocks that are compact in memory."""
    whole = (slice(None),) * array.ndim
    return [whole] if array.size <= PIECE else _cut(array, whole)


def _cut(array: Array, index: tuple[slice, ...]) -> Iterator[tuple[slice, ...]]:
    """Cut a block along its outermost axis, and then its slices if they are still too large."""
    block = array[index]
    axis = max(range(block.ndim), key=lambda i: (block.shape[i] > 1, abs(block.strides[i])))
    step = PIECE * block.shape[axis] // block.size
    for start in range(0, block.shape[axis], step or 1):
        part = (*index[:axis], slice(start, start + (step or 1)), *index[axis + 1 :])
        yield from [part] if step else _cut(array, part)


def assign(target: Array, values: Any, casting: Any = "unsafe") -> Array:
    """numpy.copyto, for values that don't overlap the target. It returns the target."""
    if target.size <= PIECE:
        np.copyto(target, values, casting)
    else:
        values = np.broadcast_to(values, target.shape)
        for index in pieces(target):
            np.copyto(target[index], values[index], casting)
    return target


def copied(array: Array, dtype: DTypeLike | None = None, order: Any = "K") -> Array:
    if array.size <= PIECE:
        return array.astype(array.dtype if dtype is None else dtype, order)
    return assign(np.empty_like(array, dtype, order), array)


def in_order(result: Any, order: Any) -> Array:
    """numpy.asarray(result, order=order)."""
    if result.size > PIECE and order in ("C", "F") and not result.flags[order]:
        return copied(result, order=order)
    return np.asarray(result, order=order)
