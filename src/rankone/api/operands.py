"""Turning what users pass into arrays that the kernels can read, and checking their shapes."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]

# A memmap is an ndarray in all but where its memory came from. Other subclasses have their rules.
_PLAIN = (np.ndarray, np.memmap)


def has_own_rules(operand: object) -> bool:
    """Whether numpy.matmul would let this operand's type take part, as with masked arrays."""
    kind = type(operand)
    return kind not in _PLAIN and (
        hasattr(kind, "__array_ufunc__")
        or (hasattr(kind, "__array_wrap__") and not isinstance(operand, np.generic))
    )


def as_array(operand: object) -> Array:
    """A plain array in native byte order, sharing the operand's memory where it can."""
    array = np.asarray(operand)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def product_shape(name: str, a: tuple[int, ...], b: tuple[int, ...]) -> tuple[int, ...]:
    """The shape of a @ b, or a ValueError that says why there is none."""
    if not a or not b:
        raise ValueError(f"{name}: an operand is a scalar, and needs at least one dimension")
    if a[-1] != (rows := b[-min(2, len(b))]):
        raise ValueError(
            f"{name}: shapes {a} and {b} don't match: {a[-1]} columns against {rows} rows"
        )
    try:
        batch = np.broadcast_shapes(a[:-2], b[:-2]) if a[:-2] or b[:-2] else ()
    except ValueError:
        raise ValueError(f"{name}: the batch axes of shapes {a} and {b} don't broadcast") from None
    return batch + a[-2:-1] + (b[-1:] if len(b) > 1 else ())


def overlaps_itself(array: Array) -> bool:
    """Whether two indices of the array reach the same byte."""
    if array.flags.forc:
        return False
    # If any two do, two also do that are alike up to some axis, one at 0 there and one beyond.
    leading = ((0,) * axis for axis in range(array.ndim))
    return any(np.shares_memory(array[*zeros, :1], array[*zeros, 1:]) for zeros in leading)


def apart_from(output: Array, operand: Array) -> Array:
    """The operand, copied if writing the output might change it."""
    return (
        operand.copy("K")
        if np.may_share_memory(output, operand) and _shares(output, operand)
        else operand
    )


def _shares(output: Array, operand: Array) -> bool:
    # Blocks of one matrix interleave without touching. Proving that is NP-hard, so it is bounded.
    return bool(np.may_share_memory(output, operand, max_work=10_000))
