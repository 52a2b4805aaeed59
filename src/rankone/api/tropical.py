"""`min_plus` and `max_plus`: products in which + takes the place of ×, and min or max that of +."""

import ctypes
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rankone.api.dtypes import required_element
from rankone.api.operands import Array, DType, as_array, product_shape
from rankone.codegen import Target
from rankone.kernels.catalogue import Recipe
from rankone.kernels.elements import FLOAT32, HALVES, Element
from rankone.kernels.epilogue import Epilogue
from rankone.kernels.tropical import Tropical, WholeWeights, exact_arithmetic
from rankone.runtime import routes
from rankone.runtime.entry import native_multiply


def min_plus(a: ArrayLike, b: ArrayLike) -> Any:
    """c[i, j] = the least a[i, p] + b[p, j], with matmul's shapes and the dtype of a + b.

    Infinity, or an integer dtype's maximum, means "no edge", whatever is added to it. NaN
    propagates. An integer result that doesn't fit raises OverflowError.
    """
    return _tropical("min_plus", as_array(a), as_array(b), largest=False)


def max_plus(a: ArrayLike, b: ArrayLike) -> Any:
    """c[i, j] = the largest a[i, p] + b[p, j], with matmul's shapes and the dtype of a + b.

    Minus infinity, or an integer dtype's minimum, means "no edge", whatever is added to it. NaN
    propagates. An integer result that doesn't fit raises OverflowError.
    """
    return _tropical("max_plus", as_array(a), as_array(b), largest=True)


def _tropical(name: str, a: Array, b: Array, largest: bool) -> Any:
    a_element, b_element = _weights(name, a.dtype), _weights(name, b.dtype)
    c = np.empty(product_shape(name, a.shape, b.shape), _sum_dtype(a.dtype, b.dtype))
    result = required_element(name, c.dtype)
    if result.kind == "real":
        arithmetic = Tropical(FLOAT32 if result in HALVES else result, largest)
    else:
        arithmetic = exact_arithmetic(max(_heaviest(a, largest), _heaviest(b, largest)), largest)
    table = _table(routes.target(), a_element, b_element, result, arithmetic)
    overflowed = ctypes.c_int64()
    with np.errstate(invalid="ignore"):  # inf - inf is "no edge" here
        native_multiply()(table, a, b, c, None, ctypes.addressof(overflowed), 0)
        if result.kind == "real":
            _spread_nan(a, b, c)
    if overflowed:
        raise OverflowError(
            f"{name}: a result doesn't fit in {c.dtype}, whose "
            f"{'minimum' if largest else 'maximum'} means no edge; use a wider dtype or floats"
        )
    return c if c.ndim else c[()]


def _weights(name: str, dtype: DType) -> Element:
    element = required_element(name, dtype)
    if element.kind not in ("integer", "real"):
        raise TypeError(f"{name} takes integers or real floats, not {dtype}")
    return element


@cache
def _sum_dtype(a: DType, b: DType) -> DType:
    return np.add.resolve_dtypes((a, b, None))[2]


def _heaviest(weights: Array, largest: bool) -> int:
    """A bound on the magnitude of the integers that are edges."""
    if weights.itemsize <= 2:  # the fastest arithmetic takes them all
        return 1 << 16
    limits = np.iinfo(weights.dtype)
    low, high = int(weights.min(initial=1)), int(weights.max(initial=1))
    # A step of one wraps "no edge" round to the other end, and is far quicker than a mask.
    if largest and low == limits.min:
        low = int((weights - 1).min(initial=0)) + 1
    if not largest and high == limits.max:
        high = int((weights + 1).max(initial=1)) - 1
    return max(-low, high)


def _spread_nan(a: Array, b: Array, c: Array) -> None:
    """The kernels pass over NaN, so here it fills its row of c, or its column."""
    if not any(np.isnan(x.max(initial=0)) for x in (a, b)):
        return
    rows = np.isnan(a if a.ndim > 1 else a[None]).any(axis=-1, keepdims=True)
    columns = np.isnan(b if b.ndim > 1 else b[:, None]).any(axis=-2, keepdims=True)
    c[(rows | columns).reshape(c.shape)] = np.nan


@cache
def _table(target: Target, a: Element, b: Element, c: Element, arithmetic: Tropical) -> int:
    epilogue = Epilogue(c) if c.kind == "real" else WholeWeights(c, arithmetic)
    return routes.open_table(Recipe(target, a, b, (arithmetic,), epilogue))
