"""Turning what users pass into arrays that the kernels can read, and checking their shapes."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rankone.api import foreign

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]

# A memmap is an ndarray in all but where its memory came from. Other subclasses have their rules.
_PLAIN = (np.ndarray, np.memmap)


def has_own_rules(operand: object) -> bool:
    """Whether numpy.matmul would let this operand's type take part, as with masked arrays."""
    return _has_own_rules(type(operand))  # type: ignore[arg-type]


@lru_cache
def _has_own_rules(kind: type) -> bool:
    wraps = hasattr(kind, "__array_wrap__") and not issubclass(kind, np.generic)
    return kind not in _PLAIN and (wraps or hasattr(kind, "__array_ufunc__"))


def as_array(operand: object) -> Array:
    """A plain array in native byte order, sharing the operand's memory where it can."""
    if type(operand) is np.ndarray:
        array = operand
    elif foreign.is_tensor_type(type(operand)):  # type: ignore[arg-type]
        return foreign.from_tensor(operand)
    elif hasattr(operand, "__dlpack_device__"):
        array = foreign.from_dlpack(operand)
    else:
        array = np.asarray(operand)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def as_output(out: Any) -> Any:
    """What to write to: a tensor's memory, or anything else as it is."""
    return foreign.for_writing(out) if foreign.any_tensor(out) else out


def as_promoted(operands: Sequence[object], dtype: Any = None) -> tuple[list[Array], DType]:
    """Operands with a tensor among them as arrays, and the dtype of PyTorch's result."""
    arrays = [as_array(operand) for operand in operands]
    if dtype is not None:
        return arrays, foreign.numpy_dtype(dtype)
    common = foreign.promoted(*[array.dtype for array in arrays])
    # The kernels widen as they read, so only what PyTorch would round needs a copy.
    return [
        x if x.dtype is common or np.can_cast(x.dtype, common) else x.astype(common) for x in arrays
    ], common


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
    corners = (array[(0,) * axis] for axis in range(array.ndim))
    return any(np.shares_memory(corner[:1], corner[1:]) for corner in corners)


def apart_from(output: Array, operand: Array) -> Array:
    """The operand, copied if writing the output might change it."""
    return (
        operand.copy("K")
        if np.may_share_memory(output, operand) and _shares(output, operand)
        else operand
    )


def _shares(output: Array, operand: Array) -> bool:
    # Blocks of one matrix interleave without touching. Proving that is NP-hard, so it is bounded.
    return bool(np.may_share_memory(output, operand, max_work=10_000))  # type: ignore[arg-type]
