"""The table of kernels that is made from each recipe, and the compiling of its parts."""

import ctypes
import math
from dataclasses import replace
from typing import Any

from rankone.codegen import jit
from rankone.codegen.lifetime import immortal
from rankone.codegen.memory import CACHE_LINE
from rankone.codegen.sharing import publish
from rankone.codegen.stage import staged
from rankone.codegen.targets import Target
from rankone.kernels.epilogues.epilogue import Store
from rankone.kernels.micro.cells import Geometry, Strides
from rankone.kernels.micro.dots import dots_tile
from rankone.kernels.micro.stacks import stack_function
from rankone.kernels.micro.tile import rows_that_fit
from rankone.kernels.numbers.arithmetic import Arithmetic, Complex
from rankone.kernels.numbers.elements import BOOLEAN, FLOAT32, HALVES, Element
from rankone.kernels.numbers.formats import Format
from rankone.kernels.numbers.integers import Narrow, integer_arithmetics
from rankone.kernels.paths import PATHS
from rankone.kernels.plan import shapes
from rankone.kernels.plan.plan import Shape
from rankone.kernels.plan.shapes import OwnKernel
from rankone.kernels.recipe import SHARED_PARTS, Blueprint, Kernels, Recipe

_PARTS = [
    (part, variant)
    for part in dict.fromkeys([*SHARED_PARTS, *(part for path in PATHS for part in path.parts)])
    for variant in range(part.variants)
]
assert len(_PARTS) < 64, "a plan's needs are the bits of one word"
for _place, (_part, _variant) in enumerate(_PARTS):
    _part.first = _place - _variant

_tables: dict[Recipe, int] = {}
recipes: dict[int, Recipe] = {}  # by the address of their Kernels


def arithmetics_for(
    a: Element, b: Element, result: Element, target: Target
) -> tuple[Arithmetic, ...]:
    """How a @ b is summed when its dtype is `result`."""
    if result.kind == "complex":
        return (Complex(result),)
    if result.kind == "real":
        return (Arithmetic(FLOAT32 if result in HALVES else result),)
    return tuple(integer_arithmetics(a, b, result, target))


def table_for(recipe: Recipe) -> int:
    """The address of the recipe's Kernels. Nothing is compiled until a plan needs it."""
    return _tables.get(recipe) or _add_tables(recipe)


@staged
def _add_tables(recipe: Recipe) -> int:
    if recipe not in _tables:
        transposable = not (recipe.b_packed or recipe.b_stored)
        swapped = replace(recipe, a=recipe.b, b=recipe.a) if transposable else recipe
        tables = {each: _new_table(each) for each in {recipe, swapped}}
        addresses = {each: ctypes.addressof(table) for each, table in tables.items()}
        if transposable:
            tables[recipe].swapped, tables[swapped].swapped = addresses[swapped], addresses[recipe]
        recipes.update({address: each for each, address in addresses.items()})
        _tables.update(addresses)
    return _tables[recipe]


def _new_table(recipe: Recipe) -> Any:
    arithmetic, target, tile, total = recipe.arithmetic, recipe.target, recipe.tile, recipe.total
    heights = immortal(ctypes.c_int64 * (tile.vectors + 2))
    heights[1:] = [rows_that_fit(arithmetic, target, v + 1) for v in range(tile.vectors + 1)]
    if heights[-1] * (tile.vectors + 1) < tile.rows * tile.vectors:
        heights[-1] = tile.rows  # two tiles side by side, rather than one with too few chains
    b_in_place, steps = recipe.b_format.holds(recipe.b), arithmetic.b_format.steps
    if steps > 1 and not arithmetic.ignores_zeros:
        raise TypeError(f"{arithmetic} doesn't ignore zeros, with which a last item is padded")
    converting = replace(recipe, arithmetics=(arithmetic.lanewise,), b_stored=Format(recipe.b))
    narrower, dots = recipe.arithmetics[1:], dots_tile(arithmetic.lanewise, target, True)
    speed = 2 * tile.lanes * steps // arithmetic.instructions  # most cores have two FMA units
    table = immortal(Kernels.layout)
    table.__init__(
        parts=ctypes.addressof(immortal(ctypes.c_void_p * len(_PARTS))),
        narrower=table_for(replace(recipe, arithmetics=narrower)) if narrower else None,
        converting=None if b_in_place or recipe.b_packed else table_for(converting),
        operand_bits=arithmetic.operand_bits if isinstance(arithmetic, Narrow) else 0,
        product_bits=arithmetic.product_bits if isinstance(arithmetic, Narrow) else 0,
        mr=tile.rows,
        nr=tile.columns,
        lanes=tile.lanes,
        heights=ctypes.addressof(heights),
        dot_rows=dots.rows,
        dot_columns=math.lcm(dots.vectors, dots_tile(arithmetic.lanewise, target, False).vectors),
        steps=steps,
        log_speed=max(speed, 1).bit_length() - 1,
        a_size=recipe.a.size,
        b_size=recipe.b.size,
        c_size=recipe.epilogue.c.size,
        a_item_size=arithmetic.a_format.item.size,
        item_size=arithmetic.item.size,
        chain_size=sum(chain.type.size for chain in arithmetic.start(tile.lanes)) // tile.lanes,
        sum_size=total.size,
        **vars(recipe.caches),
        a_in_place=arithmetic.a_format.holds(recipe.a),
        b_in_place=b_in_place,
        dots_in_place=recipe.dots_format.holds(recipe.a),
        b_packed=recipe.b_packed,
        invariant=recipe.invariant,
        located=recipe.epilogue.located,
        sums_in_c=isinstance(recipe.epilogue, Store) and total.holds_same_bits(recipe.epilogue.c),
        saturates=total == BOOLEAN,
        wide=target.vector_bytes == CACHE_LINE,
        mirrors=recipe.a == recipe.b,
    )
    return table


def blueprints(recipe: Recipe, needs: int = -1) -> dict[int, Blueprint]:
    """Those of the parts whose bits are set, by their places."""
    wanted = (place for place in range(len(_PARTS)) if needs >> place & 1)
    found = {place: _PARTS[place][0].blueprint(recipe, _PARTS[place][1]) for place in wanted}
    return {place: blueprint for place, blueprint in found.items() if blueprint}


@staged
def compile_parts(address: int, needs: int) -> None:
    """Make sure that a table has the parts whose bits are set in `needs`."""
    recipe, table = recipes[address], Kernels.layout.from_address(address)
    parts = (ctypes.c_void_p * len(_PARTS)).from_address(table.parts)
    for place, blueprint in blueprints(recipe, needs & ~table.ready).items():
        parts[place] = jit.load(recipe.target, *blueprint)
        publish(table, "ready", table.ready | 1 << place)


@staged
def load_stored_parts(address: int, needs: int) -> None:
    """As `compile_parts` if that would compile nothing. If it would, note what is absent."""
    recipe, table = recipes[address], Kernels.layout.from_address(address)
    for place, blueprint in blueprints(recipe, needs & ~table.ready).items():
        table.absent |= (not jit.is_stored(recipe.target, *blueprint)) << place
    if not needs & table.absent & ~table.ready:
        compile_parts(address, needs)


@staged
def compile_own_kernel(shape_address: int, slot: int) -> int:
    """Compile a Shape's own kernel, enter it in its slot and return its address."""
    entry = immortal(OwnKernel.layout)
    shape = entry.shape = Shape.layout.from_address(shape_address)
    recipe, matrices = recipes[shape.table], (shape.a, shape.b, shape.c, shape.rows, shape.columns)
    geometry = Geometry(
        shape.m, shape.n, shape.k, *(Strides(x.next, x.row, x.column) for x in matrices)
    )
    sources = recipe.arithmetic.lanewise, recipe.a, recipe.b, recipe.epilogue
    entry.code = code = jit.load(recipe.target, stack_function, *sources, geometry)
    entry.next, shapes.spent[slot] = shapes.lists[slot], 0
    publish(shapes.lists, slot, ctypes.addressof(entry))
    shapes.shape_table.python.room -= 1
    return code
