"""Recipes, and the tables of lazily compiled kernels that are made from them."""

import ctypes
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from rankone.codegen import Function, Target, jit
from rankone.codegen.caches import Caches, host_caches
from rankone.codegen.lifetime import immortal
from rankone.codegen.publishing import publish
from rankone.codegen.stage import staged
from rankone.kernels import stacks
from rankone.kernels.arithmetic import Arithmetic, Complex
from rankone.kernels.dots import dot_rows, dots_function
from rankone.kernels.elements import BOOLEAN, FLOAT32, HALVES, Element
from rankone.kernels.epilogue import Accumulate, Epilogue, finish_function
from rankone.kernels.integers import Narrow, integer_arithmetics
from rankone.kernels.packing import pack_function
from rankone.kernels.passes import magnitude_function, mirror_function
from rankone.kernels.product import Kernels, Part
from rankone.kernels.shapes import SLOTS, ShapeTable, Specialised
from rankone.kernels.strips import strips_function
from rankone.kernels.tile import main_tile, rows_that_fit
from rankone.locks import changing

# Loaded code is never freed, so this bounds it, at a few MB, however many shapes a process meets.
MOST_SPECIALISED = 128


@dataclass(frozen=True)
class Recipe:
    """Everything that decides the kernels of one kind of product."""

    target: Target
    a: Element
    b: Element
    arithmetics: tuple[Arithmetic, ...]  # the first serves all values, the rest ever smaller ones
    epilogue: Epilogue
    b_packed: bool = False
    b_streamed: bool = False  # the tile converts B as it reads it, and so never needs it packed
    caches: Caches = field(default_factory=host_caches)

    @property
    def arithmetic(self) -> Arithmetic:
        return self.arithmetics[0]

    @property
    def b_unconverted(self) -> Element | None:
        """What the tile finds in B, if not items. Packed weights stay as narrow as they came."""
        return self.b if self.b_streamed or (self.b_packed and self.b in HALVES) else None

    def generator(self, part: int) -> tuple[Callable[..., Function], tuple[object, ...]]:
        """The function that writes a part, and the descriptors that it takes."""
        arithmetic, total = self.arithmetic, self.arithmetic.total
        tile = main_tile(arithmetic, self.target)
        generators: dict[int, tuple[Callable[..., Function], tuple[object, ...]]] = {
            Part.PACK_A: (pack_function, (arithmetic, self.a, tile.rows)),
            Part.PACK_B: (pack_function, (arithmetic, self.b, tile.columns)),
            Part.DOTS: (dots_function, (arithmetic.lanewise, self.a, self.b)),
            Part.ACCUMULATE: (finish_function, (Accumulate(total, arithmetic), total)),
            Part.FINISH: (finish_function, (self.epilogue, total)),
            Part.MIRROR: (mirror_function, (self.epilogue.c,)),
            Part.MAGNITUDE_A: (magnitude_function, (self.a, total)),
            Part.MAGNITUDE_B: (magnitude_function, (self.b, total)),
        }
        return generators.get(part, (strips_function, (arithmetic, self.b_unconverted, part)))


def arithmetics_for(
    a: Element, b: Element, result: Element, target: Target
) -> tuple[Arithmetic, ...]:
    """How a @ b is summed when its dtype is `result`."""
    if result.kind == "complex":
        return (Complex(result),)
    if result.kind == "real":
        return (Arithmetic(FLOAT32 if result in HALVES else result),)
    return tuple(integer_arithmetics(a, b, result, target))


_lists, _spent = immortal(ctypes.c_void_p * SLOTS), immortal(ctypes.c_int64 * SLOTS)
shape_table = immortal(ShapeTable.layout)
shape_table.lists, shape_table.spent = ctypes.addressof(_lists), ctypes.addressof(_spent)
shape_table.room = MOST_SPECIALISED

_tables: dict[Recipe, int] = {}
recipes: dict[int, Recipe] = {}  # by the address of their Kernels


@staged
def table_for(recipe: Recipe) -> int:
    """The address of the recipe's Kernels. Nothing is compiled until a plan needs it."""
    with changing:
        if recipe not in _tables:
            b_is_special = recipe.b_packed or recipe.b_streamed
            transposable = recipe.epilogue.transposable and not b_is_special
            swapped = replace(recipe, a=recipe.b, b=recipe.a) if transposable else recipe
            tables = {each: _new_table(each) for each in {recipe, swapped}}
            addresses = {each: ctypes.addressof(table) for each, table in tables.items()}
            if transposable:
                tables[recipe].swapped = addresses[swapped]
                tables[swapped].swapped = addresses[recipe]
            recipes.update({address: each for each, address in addresses.items()})
            _tables.update(addresses)
        return _tables[recipe]


def _new_table(recipe: Recipe) -> Any:
    arithmetic, target, c = recipe.arithmetic, recipe.target, recipe.epilogue.c
    tile, total = main_tile(arithmetic, target), arithmetic.total
    plain = type(recipe.epilogue) is Epilogue
    heights = immortal(ctypes.c_int64 * (tile.vectors + 2))
    heights[1:] = [rows_that_fit(arithmetic, target, v + 1) for v in range(tile.vectors + 1)]
    if heights[-1] * (tile.vectors + 1) < tile.rows * tile.vectors:
        heights[-1] = tile.rows  # two tiles side by side, rather than one with too few chains
    b_in_place = recipe.b_streamed or arithmetic.reads_in_place(recipe.b)
    streamed = replace(recipe, arithmetics=(arithmetic.lanewise,), b_streamed=True)
    narrower = recipe.arithmetics[1:]
    speed = 2 * tile.lanes * arithmetic.steps // arithmetic.instructions  # most cores have two FMAs
    fields = {
        "parts": ctypes.addressof(immortal(ctypes.c_void_p * (max(Part) + 1))),
        "narrower": table_for(replace(recipe, arithmetics=narrower)) if narrower else None,
        "streamed": table_for(streamed) if plain and not (b_in_place or recipe.b_packed) else None,
        "shapes": ctypes.addressof(shape_table) if plain and not recipe.b_packed else None,
        "operand_bits": arithmetic.operand_bits if isinstance(arithmetic, Narrow) else 0,
        "product_bits": arithmetic.product_bits if isinstance(arithmetic, Narrow) else 0,
        "mr": tile.rows,
        "nr": tile.columns,
        "lanes": tile.lanes,
        "heights": ctypes.addressof(heights),
        "dot_rows": dot_rows(arithmetic.lanewise, target),
        "steps": arithmetic.steps,
        "log_speed": max(speed, 1).bit_length() - 1,
        "a_size": recipe.a.size,
        "b_size": recipe.b.size,
        "c_size": c.size,
        "item_size": arithmetic.item.size,
        "sum_size": total.size,
        "chain_size": arithmetic.chains * arithmetic.item.size,
        "l1": recipe.caches.l1,
        "l2": recipe.caches.l2,
        "l3": recipe.caches.l3,
        "a_in_place": arithmetic.reads_in_place(recipe.a),
        "b_in_place": b_in_place,
        "b_packed": recipe.b_packed,
        "sums_in_c": plain and total.holds_same_bits(c),
        "saturates": total == BOOLEAN,
        "mirrors": plain and recipe.a == recipe.b,
    }
    table = immortal(Kernels.layout)
    table.__init__(**fields)
    return table


@staged
def compile_parts(address: int, needs: int) -> None:
    """Make sure that a table has the parts whose bits are set in `needs`."""
    recipe, table = recipes[address], Kernels.layout.from_address(address)
    parts = (ctypes.c_void_p * (max(Part) + 1)).from_address(table.parts)
    with changing:
        for part in range(len(parts)):
            if (needs & ~table.ready) >> part & 1:
                generate, descriptors = recipe.generator(part)
                parts[part] = jit.load(recipe.target, generate, *descriptors)
                publish(table, "ready", table.ready | 1 << part)


@staged
def specialise(shape_address: int, slot: int) -> int:
    """Compile a Shape's own kernel, enter it in its slot and return its address."""
    entry = immortal(Specialised.layout)
    shape = entry.shape = type(entry.shape).from_address(shape_address)
    recipe = recipes[shape.table]
    operands = [
        stacks.Strided(
            element, *(getattr(shape, f"{name}_{axis}") for axis in ("row", "column", "next"))
        )
        for name, element in zip("abc", (recipe.a, recipe.b, recipe.epilogue.c), strict=True)
    ]
    with changing:
        dimensions = (shape.m, shape.n, shape.k)
        code = jit.load(
            recipe.target, stacks.stack_function, recipe.arithmetic.lanewise, *dimensions, *operands
        )
        entry.code, entry.next = code, _lists[slot]
        publish(_lists, slot, ctypes.addressof(entry))
        _spent[slot] = 0
        shape_table.room -= 1
    return code
