"""Products in the second summation order, whose vectors run along k."""

from collections.abc import Iterator

from rankone.codegen.control import call_through, loop, otherwise, when
from rankone.codegen.memory import CACHE_LINE
from rankone.codegen.values import Int, Value, maximum, minimum, round_up, select
from rankone.kernels.matrix import Matrix
from rankone.kernels.micro.dots import DotBlock, dots_function, dots_tile
from rankone.kernels.micro.packing import pack_function
from rankone.kernels.numbers.arithmetic import GROUP
from rankone.kernels.plan.path import Path, band_of_sums
from rankone.kernels.plan.plan import Plan, whole_lines
from rankone.kernels.product import Product
from rankone.kernels.recipe import Blueprint, Part, Recipe
from rankone.kernels.worker import Worker

_MOST_COLUMNS = 1024  # between two looks for Ctrl-C
_BAND_BYTES = 8192  # of rows of A, which stay in L1 while B goes by


def _dots(recipe: Recipe, several: int) -> Blueprint:
    arithmetic = recipe.arithmetic.lanewise
    rows = dots_tile(arithmetic, recipe.target).rows if several else 1
    return dots_function, arithmetic, recipe.dots_format, recipe.b, rows


DOTS = Part(_dots, 2)  # one row of A at a time, or several
# A row, packed as a matrix of one step, is its items side by side.
PACK_ROW = Part(
    lambda r, _: (
        pack_function,
        r.dots_format,
        r.a,
        CACHE_LINE // min(CACHE_LINE, r.dots_format.item.size),
    )
)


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
        plan.needs |= DOTS.bit() | DOTS.bit(m >= plan.mr, 1) | PACK_ROW.bit(~in_place)

    def size_blocks(self, product: Product, plan: Plan) -> None:
        kernels, depth = product.kernels, minimum(product.k, GROUP)
        plan.update(kc=GROUP, nc=minimum(plan.nb, _MOST_COLUMNS), band=1)
        with when(plan.mc > 1):  # the bands then share B, which should stay in L2
            fitting = round_up(1 + kernels.l2 // 2 // (depth * kernels.b_size), plan.nr)
            rows = round_up(1 + _BAND_BYTES // (depth * kernels.a_size), plan.mr)
            plan.update(nc=minimum(plan.nc, fitting), band=minimum(plan.mc, rows))
        plan.packed_a = plan.reserve(plan.packs_a, plan.band * _packed_row(product))

    def run(self, whole: Product, i: Int, j: Int, count: Int, plan: Plan, worker: Worker) -> None:
        """A stack of single rows that need no buffer goes to the kernel in one call."""
        with when(
            plan.in_c & ~plan.packs_a & (whole.m == 1) & (whole.k <= GROUP) & (plan.nb <= plan.nc)
        ):
            whole.crop(0, j, 1, plan.nb)
            axis, n, k = whole.last_axis, whole.n, whole.k
            block = DotBlock.local(count=count, m=1, n=n, k=k, a=whole.a, b=whole.b, sums=whole.c)
            block.update(a_next=axis.a, b_next=axis.b, sums_next=axis.c)
            call_through(DOTS.code(whole.kernels), block)
            worker.spend(count * n * k)
        with otherwise():
            super().run(whole, i, j, count, plan, worker)

    def multiply(self, piece: Product, plan: Plan, worker: Worker) -> None:
        for j in loop(0, piece.n, plan.nc):
            for i in loop(0, piece.m, plan.band):
                rows, a = minimum(plan.band, piece.m - i), piece.a.corner(i, 0)
                with when(plan.packs_a):
                    packed = Matrix.local(
                        data=worker.memory + plan.packed_a, row=_packed_row(piece)
                    )
                    for r in loop(select((j == 0) | (piece.m > plan.band), rows, 0)):
                        call_through(
                            PACK_ROW.code(piece.kernels),
                            a.corner(r, 0),
                            1,
                            piece.k,
                            packed.data + r * packed.row,
                        )
                    a.update(data=packed.data, row=packed.row)
                with band_of_sums(piece, plan, worker, i, j) as sums:
                    together = select(rows < plan.mr, 0, rows - rows % plan.mr)
                    for variant, first, count in ((1, 0, together), (0, together, rows - together)):
                        with when(count > 0):
                            block = DotBlock.local(
                                count=1, m=count, n=minimum(plan.nc, piece.n - j), k=piece.k
                            )
                            block.update(
                                a=a.corner(first, 0),
                                b=piece.b.corner(0, j),
                                sums=sums.corner(first, 0),
                            )
                            call_through(DOTS.code(piece.kernels, variant), block)


def _packed_row(product: Product) -> Int:
    """The most bytes that one takes, in whole lines."""
    item_size = maximum(product.kernels.a_item_size, product.kernels.sum_size)
    return whole_lines(minimum(product.k, GROUP) * item_size)
