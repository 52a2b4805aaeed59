"""`matmul`: native for plain arrays, and this file's Python for the rest."""

from contextlib import suppress
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from rankone.api import dtypes
from rankone.api.foreign import per_type
from rankone.api.operands import (
    ARRAY_RULES,
    Array,
    ShapeError,
    as_array,
    as_output,
    for_numpy,
    has_own_rules,
    overlaps_itself,
    rules_for,
)
from rankone.api.packed import Packed
from rankone.api.passes import assign, copied
from rankone.api.product import Operation, multiply
from rankone.runtime.entry import Mode, new_entry
from rankone.runtime.gufunc import own_gufunc
from rankone.runtime.settings import batch_invariant

_DOC = """matmul(a, b, /, out=None, *, dtype=None, casting='same_kind', order='K', \
subok=True, signature=None, axes=None)
--

The matrix product of two arrays, with the behaviour and keywords of numpy.matmul.

The result has the same bits on every CPU and thread count. Operands may have any strides, and are
converted to the result's dtype as they are read, without a copy. If the product is interrupted,
the contents of `out` are unspecified. PyTorch CPU tensors give a tensor.
"""


class Matmul(Protocol):
    def __call__(
        self,
        a: ArrayLike,
        b: ArrayLike,
        /,
        out: Any = None,
        *,
        dtype: DTypeLike | None = None,
        casting: str = "same_kind",
        order: str = "K",
        subok: bool = True,
        signature: Any = None,
        axes: Any = None,
    ) -> Any: ...


def _matmul(a: Any, b: Any, /, out: Any = None, **keywords: Any) -> Any:
    usual, packed = out is None and not keywords, type(b) is Packed
    if usual and packed and (result := b.known_product(a)) is not None:
        return result
    output = out[0] if type(out) is tuple and len(out) == 1 else out
    new = output is None or out is ...
    if _is_for_numpy(type(a), np.ndarray if packed else type(b), type(output)):
        operands = {"matmul: a": a, "matmul: b": np.asarray(b) if packed else b}
        keeps_masks = keywords.get("subok", True) if new else hasattr(output, "mask")
        a, b = for_numpy(operands, keeps_masks)
        return np.matmul(a, b, out=out, **keywords)

    rules = rules_for(type(a), type(b))
    left, right = as_array(a, "matmul: a"), b if packed else as_array(b, "matmul: b")
    if rules is not ARRAY_RULES:
        if usual and left.dtype is right.dtype and left.dtype.isbuiltin == 1:  # NumPy's rules agree
            return rules.wrap(matmul(left, right))
        if (wanted := keywords.get("dtype")) is None:
            left, right = rules.promote([left, right])
        if "signature" not in keywords:
            keywords["dtype"] = rules.dtype([left, right], wanted)
    target = as_output(output, "matmul: out")
    product: Any = _of_packed if packed else _of_arrays
    result = product(left, right, target, keywords)
    return rules.wrap(result) if new else output


@per_type
def _is_for_numpy(*kinds: type) -> bool:
    return any(map(has_own_rules, kinds)) and rules_for(*kinds) is ARRAY_RULES


def _of_arrays(a: Array, b: Array, out: Any, keywords: dict[str, Any]) -> Any:
    wanted = keywords.get("dtype")
    operation = dtypes.choose(a.dtype, b.dtype, wanted) if keywords.keys() <= {"dtype"} else None
    if operation and _is_ours_to_write(out, operation, a, b):
        with suppress(ShapeError):  # the gufunc then complains as NumPy does
            result = multiply(operation, a, b, out if out is None else np.asarray(out), None)
            return result if out is None else out
    if wanted is None or not dtypes.is_bfloat16(np.dtype(wanted)):
        return own_gufunc()(a, b, out=out, **keywords)
    # The gufunc has no bfloat16 loop, and the sums are float32 in any case.
    result = own_gufunc()(a, b, out=out, **keywords | {"dtype": np.float32})
    if result is out:
        return result
    return copied(result, wanted) if result.ndim else result.astype(wanted)


def _of_packed(a: Array, b: Packed, out: Any, keywords: dict[str, Any]) -> Any:
    wanted = keywords.get("dtype")
    if keywords.keys() <= {"dtype"} and dtypes.choose(a.dtype, b.dtype, wanted):
        operation, panels = b.operands(a.dtype, wanted)
        result = multiply(operation, a, panels, None, None)
        if out is None:
            return result
        if isinstance(out, np.ndarray) and out.shape == result.shape:
            return assign(out, result, "same_kind")
    with batch_invariant():  # slower, and the same bits
        return _of_arrays(a, np.asarray(b), out, keywords)


def _is_ours_to_write(out: object, operation: Operation, a: Array, b: Array) -> bool:
    """Whether the result needs no cast, and no layout or error that the gufunc must give it."""
    if out is None:
        return _has_c_order(a) and _has_c_order(b)
    if not isinstance(out, np.ndarray) or out.dtype != operation.dtype or not out.flags.writeable:
        return False
    return out.ndim == max(a.ndim, b.ndim, 2) - (a.ndim == 1) - (
        b.ndim == 1
    ) and not overlaps_itself(out)


def _has_c_order(x: Array) -> bool:
    steps = [abs(step) for step, n in zip(x.strides[:-2], x.shape, strict=False) if step and n != 1]
    return steps == sorted(steps, reverse=True)


matmul: Matmul = new_entry("matmul", Mode.MATMUL, _matmul, _DOC)
