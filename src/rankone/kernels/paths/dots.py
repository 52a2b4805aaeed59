"""Products in the second summation order, whose vectors run along k."""

from collections.abc import Iterator

from rankone.codegen.control import call_through, loop, otherwise, when
from rankone.codegen.values import Int, Value, maximum, minimum, round_up, select
from rankone.kernels.micro.dots import dots_function, dots_tile
from rankone.kernels.micro.packing import pack_function
from rankone.kernels.numbers.arithmetic import GROUP
from rankone.kernels.plan.path import Path, bands
from rankone.kernels.plan.plan import Plan, whole_lines
from rankone.kernels.product import Product
from rankone.kernels.recipe import Blueprint, Part, Recipe
from rankone.kernels.worker import COLUMNS_A_LOOK, Worker

_ROW_PANEL = 8  # items, which are converted at once
_BAND_BYTES = 8192  # of rows of A, which stay in L1 while B goes by


def _dots(recipe: Recipe, several: int) -> Blueprint:
    arithmetic = recipe.arithmetic.lanewise
    tile = dots_tile(arithmetic, recipe.target, several_rows=bool(several))
    return dots_function, arithmetic, recipe.dots_format, recipe.b, tile


DOTS = Part(_dots, 2)  # one row of A at a time, or several
# A row, packed as a matrix of one step, is its items side by side.
PACK_ROW = Part(lambda r, _: (pack_function, r.dots_format, r.a, _ROW_PANEL))


class Dots(Path):
    name = "dots"
    summary = "vectors along k"
    parts = (DOTS, PACK_ROW)
    lanewise = True

    def conditions(self, product: Product, plan: Plan) -> Iterator[Value]:
        yield plan.along_k

    def configure(self, product: Product, plan: Plan) -> None:
        kernels, m = product.kernels, product.m
        in_place = kernels.dots_in_place & (product.a.column == kernels.a_size)
        plan.update(mr=kernels.dot_rows, nr=kernels.dot_columns, packs_a=~in_place, packs_b=False)
        plan.needs |= (
            DOTS.bit() | DOTS.bit((m >= plan.mr) & (plan.mr > 1), 1) | PACK_ROW.bit(~in_place)
        )

    def size_blocks(self, product: Product, plan: Plan) -> None:
        kernels, depth = product.kernels, minimum(product.k, GROUP)
        plan.update(kc=GROUP, nc=minimum(plan.nb, COLUMNS_A_LOOK), band=1)
        with when(plan.mc > 1):  # the bands then share B, which should stay in L2
            fitting = round_up(1 + kernels.l2 // 2 // (depth * kernels.b_size), plan.nr)
            rows = round_up(1 + _BAND_BYTES // (depth * kernels.a_size), plan.mr)
            plan.update(nc=minimum(plan.nc, fitting), band=minimum(plan.mc, rows))
        plan.packed_a = plan.reserve(plan.packs_a, plan.band * _packed_row(product))

    def run(self, whole: Product, i: Int, j: Int, count: Int, plan: Plan, worker: Worker) -> None:
        """A stack of single rows that need no buffer goes to the kernel in one call."""
        unbuffered = plan.in_c & ~plan.packs_a & (whole.k <= GROUP)
        with when(unbuffered & (whole.m == 1) & (plan.nb <= plan.nc)):
            whole.crop(0, j, 1, plan.nb)
            axis = whole.last_axis
            call_through(DOTS.code(whole.kernels), whole.as_batch(count, axis.a, axis.b, axis.c))
            worker.spend(count * whole.n * whole.k)
        with otherwise():
            super().run(whole, i, j, count, plan, worker)

    def multiply(self, piece: Product, plan: Plan, worker: Worker) -> None:
        kernels = piece.kernels
        for band in bands(piece, plan, worker):
            with when(plan.packs_a):
                packed, row = worker.memory + plan.packed_a, _packed_row(piece)
                for i in loop(band.m):
                    arguments = band.a.corner(i, 0), 1, band.k, packed + i * row
                    call_through(PACK_ROW.code(kernels), *arguments)
                band.a.update(data=packed, row=row)
            together = select((band.m < plan.mr) | (plan.mr == 1), 0, band.m - band.m % plan.mr)
            with when(together > 0):
                call_through(DOTS.code(kernels, 1), band.block(0, 0, together, band.n).as_batch())
            call_through(DOTS.code(kernels), band.block(together, 0, band.m, band.n).as_batch())


def _packed_row(product: Product) -> Int:
    """The most bytes that a packed row of A takes."""
    item_size = maximum(product.kernels.a_item_size, product.kernels.sum_size)
    return whole_lines((minimum(product.k, GROUP) + _ROW_PANEL) * item_size)
