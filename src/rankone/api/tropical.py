"""`min_plus` and `max_plus`: products in which + takes the place of ×, and min or max that of +."""

import math
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rankone.api.dtypes import required_element
from rankone.api.operands import Array, DType, as_array_and_mask, product_shape, rules_for
from rankone.api.passes import copied, pieces
from rankone.api.product import Operation, multiply
from rankone.kernels.epilogues.epilogue import Store
from rankone.kernels.epilogues.weights import WholeWeights
from rankone.kernels.numbers.elements import FLOAT32, HALVES, Element
from rankone.kernels.numbers.tropical import Tropical, exact_arithmetic
from rankone.kernels.recipe import Recipe
from rankone.runtime import routes


def min_plus(a: ArrayLike, b: ArrayLike) -> Any:
    """c[i, j] = the least a[i, p] + b[p, j], with matmul's shapes and the dtype of a + b.

    Infinity, an integer dtype's maximum and a masked entry mean "no edge", whatever is added to
    them. NaN propagates. An integer result that doesn't fit raises OverflowError.
    """
    return _tropical("min_plus", a, b, largest=False)


def max_plus(a: ArrayLike, b: ArrayLike) -> Any:
    """c[i, j] = the largest a[i, p] + b[p, j], with matmul's shapes and the dtype of a + b.

    Minus infinity, a signed dtype's minimum and a masked entry mean "no edge", whatever is added
    to them. NaN propagates. An integer result that doesn't fit raises OverflowError.
    """
    return _tropical("max_plus", a, b, largest=True)


def _tropical(name: str, left: ArrayLike, right: ArrayLike, largest: bool) -> Any:
    rules = rules_for(type(left), type(right))
    a, a_mask = as_array_and_mask(left, f"{name}: a")
    b, b_mask = as_array_and_mask(right, f"{name}: b")
    a_element, b_element = _weights(name, a.dtype), _weights(name, b.dtype)
    shape = product_shape(name, a.shape, b.shape)
    dtype = rules.dtype([a, b]) or _sum_dtype(a.dtype, b.dtype)
    if a_mask is not None or b_mask is not None:
        a, b = _filled(name, a, a_mask, largest), _filled(name, b, b_mask, largest)
        a_element, b_element = _weights(name, a.dtype), _weights(name, b.dtype)
        dtype = _with_no_edge(dtype, largest)
    c = np.empty(shape, dtype)
    if a.shape[-1] == 0 and c.size and _with_no_edge(dtype, largest) != dtype:
        raise OverflowError(
            f"{name}: k is 0, and {dtype} has no value for no edge; use a signed one"
        )
    result = required_element(name, c.dtype)
    if result.kind == "real":
        arithmetic = Tropical(FLOAT32 if result in HALVES else result, largest)
    else:
        arithmetic = exact_arithmetic(max(_heaviest(a, largest), _heaviest(b, largest)), largest)
    operation = _operation(name, a_element, b_element, result, arithmetic)
    overflowed = np.zeros(1, np.int64)
    with np.errstate(invalid="ignore"):  # inf - inf is "no edge" here
        multiply(operation, a, b, c, overflowed)
        if result.kind == "real":
            _spread_nan(a, b, c)
    if overflowed:
        raise OverflowError(
            f"{name}: a result doesn't fit in {c.dtype}, or is the value that means no edge; "
            "use a wider dtype or floats"
        )
    return rules.wrap(c if c.ndim else c[()])


def _with_no_edge(dtype: DType, largest: bool) -> DType:
    """An unsigned dtype's minimum is zero, which is a weight like any other."""
    return np.dtype(np.int64) if largest and dtype.kind == "u" else dtype


def _filled(name: str, weights: Array, mask: Array | None, largest: bool) -> Array:
    """The weights, with the value for no edge in place of the masked ones."""
    if mask is None:
        return weights
    filled = copied(weights, _with_no_edge(weights.dtype, largest))
    mask, no_edge = np.broadcast_to(mask, weights.shape), -math.inf if largest else math.inf
    if filled.dtype.kind in "iu":
        no_edge = np.iinfo(filled.dtype).min if largest else np.iinfo(filled.dtype).max
    for index in pieces(filled):
        if filled.dtype != weights.dtype and (filled[index] < 0).any(where=~mask[index]):
            raise OverflowError(f"{name}: masked {weights.dtype} weights must fit in int64")
        np.copyto(filled[index], no_edge, "unsafe", where=mask[index])
    return filled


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
    limits, heaviest = np.iinfo(weights.dtype), 1
    for index in pieces(weights):
        piece = weights[index]
        low, high = int(piece.min(initial=1)), int(piece.max(initial=1))
        # A step of one wraps "no edge" round to the other end, and is far quicker than a mask.
        if largest and low == limits.min < 0:
            low = int((piece - 1).min(initial=0)) + 1
        if not largest and high == limits.max:
            high = int((piece + 1).max(initial=1)) - 1
        heaviest = max(heaviest, -low, high)
    return heaviest


def _spread_nan(a: Array, b: Array, c: Array) -> None:
    """The kernels pass over NaN, so here it fills its row of c, or its column."""
    if not any(math.isnan(x[index].max(initial=0)) for x in (a, b) for index in pieces(x)):
        return
    if b.ndim == 1:
        b, c = b[:, None], c[..., None]
    if a.ndim == 1:
        a, c = a[None], c[..., None, :]
    for operand, result in ((a, c), (b.mT, c.mT)):
        rows = np.zeros(operand.shape[:-1], bool)
        for index in pieces(operand):
            rows[index[:-1]] |= np.isnan(operand[index]).any(axis=-1)
        spoilt = np.broadcast_to(rows[..., None], result.shape)
        for index in pieces(result):
            result[index][spoilt[index]] = np.nan


@cache
def _operation(name: str, a: Element, b: Element, c: Element, arithmetic: Tropical) -> Operation:
    epilogue = Store(c) if c.kind == "real" else WholeWeights(c, arithmetic)
    return Operation.of(name, Recipe(routes.target(), a, b, (arithmetic,), epilogue))
