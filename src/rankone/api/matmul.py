"""`matmul`: native for plain arrays, and this file's Python for the rest."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from rankone.api import dtypes
from rankone.api.foreign import per_type
from rankone.api.operands import (
    ARRAY_RULES,
    Array,
    apart_from,
    as_array,
    as_output,
    for_numpy,
    has_own_rules,
    overlaps_itself,
    rules_for,
)
from rankone.api.packed import Packed, multiply
from rankone.api.passes import assign, copied
from rankone.runtime.entry import native_multiply, new_matmul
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
    if type(a) is type(b) is list:
        return matmul(as_array(a, "matmul: a"), as_array(b, "matmul: b"), out, **keywords)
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
    if keywords.keys() <= {"dtype"}:
        result = _without_copies(a, b, out, wanted)
        if result is not NotImplemented:
            return result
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
        panels, choice = b.panels(a.dtype, wanted)
        result = multiply("matmul", choice.table, a, panels, choice.dtype)
        if out is None:
            return result
        if isinstance(out, np.ndarray) and out.shape == result.shape:
            return assign(out, result, "same_kind")
    with batch_invariant():  # slower, and the same bits
        return _of_arrays(a, np.asarray(b), out, keywords)


def _without_copies(a: Array, b: Array, out: object, dtype: DTypeLike | None) -> Any:
    """The product if the driver can do it as asked. Otherwise the gufunc casts, or complains."""
    choice = dtypes.choose(a.dtype, b.dtype, dtype)
    if not choice:
        return NotImplemented
    if out is None:
        return native_multiply()(choice.table, a, b, choice.dtype, None, 0, 0)
    if not isinstance(out, np.ndarray) or out.dtype != choice.dtype or not out.flags.writeable:
        return NotImplemented
    if out.ndim != max(a.ndim, b.ndim, 2) - (a.ndim == 1) - (b.ndim == 1) or overlaps_itself(out):
        return NotImplemented
    c = np.asarray(out)
    result = native_multiply()(choice.table, apart_from(c, a), apart_from(c, b), c, None, 0, 0)
    return result if result is NotImplemented else out


matmul: Matmul = new_matmul(_matmul, _DOC)
