"""Which kernels serve each pair of dtypes, as native code looks them up."""

import ctypes
from functools import cache
from typing import Any

import numpy as np

from rankone.codegen import atomics, jit
from rankone.codegen.control import function, leave, repeat, when
from rankone.codegen.lifetime import immortal, keep
from rankone.codegen.memory import NULL, Cursor, Pointer, symbol
from rankone.codegen.sharing import publish
from rankone.codegen.stage import staged
from rankone.codegen.structs import Struct
from rankone.codegen.targets import Target, chosen_target
from rankone.codegen.types import ADDRESS
from rankone.codegen.values import Int
from rankone.kernels.catalogue import arithmetics_for, table_for
from rankone.kernels.epilogues.epilogue import Store
from rankone.kernels.numbers.elements import ELEMENTS, Element
from rankone.kernels.recipe import Recipe
from rankone.runtime import settings

_KINDS = {"i": "int", "u": "uint", "f": "float", "c": "complex"}
_SLOTS = 256  # a power of two, and about one for each pair of NumPy's numeric dtypes


class Route(Struct):
    """An entry of a slot's list. It never changes once it is linked in."""

    numbers: Int  # of the two dtypes, as `_pair` joins them
    wanted: Pointer  # the very object given as `dtype=`, or None
    table: Pointer
    dtype: Pointer
    next: Pointer


_lists = immortal(ctypes.c_void_p * _SLOTS)
jit.define_symbol("rankone_routes", ctypes.addressof(_lists))
_known: set[tuple[int, int]] = set()


def _pair(a_number: Any, b_number: Any) -> Any:
    """One number for two. The odd factor spreads NumPy's own, all under 24, over the slots."""
    return a_number * (1 << 32 | 17) + b_number


@function
def find(a_number: Int, b_number: Int, wanted: Pointer) -> Pointer:
    """The Route, or NULL until Python has seen such a product."""
    numbers = _pair(a_number, b_number)
    slot = symbol("rankone_routes").of(ADDRESS) + (numbers & _SLOTS - 1)
    entry = Cursor(Pointer(atomics.read(slot)))
    with repeat(lambda: entry != NULL):
        with when((Route(entry).numbers == numbers) & (Route(entry).wanted == wanted)):
            leave(entry)
        entry.set(Route(entry).next)
    return NULL


@staged
def add_route(
    a: np.dtype[Any], b: np.dtype[Any], wanted: object, result: np.dtype[Any], table: int
) -> None:
    """Let native code serve matmul(a, b, dtype=wanted) without Python from now on.

    `wanted` is kept for ever, so it must be one of a few objects, such as numpy.int32.
    """
    numbers = _pair(a.num, b.num)
    if (numbers, id(wanted)) not in _known:
        keep((wanted, result))
        entry = immortal(Route.layout)
        entry.__init__(numbers, id(wanted), table, id(result), _lists[numbers % _SLOTS])
        publish(_lists, numbers % _SLOTS, ctypes.addressof(entry))
        _known.add((numbers, id(wanted)))


@cache
def target() -> Target:
    """The target of this process's products, fixed when the first one is made."""
    return chosen_target()


@cache
def element_of(dtype: np.dtype[Any]) -> Element | None:
    """None for what our kernels can't read: objects, long doubles, swapped bytes and the like."""
    # Not `dtype.name`, which imports a module and so fails as Python exits.
    kind = _KINDS.get(dtype.kind) if dtype.char in "?bBhHiIlLqQefdFD" else None
    name = f"{kind}{8 * dtype.itemsize}" if kind else dtype.type.__name__
    return ELEMENTS.get(name) if dtype.isnative else None


def open_table(recipe: Recipe) -> int:
    """The address of a recipe's kernels, once the environment's settings are known to be sound."""
    settings.read_environment()
    return table_for(recipe)


def plain_recipe(a: Element, b: Element, result: Element) -> Recipe:
    return Recipe(target(), a, b, arithmetics_for(a, b, result, target()), Store(result))
