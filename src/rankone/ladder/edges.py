"""Any shape and layout, for code that knows only whole tiles of column-major matrices."""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Call = Callable[[], object]
# Takes a, b and c, and gives the call that multiplies them. Only that call need be timed.
Binder = Callable[[Array, Array, Array], Call]


class Tile(NamedTuple):
    """What m, n and k must be multiples of."""

    rows: int = 1
    columns: int = 1
    steps: int = 1


def _cut(size: int, unit: int) -> list[tuple[slice, int]]:
    """The whole units and then the remainder, each with the size that it is padded to."""
    whole = size - size % unit
    parts = [(slice(0, whole), whole), (slice(whole, size), unit)]
    return [(part, padded) for part, padded in parts if part.start < part.stop]


def _fits(part: Array, rows: int, columns: int) -> bool:
    down, across = part.strides
    is_column_major = down == part.itemsize and across >= rows * down and part.flags.aligned
    return is_column_major and part.shape == (rows, columns)


def _fitted(part: Array, rows: int, columns: int) -> Array:
    """`part` itself if it is column-major and of this shape, or else a copy padded with zeros."""
    if _fits(part, rows, columns):
        return part
    copy = np.zeros((rows, columns), order="F")
    copy[: part.shape[0], : part.shape[1]] = part
    return copy


def _multiply_parts(bind: Binder, tile: Tile, a: Array, b: Array, c: Array) -> None:
    for (rows, m), (columns, n), (steps, k) in product(*map(_cut, (*c.shape, len(b)), tile)):
        part = c[rows, columns]
        sums = _fitted(part, m, n)
        bind(_fitted(a[rows, steps], m, k), _fitted(b[steps, columns], k, n), sums)()
        if sums is not part:
            part[...] = sums[: part.shape[0], : part.shape[1]]


def in_whole_tiles(bind: Binder, tile: Tile, a: Array, b: Array, c: Array) -> Call:
    """The call for c += a @ b. The bulk is done in place, and a ragged edge as a padded strip."""
    m, n, k = (size - size % unit for size, unit in zip((*c.shape, len(b)), tile, strict=True))
    if m and n and k and _fits(a, m, k) and _fits(b, k, n) and _fits(c, m, n):
        return bind(a, b, c)
    return partial(_multiply_parts, bind, tile, a, b, c)
