"""`gemm`: c ← alpha·a@b + beta·c, in place."""

from dataclasses import replace
from functools import cache, lru_cache
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from rankone.api import dtypes
from rankone.api.operands import (
    Array,
    DType,
    apart_from,
    as_array,
    as_output,
    overlaps_itself,
    product_shape,
    rules_for,
)
from rankone.api.packed import Packed, packed_choice
from rankone.api.passes import assign
from rankone.kernels.epilogue import Scale
from rankone.runtime import routes
from rankone.runtime.entry import native_multiply

Output = TypeVar("Output")
_PLAIN_NUMBERS = (int, float)


class Update(NamedTuple):
    table: int
    scalars: Array  # alpha and beta
    address: int


def gemm(a: ArrayLike, b: ArrayLike, c: Output, *, alpha: complex = 1, beta: complex = 1) -> Output:
    """Set c to alpha·a@b + beta·c, in place, and return it.

    c is any writable array, tensor or view, and may overlap a and b. Their batch axes are
    broadcast to c's. As in BLAS, beta=0 never reads c and alpha=0 never reads a or b. If the
    product is interrupted, the contents of c are unspecified.
    """
    if _done_at_once(a, b, c, alpha, beta):
        return c
    factors = [as_array(a, "gemm: a"), b if isinstance(b, Packed) else as_array(b, "gemm: b")]
    left, right = rules_for(type(a), type(b)).promote(factors)
    alpha, beta, output = _number("alpha", alpha), _number("beta", beta), _writable(c)
    if not output.dtype.isnative:
        assign(output, gemm(left, right, as_array(output, "gemm: c"), alpha=alpha, beta=beta))
        return c
    if isinstance(right, Packed):
        right = right.panels(left.dtype)[0]
    if alpha == 0 or left.shape[-1:] == (0,):  # no terms, so not even an infinite alpha matters
        _check_shapes(left, right, output)
        left, right, alpha = left[..., :0], right[..., :0, :] if right.ndim > 1 else right[:0], 0
    update = _update(left.dtype, right.dtype, output.dtype, alpha, beta, isinstance(b, Packed))
    left, right = apart_from(output, left), apart_from(output, right)
    done = native_multiply()(update.table, left, right, output, None, update.address, 0)
    if done is NotImplemented:
        _check_shapes(left, right, output)
    return c


def _done_at_once(a: Any, b: Any, c: Any, alpha: Any, beta: Any) -> bool:
    """The usual call, with the checks on shapes and on c left to native code."""
    arrays = type(a) is type(b) is type(c) is np.ndarray
    if not (arrays and type(alpha) in _PLAIN_NUMBERS and type(beta) in _PLAIN_NUMBERS):
        return False
    update = alpha and a.size and _usual_update(a.dtype, b.dtype, c.dtype, alpha, beta)
    if not update:
        return False
    return native_multiply()(update.table, a, b, c, None, update.address, 0, True) is c


def _writable(c: object) -> Array:
    if not isinstance(c := as_output(c, "gemm: c"), np.ndarray):
        raise TypeError(f"gemm updates c in place, so it must be an array, not {type(c).__name__}")
    if not c.flags.writeable:
        raise ValueError("gemm: c is read-only")
    if overlaps_itself(output := np.asarray(c)):
        raise ValueError("gemm: c overlaps itself, as a broadcast view does")
    return output


def _check_shapes(a: Array, b: Array, c: Array) -> None:
    shape = product_shape("gemm", a.shape, b.shape)
    core, extra = (a.ndim > 1) + (b.ndim > 1), c.ndim - len(shape)
    fits = extra >= 0 and all(
        ours == theirs or (ours == 1 and axis < len(shape) - core)
        for axis, (ours, theirs) in enumerate(zip(shape, c.shape[extra:], strict=True))
    )
    if not fits:
        raise ValueError(f"gemm: a @ b has shape {shape}, which doesn't fit c's shape {c.shape}")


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
    native = a.isnative and b.isnative and c.isnative
    return _update(a, b, c, alpha, beta, False) if native else None


@lru_cache(maxsize=256)
def _update(a: DType, b: DType, c: DType, alpha: complex, beta: complex, packed: bool) -> Update:
    choice = dtypes.required("gemm", a, b)
    choice = packed_choice(choice) if packed else choice
    dtypes.required_element("gemm", c)
    real = np.dtype(np.float32) if dtypes.is_bfloat16(c) else c
    if not np.can_cast(choice.dtype, real, "same_kind"):
        raise TypeError(
            f"gemm can't cast the {choice.dtype} product to c's {c} by the rule 'same_kind'"
        )
    for name, number in (("alpha", alpha), ("beta", beta)):
        if number.imag and c.kind != "c":
            raise TypeError(f"gemm: {name}={number} is complex, and c is {c}")
        if c.kind in "biu" and number.real % 1 != 0:
            raise ValueError(f"gemm: {name}={number} is not a whole number, and c is {c}")
    if c.kind in "iu":  # they wrap like everything else
        work = c
        scalars = np.array([int(x.real) % 2**64 for x in (alpha, beta)], np.uint64).astype(c)
    else:
        work = c if c.kind == "b" else np.result_type(choice.dtype, real, np.float32)
        scalars = np.array([alpha, beta], work)
    plain = alpha == 1 and beta == 0 and choice.dtype == c
    real_scalars = not (alpha.imag or beta.imag)
    table = choice.table if plain else _table(choice, c, work, beta != 0, real_scalars)
    return Update(table, scalars, scalars.ctypes.data)


@cache
def _table(choice: dtypes.Choice, c: DType, work: DType, reads_c: bool, real_scalars: bool) -> int:
    stored, scalars = (dtypes.required_element("gemm", dtype) for dtype in (c, work))
    epilogue = Scale(stored, choice.recipe.epilogue.c, scalars, reads_c, real_scalars)
    return routes.open_table(replace(choice.recipe, epilogue=epilogue))
