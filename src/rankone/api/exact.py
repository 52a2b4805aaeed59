"""Corrects `nearest` where float64 can't hold an integer of the data, or a distance.

The float64 search is then only a shortlist, and the points on it are measured again in decimals.
"""

from collections.abc import Callable
from decimal import Context, Decimal, localcontext
from typing import Any

import numpy as np

from rankone.api.passes import PIECE, Array, pieces

# Enough digits to tell apart any two squared cosines of 64-bit integers, each a ratio of 80 digits.
_EXACT = Context(prec=200)
_ROOT = Context(prec=40)  # twice the digits of the float64 that a root becomes, and far quicker


def correct(
    metric: str,
    search: Callable[[Array, Array, int], tuple[Array, Array]],
    queries: Array,
    points: Array,
    distances: Array,
    indices: Array,
) -> None:
    """Update in place what `search` found. Smaller distances are nearer, for "dot" too."""
    if any(x.dtype.kind in "iu" and x.itemsize == 8 and _top(x) > 2**53 for x in (queries, points)):
        pending = np.arange(len(queries))
    else:
        pending = np.flatnonzero(np.isinf(distances[:, 0]) | np.isinf(distances[:, -1]))
    if not len(pending):
        return
    (n, d), k, top = points.shape, indices.shape[1], _top(points)
    count, error = k, (d + 16) * 2.0**-51  # four times the relative error of a sum of d terms
    while len(pending):
        count, unsettled = min(4 * count, n), []
        step = 1 + PIECE // max(count, d)
        for chunk in np.split(pending, range(step, len(pending), step)):
            for i, rough, found in zip(chunk, *search(queries[chunk], points, count), strict=True):
                # No point beyond this reach can be among the k nearest, however it was rounded.
                size, kth = np.abs(queries[i].astype(float)).sum(), rough[k - 1]
                slack = {"euclidean": size * 2.0**-50, "cosine": error, "dot": error * size * top}
                beyond = rough > kth + error * abs(kth) + slack[metric]
                if count < n and not beyond[-1]:
                    unsettled.append(i)
                    continue
                found = found[~beyond]
                rows = [queries[i].tolist(), *points[found].tolist()]
                if np.isinf(distances[i]).any() or any(float(x) != x for row in rows for x in row):
                    distances[i], indices[i] = _ranked(metric, rows, found.tolist(), k)
        pending = np.array(unsettled)


def _top(data: Array) -> Any:
    """The largest magnitude."""
    ends = ((data[index].min(initial=0), data[index].max(initial=0)) for index in pieces(data))
    return max(max(-low.item(), high.item()) for low, high in ends)


def _ranked(metric: str, rows: list[Any], numbers: list[int], k: int) -> tuple[Any, Any]:
    """The k of the later rows that are nearest to the first, as distances and their numbers."""
    with localcontext(_EXACT):
        decimals = np.array([list(map(Decimal, row)) for row in rows])
        x, y = decimals[0], decimals[1:]
        keys = ((y - x) ** 2).sum(axis=1) if metric == "euclidean" else -(y @ x)
        if metric == "cosine":  # minus cos·|cos|, in one division so that equal angles tie
            keys = keys * abs(keys) / np.where(keys == 0, 1, (y * y).sum(axis=1) * (x @ x))
        best, numbers = zip(*sorted(zip(keys, numbers, strict=True))[:k], strict=True)
        if metric == "cosine":
            return [float(1 + abs(key).sqrt().copy_sign(key)) for key in best], numbers
        return [float(key if metric == "dot" else key.sqrt(_ROOT)) for key in best], numbers
