"""NumPy's rules for the dtype of a product, and the operations that they lead to."""

import sys
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from rankone.api.operands import DType
from rankone.api.product import Operation
from rankone.codegen.stage import staged
from rankone.kernels.numbers.elements import BFLOAT16, Element
from rankone.runtime import routes
from rankone.runtime.routes import element_of


def is_bfloat16(dtype: DType) -> bool:
    return element_of(dtype) == BFLOAT16


def choose(a: DType, b: DType, wanted: DTypeLike | None = None) -> Operation | None:
    """The operation for a @ b. None if it needs a cast that loses digits, or isn't ours to do."""
    result = None if wanted is None else np.dtype(wanted)
    # `long` and `long long` can be equal dtypes, and yet NumPy keeps them apart.
    return _choose(a, b, result, a.char + b.char + (result.char if result is not None else ""))


@cache
@staged
def _choose(a: DType, b: DType, wanted: DType | None, characters: str) -> Operation | None:
    """`characters` is only part of the cache's key."""
    a_element, b_element = element_of(a), element_of(b)
    if not a_element or not b_element:
        return None
    result = np.matmul.resolve_dtypes((a, b, None))[2] if wanted is None else wanted
    element = element_of(result)
    if not element or not (np.can_cast(a, result) and np.can_cast(b, result)):
        return None
    plain = np.dtype(result.type)
    operation = Operation.of("matmul", routes.plain_recipe(a_element, b_element, element), plain)
    # The usual ways to name a dtype, each one object. Any other takes the way through Python.
    names: list[Any] = [None] if wanted is None else [plain, result.type, sys.intern(element.name)]
    for name in names + [kind for kind in (bool, int, float, complex) if wanted is np.dtype(kind)]:
        if name is None or np.dtype(name).num == result.num:
            routes.add_route(a, b, name, plain, operation.table)
    return operation


def required(name: str, a: DType, b: DType, wanted: DTypeLike | None = None) -> Operation:
    """As `choose`, for functions that have no NumPy to fall back on."""
    operation = choose(a, b, wanted)
    if not operation:
        result = "" if wanted is None else f" in {np.dtype(wanted)}"
        raise TypeError(f"{name} can't multiply {a} by {b}{result}")
    return operation._replace(name=name)


def required_element(name: str, dtype: DType) -> Element:
    element = element_of(dtype)
    if not element:
        raise TypeError(f"{name} doesn't take arrays of {dtype}")
    return element
