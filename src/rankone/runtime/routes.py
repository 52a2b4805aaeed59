"""Which kernels serve each pair of NumPy's own dtypes, as native code looks them up."""

import ctypes
from functools import cache
from typing import Any

import numpy as np

from rankone.codegen import Operand, Pointer, Struct, Target, jit, symbol
from rankone.codegen.targets import chosen_target
from rankone.kernels.catalogue import Recipe, arithmetics_for, immortal, table_for
from rankone.kernels.elements import ELEMENTS, Element
from rankone.kernels.epilogue import Epilogue
from rankone.runtime import settings
from rankone.runtime.abi import BUILT_IN_TYPES


class Route(Struct):
    table: Pointer  # NULL until Python has seen this pair
    dtype: Pointer


_routes = immortal(Route.layout * BUILT_IN_TYPES**2)
jit.define_symbol("rankone_routes", ctypes.addressof(_routes))


def route(a_number: Operand, b_number: Operand) -> Route:
    """In generated code: the route for two dtype numbers below BUILT_IN_TYPES."""
    return Route.at(symbol("rankone_routes"), a_number * BUILT_IN_TYPES + b_number)


@cache
def target() -> Target:
    """The target of this process's products, fixed when the first one is made."""
    return chosen_target()


@cache
def element_of(dtype: np.dtype[Any]) -> Element | None:
    """None for what our kernels can't read: objects, long doubles, swapped bytes and the like."""
    wide = dtype.char in "gG"  # on some systems these go by the names of the doubles
    return ELEMENTS.get(dtype.name) if dtype.isnative and not wide else None


def open_table(recipe: Recipe) -> int:
    """The address of a recipe's kernels, once the environment's settings are known to be sound."""
    settings.read_environment()
    return table_for(recipe)


def plain_recipe(a: Element, b: Element, result: Element) -> Recipe:
    return Recipe(target(), a, b, arithmetics_for(a, b, result, target()), Epilogue(result))


def add_route(a: np.dtype[Any], b: np.dtype[Any], result: np.dtype[Any], table: int) -> None:
    """Let native code serve a @ b without Python from now on."""
    if max(a.num, b.num) < BUILT_IN_TYPES:
        entry = _routes[a.num * BUILT_IN_TYPES + b.num]
        entry.dtype, entry.table = id(np.dtype(result.char)), table  # NumPy never frees its own
