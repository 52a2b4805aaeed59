"""`matmul_mod`: exact products modulo an integer."""

import operator
from functools import lru_cache
from typing import Any, NamedTuple, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike

from rankone.api.dtypes import required_element
from rankone.api.operands import Array, DType, as_array, product_shape, rules_for
from rankone.api.passes import copied
from rankone.api.product import Operation, multiply
from rankone.kernels.epilogues.residues import Centre, method_for
from rankone.kernels.numbers.arithmetic import Arithmetic
from rankone.kernels.numbers.elements import INT64, UINT8
from rankone.kernels.numbers.modular import LONGEST_K
from rankone.kernels.recipe import Recipe
from rankone.runtime import routes

_CHECKED_FIRST = 4096  # elements, up to which residues take less time than Python's checks
_ONE = np.ones(1, np.int64)


class Method(NamedTuple):
    """Each operand is made residues by one operation, and those are multiplied by a third."""

    left: Operation
    right: Operation
    modulus: Array
    product: Operation
    parameters: Array


def matmul_mod(a: ArrayLike, b: ArrayLike, modulus: SupportsIndex) -> Any:
    """a @ b modulo any 2 ≤ modulus < 2**63, exactly, as int64 in [0, modulus).

    The operands may hold integers of any size and sign. Shapes are as for matmul.
    """
    modulus, wrap = _checked(modulus), rules_for(type(a), type(b)).wrap
    left, right = _integers("matmul_mod: a", a, modulus), _integers("matmul_mod: b", b, modulus)
    k = left.shape[-1] if left.ndim and right.ndim else None
    if k is None or max(left.size, right.size) > _CHECKED_FIRST:
        # A product that can't be made is refused before any work.
        np.empty(product_shape("matmul_mod", left.shape, right.shape), np.int64)
        k = left.shape[-1]
    if k > LONGEST_K:
        first, second = (
            matmul_mod(
                left[..., half], right[..., half, :] if right.ndim > 1 else right[half], modulus
            )
            for half in (slice(k // 2), slice(k // 2, k))
        )
        return wrap((first - modulus + second) % modulus)
    method = _method(modulus, k, left.dtype, right.dtype)
    left, right = (
        _residues(method.left, left, method.modulus),
        _residues(method.right, right, method.modulus),
    )
    return wrap(multiply(method.product, left, right, None, method.parameters))


def _checked(modulus: SupportsIndex) -> int:
    try:
        number = operator.index(modulus)
    except TypeError:
        kind = type(modulus).__name__
        raise TypeError(f"matmul_mod: the modulus must be an integer, not {kind}") from None
    if not 2 <= number < 2**63:
        raise ValueError(f"matmul_mod: the modulus must be from 2 to 2**63 - 1, not {number}")
    return number


def _integers(who: str, operand: ArrayLike, modulus: int) -> Array:
    array = as_array(operand, who)
    if array.dtype.kind in "biu":
        return array
    if array.dtype.kind != "O" and not isinstance(operand, list | tuple):
        raise TypeError(f"matmul_mod takes integers, and {who[-1]} holds {array.dtype}")
    # NumPy makes objects of huge integers, and floats of an empty list or of [-1, 2**63].
    try:
        residues = [operator.index(x) % modulus for x in np.asarray(operand, object).flat]
    except TypeError as error:
        raise TypeError(f"matmul_mod takes integers, and in {who[-1]} a {error}") from None
    return np.array(residues, np.int64).reshape(array.shape)


def _residues(centring: Operation, x: Array, modulus: Array) -> Any:
    """Congruent numbers centred on zero: the product of each element and 1, with an epilogue."""
    if centring.recipe.epilogue.c is UINT8:  # modulo 2, only the last bit is read
        return x if x.dtype == np.uint8 else copied(x, np.uint8)
    if x.flags.fnc:
        return _residues(centring, x.T, modulus).T
    return multiply(centring, x[..., None], _ONE, None, modulus)


@lru_cache(maxsize=256)
def _method(modulus: int, k: int, a: DType, b: DType) -> Method:
    target = routes.target()
    residue, arithmetic, epilogue = method_for(modulus, k, target)

    def centring(source: DType) -> Operation:
        element, centre = (
            required_element("matmul_mod", source),
            Centre(residue, source != np.uint64),
        )
        recipe = Recipe(target, element, INT64, (Arithmetic(INT64),), centre)
        return Operation.of("matmul_mod", recipe)

    recipe = Recipe(target, residue, residue, (arithmetic,), epilogue)
    product = Operation.of("matmul_mod", recipe)
    parameters = np.frombuffer(epilogue.parameters(modulus), np.uint8)
    return Method(centring(a), centring(b), np.array([modulus]), product, parameters)
