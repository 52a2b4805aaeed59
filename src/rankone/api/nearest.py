"""`nearest`: exact nearest neighbours, shortlisted by a float32 product."""

import ctypes
import math
import operator
from functools import cache, partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rankone.api import dtypes, exact
from rankone.api.operands import Array, DType, as_array, rules_for
from rankone.api.passes import assign, copied, pieces
from rankone.api.product import Operation, multiply
from rankone.codegen import jit
from rankone.kernels.matrix import Matrix
from rankone.kernels.nearest.metrics import (
    METRICS,
    Differences,
    Hamming,
    Metric,
    margins,
    prepare_function,
)
from rankone.kernels.nearest.selection import Search, Select, sort_function
from rankone.kernels.numbers.arithmetic import Arithmetic
from rankone.kernels.numbers.elements import BOOLEAN, FLOAT32, INT32, NOTHING
from rankone.kernels.recipe import Recipe
from rankone.runtime import routes

# Bytes prepared at once. Points are prepared again for each chunk of queries, so those are many.
_QUERY_CHUNK, _POINT_CHUNK = 8 << 20, 2 << 20
# A search of every 64th point first bounds the answer, so that the points' order costs little.
_STEPS = (64 * 64, 64, 1)
_SORTED_AT_ONCE = 1 << 19  # neighbours, after which Python sees Ctrl-C
_SAMPLE = 31  # rows whose median gives the centre and scale; an outlier then spoils neither
_MOST_EXPONENT = 450  # of a scale, so that the product of two is far from float64's limits

_address, _int, _double = ctypes.c_void_p, ctypes.c_int64, ctypes.c_double
_Prepare = ctypes.CFUNCTYPE(None, _address, _int, _int, _address, *[_double] * 3, *[_address] * 2)
_Sort = ctypes.CFUNCTYPE(None, _address, _address, _int, _int)


def nearest(
    queries: ArrayLike, points: ArrayLike, k: int, metric: str = "euclidean"
) -> tuple[Array, Array]:
    """Each query's k nearest points, as (distances, indices), nearest first.

    queries is (..., d), points is (n, d) and both results are (..., k). Ties go to the lower
    index. The metric is "euclidean", "cosine" (1 - cos), "dot" (largest first) or "hamming" (the
    number of booleans that differ). Distances are float64, from the data as given.
    """
    name = metric.strip().lower() if isinstance(metric, str) else ""
    if name not in METRICS:
        raise ValueError(f"nearest: metric must be one of {', '.join(METRICS)}, not {metric!r}")
    x, y = as_array(queries, "nearest: queries"), as_array(points, "nearest: points")
    if y.ndim != 2 or x.shape[-1:] != y.shape[1:]:
        raise ValueError(
            f"nearest needs queries of shape (..., d) and points of (n, d), "
            f"not {x.shape} and {y.shape}"
        )
    if isinstance(k, bool) or not hasattr(k, "__index__"):
        raise TypeError(f"nearest: k must be an integer, not {type(k).__name__}")
    if not 1 <= (k := operator.index(k)) <= len(y):
        raise ValueError(f"nearest: k must be from 1 to the number of points, {len(y)}, not {k}")

    if x.ndim > 2 and not _flattens(x):
        x = copied(x, order="C")
    shape, rows = (*x.shape[:-1], k), x.reshape(math.prod(x.shape[:-1]), y.shape[1])
    with np.errstate(all="ignore"):  # rows that overflow float32 are expected
        distances, indices = _search(METRICS[name], rows, y, k)
        exact.correct(name, partial(_search, METRICS[name]), rows, y, distances, indices)
    if name == "dot":
        for index in pieces(distances):
            distances[index] = 0 - distances[index]
    elif name == "hamming":
        distances = copied(distances, np.int64)
    wrap = rules_for(type(queries), type(points)).wrap
    return wrap(distances.reshape(shape)), wrap(indices.reshape(shape))


def _flattens(queries: Array) -> bool:
    """Whether all axes but the last step as one."""
    axes = [axis for axis in zip(queries.shape[:-1], queries.strides, strict=False) if axis[0] > 1]
    return all(outer == length * inner for (_, outer), (length, inner) in pairwise(axes))


@cache
def _operation(metric: Metric, queries: DType, points: DType) -> Operation:
    x, y = (dtypes.required_element("nearest", dtype) for dtype in (queries, points))
    if "complex" in (x.kind, y.kind):
        raise TypeError(f"nearest takes real numbers, not {queries} and {points}")
    operand, arithmetic = FLOAT32, Arithmetic(FLOAT32)
    if isinstance(metric, Hamming):
        if not x == y == BOOLEAN:
            raise TypeError(f"nearest: hamming takes arrays of bool, not {queries} and {points}")
        operand, arithmetic = BOOLEAN, Differences(INT32)
    select = Select(NOTHING, metric, x, y)
    # `margins` counts on the first summation order.
    recipe = Recipe(routes.target(), operand, operand, (arithmetic,), select, invariant=True)
    return Operation.of("nearest", recipe)


def _matrix(array: Array) -> Any:
    return Matrix.layout(array.ctypes.data, *array.strides)


class _Side:
    """Buffers in which chunks of the queries, or of the points, are readied for the product."""

    def __init__(self, name: str, metric: Metric, data: Array, chunk_bytes: int) -> None:
        self._name, self._metric, d = name, metric, data.shape[1]
        self.chunk = max(1, min(len(data), chunk_bytes // (4 * d + 4)))
        self.offsets = np.zeros(self.chunk, np.float32)
        self._prepared = np.empty((self.chunk, 0 if isinstance(metric, Hamming) else d), np.float32)

    def prepare(self, rows: Array, centre: Array, exponent: int) -> Array:
        """The product's operand for these rows. It fills in their offsets too."""
        if isinstance(self._metric, Hamming):
            return rows
        prepared, offsets = self._prepared[: len(rows)], self.offsets[: len(rows)]
        _preparer(self._metric, rows.dtype)(
            ctypes.byref(_matrix(rows)),
            *rows.shape,
            centre.ctypes.data,
            2.0**exponent,
            *margins(self._metric, rows.shape[1]),
            prepared.ctypes.data,
            offsets.ctypes.data,
        )
        if np.isnan(offsets.max()) and not np.isfinite(odd := rows[np.isnan(offsets)]).all():
            what = "NaN" if np.isnan(odd).any() else "infinity"
            raise ValueError(f"nearest: the {self._name} contain {what}")
        return prepared


@cache
def _preparer(metric: Metric, dtype: DType) -> Any:
    element = dtypes.required_element("nearest", dtype)
    return _Prepare(jit.load(routes.target(), prepare_function, metric, element))


@cache
def _sorter() -> Any:
    return _Sort(jit.load(routes.target(), sort_function))


def _frame(metric: Metric, queries: Array, points: Array) -> tuple[Array, int, int]:
    """A centre, and the exponents of scales for queries and points. Any would do, if slowly."""
    x, y = (data[:: -(-len(data) // _SAMPLE)].astype(np.float64) for data in (queries, points))

    def median(values: Array) -> Any:
        return np.sort(values, axis=0)[len(values) // 2]

    def exponent(rows: Array) -> int:
        sizes = np.abs(rows).max(axis=1, initial=0)
        typical = median(sizes[sizes > 0]) if (sizes > 0).any() else 1
        return max(-_MOST_EXPONENT, min(-math.frexp(typical)[1], _MOST_EXPONENT))

    if metric.normalised:
        return np.nan_to_num(median(x / np.linalg.norm(x, axis=1, keepdims=True))), 0, 0
    if not metric.centred:
        return np.zeros(x.shape[1]), exponent(x), exponent(y)
    centre = median(x)
    both = 0 if isinstance(metric, Hamming) else exponent(np.concatenate([x, y]) - centre)
    return centre, both, both


def _search(metric: Metric, queries: Array, points: Array, k: int) -> tuple[Array, Array]:
    operation, (m, d), n = (
        _operation(metric, queries.dtype, points.dtype),
        queries.shape,
        len(points),
    )
    distances, indices = assign(np.empty((m, k), float), np.inf), np.empty((m, k), np.int64)
    if m == 0:
        return distances, indices
    x = _Side("queries", metric, queries, _QUERY_CHUNK)
    y = _Side("points", metric, points, _POINT_CHUNK)
    centre, x_exponent, y_exponent = _frame(metric, queries, points)
    locks, limits = np.zeros(x.chunk, np.int64), np.empty(x.chunk, np.float32)
    search = Search.layout(
        d=d,
        k=k,
        exponent=x_exponent if metric.centred else x_exponent + y_exponent,
        query_offsets=x.offsets.ctypes.data,
        point_offsets=y.offsets.ctypes.data,
        limits=limits.ctypes.data,
        locks=locks.ctypes.data,
    )
    for i in range(0, m, x.chunk):
        rows, best, found = (array[i : i + x.chunk] for array in (queries, distances, indices))
        a, search.queries = x.prepare(rows, centre, x_exponent), _matrix(rows)
        search.distances, search.indices = best.ctypes.data, found.ctypes.data
        for subset in (points[::step] for step in _STEPS if n // step >= k):
            # Placeholders at the k-th distance so far, which lose a tie with any real point.
            assign(best, best[:, :1].copy())
            assign(found, n)
            limits.fill(np.inf)
            for j in range(0, len(subset), y.chunk):
                columns = subset[j : j + y.chunk]
                b, search.points = y.prepare(columns, centre, y_exponent).T, _matrix(columns)
                search.first_index = j
                multiply(operation, a, b, None, np.frombuffer(search, np.uint8))
    step = 1 + _SORTED_AT_ONCE // k
    for i in range(0, m, step):
        _sorter()(distances[i:].ctypes.data, indices[i:].ctypes.data, min(step, m - i), k)
    return distances, indices
