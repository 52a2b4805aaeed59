"""`matmul`: native for plain arrays, and this file's Python for the rest."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from rankone.api import dtypes, foreign
from rankone.api.operands import (
    Array,
    apart_from,
    as_array,
    as_output,
    as_promoted,
    has_own_rules,
    overlaps_itself,
)
from rankone.api.packed import Packed
from rankone.runtime.entry import native_multiply, new_matmul
from rankone.runtime.gufunc import own_gufunc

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
    output = out[0] if type(out) is tuple and len(out) == 1 else out
    if type(b) is Packed:
        return b.product(a, output, **keywords)
    if type(a) is type(b) is list:
        return matmul(np.asarray(a), np.asarray(b), out, **keywords)
    if foreign.any_tensor(a, b, output):
        return _of_tensors(a, b, output, keywords)
    if has_own_rules(a) or has_own_rules(b) or has_own_rules(output):
        return np.matmul(a, b, out=out, **keywords)
    a, b = as_array(a), as_array(b)
    if keywords.keys() <= {"dtype"}:
        result = _without_copies(a, b, output, keywords.get("dtype"))
        if result is not NotImplemented:
            return result
    return own_gufunc()(a, b, out=out, **keywords)


def _of_tensors(a: Any, b: Any, out: Any, keywords: dict[str, Any]) -> Any:
    a, b = as_array(a), as_array(b)
    if out is None and not keywords and a.dtype is b.dtype and a.dtype.isbuiltin == 1:
        return foreign.to_tensor(matmul(a, b))
    (a, b), dtype = as_promoted((a, b), keywords.pop("dtype", None))
    output, bfloat16 = as_output(out), dtypes.is_bfloat16(dtype)
    result = NotImplemented if keywords else _without_copies(a, b, output, dtype)
    if result is NotImplemented:
        if "signature" not in keywords:  # the gufunc has no bfloat16 loop
            keywords["dtype"] = np.float32 if bfloat16 else dtype
        result = own_gufunc()(a, b, out=output, **keywords)
        result = result.astype(dtype) if bfloat16 and out is None else result
    return foreign.to_tensor(result) if out is None else out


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
