"""`gemm`: c ← alpha·a@b + beta·c, in place."""

from dataclasses import replace
from functools import cache, lru_cache
from typing import Any, TypeAlias

import numpy as np

from rankone.api import dtypes
from rankone.api.operands import (
    Array,
    DType,
    as_array,
    as_output,
    check_writable,
    product_shape,
    rules_for,
)
from rankone.api.packed import Packed
from rankone.api.passes import assign
from rankone.api.product import Operation, multiply
from rankone.kernels.catalogue import recipes
from rankone.kernels.epilogues.scale import Scale

Update: TypeAlias = tuple[Operation, Array]  # with alpha and beta as its parameters
_PLAIN_NUMBERS = (int, float)


def gemm(a: Any, b: Any, c: Any, *, alpha: complex = 1, beta: complex = 1) -> Any:
    """Set c to alpha·a@b + beta·c, in place, and return it.

    c is any writable array, tensor or view, and may overlap a and b. Their batch axes are
    broadcast to c's. As in BLAS, beta=0 never reads c and alpha=0 never reads a or b. If the
    product is interrupted, the contents of c are unspecified.
    """
    if usual := _usual(a, b, c, alpha, beta):
        multiply(usual[0], a, b, c, usual[1])
        return c
    factors = [as_array(a, "gemm: a"), b if isinstance(b, Packed) else as_array(b, "gemm: b")]
    left, right = rules_for(type(a), type(b)).promote(factors)
    alpha, beta = _number("alpha", alpha), _number("beta", beta)
    if not isinstance(output := as_output(c, "gemm: c"), np.ndarray):
        raise TypeError(f"gemm updates c in place, so it must be an array, not {type(c).__name__}")
    if not output.dtype.isnative:
        check_writable("gemm", output)
        assign(output, gemm(left, right, as_array(output, "gemm: c"), alpha=alpha, beta=beta))
        return c
    if isinstance(right, Packed):
        product, right = right.operands(left.dtype)
    else:
        product = dtypes.required("gemm", left.dtype, right.dtype)
    if alpha == 0 or left.shape[-1:] == (0,):  # no terms, so not even an infinite alpha matters
        product_shape("gemm", left.shape, right.shape)
        left, right, alpha = left[..., :0], right[..., :0, :] if right.ndim > 1 else right[:0], 0
    operation, scalars = _update(product.table, product.dtype, output.dtype, alpha, beta)
    multiply(operation, left, right, np.asarray(output), scalars)
    return c


def _usual(a: Any, b: Any, c: Any, alpha: Any, beta: Any) -> Update | None:
    """The update for plain arrays and numbers, which need no more checks than `multiply` makes."""
    arrays = type(a) is type(b) is type(c) is np.ndarray
    if (
        arrays
        and type(alpha) in _PLAIN_NUMBERS
        and type(beta) in _PLAIN_NUMBERS
        and alpha
        and a.size
    ):
        return _usual_update(a.dtype, b.dtype, c.dtype, alpha, beta)
    return None


def _number(name: str, value: Any) -> complex:
    if type(value) in _PLAIN_NUMBERS:
        number: complex = value
    elif (array := as_array(value, f"gemm: {name}")).ndim == 0 and np.can_cast(
        array.dtype, complex, "same_kind"
    ):
        number = array.item()
    else:
        raise TypeError(f"gemm: {name} must be a number, not {type(value).__name__}")
    return number if number.imag else number.real


@lru_cache(maxsize=256)
def _usual_update(a: DType, b: DType, c: DType, alpha: float, beta: float) -> Update | None:
    if not (a.isnative and b.isnative and c.isnative):
        return None
    product = dtypes.required("gemm", a, b)
    return _update(product.table, product.dtype, c, alpha, beta)


@lru_cache(maxsize=256)
def _update(table: int, product: DType, c: DType, alpha: complex, beta: complex) -> Update:
    """`table` is that of a @ b, and `product` its dtype."""
    dtypes.required_element("gemm", c)
    real = np.dtype(np.float32) if dtypes.is_bfloat16(c) else c
    if not np.can_cast(product, real, "same_kind"):
        raise TypeError(f"gemm can't cast the {product} product to c's {c} by the rule 'same_kind'")
    for name, number in (("alpha", alpha), ("beta", beta)):
        if number.imag and c.kind != "c":
            raise TypeError(f"gemm: {name}={number} is complex, and c is {c}")
        if c.kind in "biu" and number.real % 1 != 0:
            raise ValueError(f"gemm: {name}={number} is not a whole number, and c is {c}")
    if c.kind in "iu":  # they wrap like everything else
        work = c
        scalars = np.array([int(x.real) % 2**64 for x in (alpha, beta)], np.uint64).astype(c)
    else:
        work = c if c.kind == "b" else np.result_type(product, real, np.float32)
        scalars = np.array([alpha, beta], work)
    plain = alpha == 1 and beta == 0 and product == c
    return _operation(table, c, work, plain, beta != 0, not (alpha.imag or beta.imag)), scalars


@cache
def _operation(
    table: int, c: DType, work: DType, plain: bool, reads_c: bool, real: bool
) -> Operation:
    recipe, (stored, scalars) = (
        recipes[table],
        (dtypes.required_element("gemm", x) for x in (c, work)),
    )
    scale = Scale(stored, recipe.epilogue.c, scalars, reads_c, real)
    return Operation.of("gemm", recipe if plain else replace(recipe, epilogue=scale), c)
