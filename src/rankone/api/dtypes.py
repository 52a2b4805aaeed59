"""NumPy's rules for the dtype of a product, and the kernels that they lead to."""

import sys
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from rankone.api.operands import DType
from rankone.codegen.stage import staged
from rankone.kernels.catalogue import Recipe
from rankone.kernels.elements import BFLOAT16, Element
from rankone.runtime import routes
from rankone.runtime.routes import element_of


class Choice(NamedTuple):
    dtype: DType
    recipe: Recipe
    table: int


def is_bfloat16(dtype: DType) -> bool:
    return element_of(dtype) == BFLOAT16


def choose(a: DType, b: DType, wanted: DTypeLike | None = None) -> Choice | None:
    """The kernels for a @ b. None if it needs a cast that loses digits, or isn't ours to do."""
    result = None if wanted is None else np.dtype(wanted)
    # `long` and `long long` can be equal dtypes, and yet NumPy keeps them apart.
    return _choose(a, b, result, a.char + b.char + (result.char if result is not None else ""))


@cache
@staged
def _choose(a: DType, b: DType, wanted: DType | None, characters: str) -> Choice | None:
    """`characters` is only part of the cache's key."""
    a_element, b_element = element_of(a), element_of(b)
    if not a_element or not b_element:
        return None
    result = np.matmul.resolve_dtypes((a, b, None))[2] if wanted is None else wanted
    element = element_of(result)
    if not element or not (np.can_cast(a, result) and np.can_cast(b, result)):
        return None
    recipe = routes.plain_recipe(a_element, b_element, element)
    table = routes.open_table(recipe)
    # The usual ways to name a dtype, each one object. Any other takes the way through Python.
    plain = np.dtype(result.type)
    names: list[Any] = [None] if wanted is None else [plain, result.type, sys.intern(result.name)]
    for name in names + [kind for kind in (bool, int, float, complex) if wanted is np.dtype(kind)]:
        if name is None or np.dtype(name).num == result.num:
            routes.add_route(a, b, name, plain, table)
    return Choice(plain, recipe, table)


def required(name: str, a: DType, b: DType, wanted: DTypeLike | None = None) -> Choice:
    """As `choose`, for functions that have no NumPy to fall back on."""
    choice = choose(a, b, wanted)
    if not choice:
        result = "" if wanted is None else f" in {np.dtype(wanted)}"
        raise TypeError(f"{name} can't multiply {a} by {b}{result}")
    return choice


def required_element(name: str, dtype: DType) -> Element:
    element = element_of(dtype)
    if not element:
        raise TypeError(f"{name} doesn't take arrays of {dtype}")
    return element
