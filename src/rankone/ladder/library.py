"""The library's main float64 tile, seen as the ladder sees a rung.

The library's C is row-major, so it multiplies our transposes: its A is our B, and its rows are our
columns.
"""

from rankone.codegen import jit
from rankone.codegen.control import loop
from rankone.codegen.module import current_target
from rankone.codegen.targets import Target
from rankone.codegen.values import Int
from rankone.kernels.micro.strips import strips_function
from rankone.kernels.micro.tile import Panel, Sums, main_tile, multiply_run
from rankone.kernels.numbers.arithmetic import Arithmetic
from rankone.kernels.numbers.elements import FLOAT64
from rankone.ladder.edges import Tile
from rankone.ladder.vocabulary import Matrix

_ARITHMETIC = Arithmetic(FLOAT64)


def tile(target: Target) -> Tile:
    main = main_tile(_ARITHMETIC, target)
    return Tile(main.columns, main.rows)


def assembly(target: Target) -> str:
    return jit.assembly(
        strips_function(_ARITHMETIC, _ARITHMETIC.b_format, tile(target).columns), target
    )


def multiply_one_tile(m: Int, n: Int, k: Int, a: Matrix, b: Matrix, c: Matrix) -> None:
    """The library's hot loop on operands read in place, so that it can be counted."""
    main = main_tile(_ARITHMETIC, current_target())
    sums, w = Sums(_ARITHMETIC, main), main.lanes
    multiply_run(
        sums,
        Panel(b.start, 1, lambda here, s: _ARITHMETIC.broadcast(here + s * b.ld, w)),
        Panel(a.start, a.ld, lambda here, v: (here + v * w).load(w)),
        loop(k),
    )
    for s, v in sums.places:
        place = c.address(v * w, s)
        place.store(place.load(w) + _ARITHMETIC.settle(sums[s, v]))
