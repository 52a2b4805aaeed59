"""Turning what users pass into arrays that the kernels can read, and checking their shapes."""

from collections import deque
from collections.abc import Sequence
from itertools import chain
from typing import Any, TypeAlias

import numpy as np

from rankone.api import foreign
from rankone.api.foreign import per_type
from rankone.api.passes import Array as Array
from rankone.api.passes import copied
from rankone.locks import imported

DType: TypeAlias = np.dtype[Any]

# A memmap is an ndarray in all but where its memory came from. Other subclasses have their rules.
_PLAIN = (np.ndarray, np.memmap)
_SEQUENCES = (list, tuple, deque)


class ShapeError(ValueError):
    """The operands of a product don't fit together."""


def as_array(operand: object, who: str) -> Array:
    """A plain array in native byte order, sharing the operand's memory where it can.

    Every public function takes its operands through this, which refuses any whose meaning such an
    array would lose. `who` begins the errors, and is like "gemm: a".
    """
    if type(operand) is np.ndarray and operand.dtype.isnative:
        return operand
    array, mask = as_array_and_mask(operand, who)
    if mask is not None:
        _refuse_masked(mask, who)
    return array


def as_array_and_mask(operand: Any, who: str) -> tuple[Array, Array | None]:
    """As `as_array`, for a function in which a masked entry has a meaning."""
    kind, mask = type(operand), None
    if foreign.is_tensor_type(kind):
        return foreign.from_tensor(operand, who), None
    if isinstance(operand, _SEQUENCES):
        array, mask = (np.asarray(operand), None) if _is_bare(operand) else _stacked(operand, who)
    elif kind is np.ndarray:
        array = operand
    elif hasattr(kind, "nnz"):  # NumPy would wrap it in an array of one object
        raise TypeError(f"{who} is a sparse {kind.__name__}, and rankone takes only dense arrays")
    else:
        whole = foreign.from_other(operand, who)
        array, mask = np.asarray(whole), getattr(whole, "mask", None)
    return array if array.dtype.isnative else copied(array, array.dtype.newbyteorder("=")), mask


def _is_bare(items: Sequence[Any]) -> bool:
    """Whether nested lists hold only numbers and plain arrays. It looks at a level at a time."""
    if (kinds := set(map(type, items))) and kinds.issubset(_SEQUENCES):
        return _is_bare(list(chain.from_iterable(items)))
    return all(map(_is_bare_type, kinds))


@per_type
def _is_bare_type(kind: type) -> bool:
    holds_others = issubclass(kind, _SEQUENCES) or hasattr(kind, "__array__")
    return not holds_others or kind in _PLAIN or issubclass(kind, np.generic)


def _stacked(items: Sequence[Any], who: str) -> tuple[Array, Array | None]:
    arrays, masks = zip(*(as_array_and_mask(item, who) for item in items), strict=True)
    array = np.stack(arrays)
    if all(mask is None for mask in masks):
        return array, None
    return array, np.stack([np.full(array.shape[1:], mask, bool) for mask in masks])


def _refuse_masked(mask: Array, who: str) -> None:
    if mask.any():
        raise ValueError(
            f"{who} has masked entries, and the result can't keep the mask; "
            "say what they stand for with numpy.ma.filled"
        )


def as_output(out: Any, who: str) -> Any:
    """What to write to: a tensor's memory, or anything else as it is."""
    if foreign.is_tensor_type(type(out)):
        return foreign.for_writing(out, who)
    if isinstance(out, np.ndarray) and hasattr(out, "mask"):
        _refuse_masked(out.mask, who)
    return out


@per_type
def has_own_rules(kind: type) -> bool:
    """Whether NumPy's functions would let this type take part, as they do masked arrays."""
    wraps = hasattr(kind, "__array_wrap__") and not issubclass(kind, np.generic)
    return kind not in _PLAIN and (wraps or hasattr(kind, "__array_ufunc__"))


def for_numpy(operands: dict[str, Any], keeps_masks: bool) -> list[Any]:
    """Operands, by their `who`, for a call that is left to NumPy's function of the same name.

    NumPy drops masks that are in lists, and other libraries that it defers to drop them all.
    """
    masked = imported("numpy.ma").MaskedArray
    others = [x for x in operands.values() if not isinstance(x, masked)]
    kept = keeps_masks and not any(has_own_rules(type(x)) for x in others)
    checked = _SEQUENCES if kept else (*_SEQUENCES, masked)
    return [as_array(x, who) if isinstance(x, checked) else x for who, x in operands.items()]


class Rules:
    """How the kind of a call's operands decides its result. These rules are NumPy's."""

    def dtype(self, arrays: Sequence[Any], wanted: Any = None) -> DType | None:
        """The result's dtype, or None if the function is to choose as it does for arrays."""
        return None if wanted is None else np.dtype(wanted)

    def promote(self, arrays: list[Any]) -> list[Any]:
        """The factors of a product, rounded if promotion rounds them."""
        return arrays

    def wrap(self, result: Any) -> Any:
        return result


class _TensorRules(Rules):
    def dtype(self, arrays: Sequence[Any], wanted: Any = None) -> DType:
        if wanted is not None:
            return foreign.numpy_dtype(wanted)
        return foreign.promoted(*[array.dtype for array in arrays])

    def promote(self, arrays: list[Any]) -> list[Any]:
        dtype = self.dtype(arrays)
        # The kernels widen as they read, so only what PyTorch would round needs a copy.
        return [
            x if x.dtype is dtype or np.can_cast(x.dtype, dtype) else _rounded(x, dtype)
            for x in arrays
        ]

    wrap = staticmethod(foreign.to_tensor)


def _rounded(factor: Any, dtype: DType) -> Any:
    return copied(factor, dtype) if isinstance(factor, np.ndarray) else factor.rounded(dtype)


ARRAY_RULES, TENSOR_RULES = Rules(), _TensorRules()


@per_type
def rules_for(*kinds: type) -> Rules:
    """PyTorch's rules hold if any factor is a tensor. A bias or an output has no say."""
    return TENSOR_RULES if any(map(foreign.is_tensor_type, kinds)) else ARRAY_RULES


def product_shape(name: str, a: tuple[int, ...], b: tuple[int, ...]) -> tuple[int, ...]:
    """The shape of a @ b, or a ShapeError that says why there is none."""
    if not a or not b:
        raise ShapeError(f"{name}: an operand is a scalar, and needs at least one dimension")
    if a[-1] != (rows := b[-min(2, len(b))]):
        raise ShapeError(
            f"{name}: shapes {a} and {b} don't match: {a[-1]} columns against {rows} rows"
        )
    try:
        batch = np.broadcast_shapes(a[:-2], b[:-2]) if a[:-2] or b[:-2] else ()
    except ValueError:
        raise ShapeError(f"{name}: the batch axes of shapes {a} and {b} don't broadcast") from None
    return batch + a[-2:-1] + (b[-1:] if len(b) > 1 else ())


def check_writable(name: str, c: Array) -> None:
    if not c.flags.writeable:
        raise ValueError(f"{name}: c is read-only")
    if overlaps_itself(c):
        raise ValueError(f"{name}: c overlaps itself, as a broadcast view does")


def overlaps_itself(array: Array) -> bool:
    """Whether two indices of the array reach the same byte."""
    if array.flags.forc:
        return False
    # If any two do, two also do that are alike up to some axis, one at 0 there and one beyond.
    corners = (array[(0,) * axis] for axis in range(array.ndim))
    return any(np.shares_memory(corner[:1], corner[1:]) for corner in corners)


def apart_from(output: Array, operand: Array) -> Array:
    """The operand, copied if writing the output might change it."""
    shared = np.may_share_memory(output, operand) and _shares(output, operand)
    return copied(operand) if shared else operand


def _shares(output: Array, operand: Array) -> bool:
    # Blocks of one matrix interleave without touching. Proving that is NP-hard, so it is bounded.
    return bool(np.may_share_memory(output, operand, max_work=10_000))  # type: ignore[arg-type]
