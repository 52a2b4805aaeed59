"""`matmul_mod`: exact products modulo an integer."""

import operator
from functools import lru_cache
from typing import Any, NamedTuple, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike

from rankone.api.operands import Array, DType, as_array, product_shape, rules_for
from rankone.api.passes import PIECE, copied, pieces
from rankone.codegen import Target
from rankone.kernels.catalogue import Recipe
from rankone.kernels.modular import LONGEST_K, method_for
from rankone.runtime import routes
from rankone.runtime.entry import native_multiply


class Method(NamedTuple):
    dtype: DType  # of the residues
    table: int
    parameters: Array
    address: int


def matmul_mod(a: ArrayLike, b: ArrayLike, modulus: SupportsIndex) -> Any:
    """a @ b modulo any 2 ≤ modulus < 2**63, exactly, as int64 in [0, modulus).

    The operands may hold integers of any size and sign. Shapes are as for matmul.
    """
    modulus, wrap = _checked(modulus), rules_for(type(a), type(b)).wrap
    left, right = _integers("a", a, modulus), _integers("b", b, modulus)
    c = np.empty(product_shape("matmul_mod", left.shape, right.shape), np.int64)
    k = left.shape[-1]
    if k > LONGEST_K:
        first, second = (
            matmul_mod(
                left[..., half], right[..., half, :] if right.ndim > 1 else right[half], modulus
            )
            for half in (slice(k // 2), slice(k // 2, k))
        )
        return wrap((first - modulus + second) % modulus)
    method = _method(modulus, k, routes.target())
    left, right = _residues(left, modulus, method.dtype), _residues(right, modulus, method.dtype)
    native_multiply()(method.table, left, right, c, None, method.address, 0)
    return wrap(c if c.ndim else c[()])


def _checked(modulus: SupportsIndex) -> int:
    try:
        number = operator.index(modulus)
    except TypeError:
        kind = type(modulus).__name__
        raise TypeError(f"matmul_mod: the modulus must be an integer, not {kind}") from None
    if not 2 <= number < 2**63:
        raise ValueError(f"matmul_mod: the modulus must be from 2 to 2**63 - 1, not {number}")
    return number


def _integers(name: str, operand: ArrayLike, modulus: int) -> Array:
    array = as_array(operand, f"matmul_mod: {name}")
    if array.dtype.kind in "iu":
        return array
    if array.dtype.kind == "b":
        return copied(array, np.uint8)
    if array.dtype.kind != "O" and not isinstance(operand, list | tuple):
        raise TypeError(f"matmul_mod takes integers, and {name} holds {array.dtype}")
    # NumPy makes objects of huge integers, and floats of an empty list or of [-1, 2**63].
    try:
        residues = [operator.index(x) % modulus for x in np.asarray(operand, object).flat]
    except TypeError as error:
        raise TypeError(f"matmul_mod takes integers, and in {name} a {error}") from None
    return np.array(residues, np.int64).reshape(array.shape)


def _residues(x: Array, modulus: int, dtype: DType) -> Array:
    """Congruent numbers of `dtype`, centred on zero. Modulo 2, only their last bits are read."""
    if modulus == 2:
        return x if x.dtype == dtype else copied(x, dtype)
    if x.size > PIECE:
        whole = np.empty_like(x, dtype)
        for index in pieces(x):
            whole[index] = _residues(x[index], modulus, dtype)
        return whole
    # Read as unsigned, a negative number is too large, so one pass checks both ends.
    if x.view(f"u{x.itemsize}").max(initial=0) >= min(modulus, np.iinfo(x.dtype).max + 1):
        x = x.astype(x.dtype.kind + "8", copy=False)
        x = x - x // modulus * modulus  # NumPy vectorises // and not %
    residues = x.astype(f"u{dtype.itemsize}")
    wrapped = residues.dtype.type(modulus % 256**dtype.itemsize)
    residues -= (residues > (modulus - 1) // 2) * wrapped
    return residues.view(dtype)


@lru_cache(maxsize=256)
def _method(modulus: int, k: int, target: Target) -> Method:
    residue, arithmetic, epilogue = method_for(modulus, k, target)
    table = routes.open_table(Recipe(target, residue, residue, (arithmetic,), epilogue))
    parameters = np.frombuffer(epilogue.parameters(modulus), np.uint8)
    return Method(np.dtype(residue.name), table, parameters, parameters.ctypes.data)
