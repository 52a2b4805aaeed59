"""A few rows against a B that is narrow, or contiguous along k, with too few chains for a tile.

Runs of k are independent, so several are summed at once and then added in order. Where k is too
short for that, several groups of columns are. Nothing is packed.
"""

from collections.abc import Iterator

from rankone.codegen.control import call_through, loop
from rankone.codegen.types import I64
from rankone.codegen.values import Int, Operand, Value, as_value, minimum, select
from rankone.kernels.matrix import LARGEST_TRANSPOSE, Matrix
from rankone.kernels.micro.bundles import MOST_BUNDLE_ROWS, Bundle, bundle_function
from rankone.kernels.numbers.arithmetic import GROUP, RUN
from rankone.kernels.numbers.elements import BOOLEAN
from rankone.kernels.plan.path import Path, band_of_sums
from rankone.kernels.plan.plan import Plan
from rankone.kernels.product import Product
from rankone.kernels.recipe import Blueprint, Part, Recipe
from rankone.kernels.worker import Worker

_CHAINS = 8  # with as many, the usual tile hides the latency of a multiply-add
_NARROW = 4  # columns, which have kernels of their own with as few lanes
_SHALLOWEST = LARGEST_TRANSPOSE
_MOST_COLUMNS = 1024  # between two looks for Ctrl-C


def _bundle(recipe: Recipe, variant: int) -> Blueprint | None:
    arithmetic, (kind, height) = recipe.arithmetic.lanewise, divmod(variant, MOST_BUNDLE_ROWS)
    lanes, narrow, crosswise = arithmetic.lanes(recipe.target), *divmod(kind, 2)
    if (
        recipe.b_packed
        or recipe.total == BOOLEAN
        or (arithmetic != recipe.arithmetic and not narrow)
    ):
        return None
    return (
        bundle_function,
        arithmetic,
        recipe.a,
        recipe.b,
        height + 1,
        _NARROW if narrow else lanes,
        bool(crosswise),
    )


BUNDLE = Part(_bundle, 4 * MOST_BUNDLE_ROWS)


def _is_narrow(product: Product) -> Value:
    return (product.n <= _NARROW) & (product.kernels.lanes >= _NARROW)


def _variant(product: Product, plan: Plan) -> Int:
    narrow, crosswise = plan.nr == _NARROW, product.b.column != product.kernels.b_size
    return (2 * narrow.to(I64) + crosswise.to(I64)) * MOST_BUNDLE_ROWS + product.m - 1


class Thin(Path):
    name = "thin"
    summary = "several tiles of one vector at once, on the operands as they lie"
    parts = (BUNDLE,)
    lanewise = True

    def conditions(self, product: Product, plan: Plan) -> Iterator[Value]:
        kernels, m, n, k, b = product.kernels, product.m, product.n, product.k, product.b
        yield (m <= MOST_BUNDLE_ROWS) & (k >= _SHALLOWEST)
        yield ~kernels.b_packed & ~kernels.saturates & ((kernels.steps == 1) | _is_narrow(product))
        few_chains = m * kernels.whole_vectors(n) < _CHAINS * kernels.lanes
        deep = few_chains & (n <= 2 * kernels.lanes) & (k >= 2 * RUN)
        yield select(b.column == kernels.b_size, deep, b.row == kernels.b_size)

    def configure(self, product: Product, plan: Plan) -> None:
        nr = select(_is_narrow(product), _NARROW, product.kernels.lanes)
        plan.update(mr=product.m, nr=nr, packs_a=False, packs_b=False)
        plan.needs |= BUNDLE.bit(True, _variant(product, plan))

    def size_blocks(self, product: Product, plan: Plan) -> None:
        plan.update(kc=GROUP, nc=minimum(plan.nb, _MOST_COLUMNS), band=plan.mc)

    def multiply(self, piece: Product, plan: Plan, worker: Worker) -> None:
        kernels, k, lanes, a, b = piece.kernels, piece.k, plan.nr, piece.a, piece.b
        code, runs = BUNDLE.code(kernels, _variant(piece, plan)), k // RUN

        def bundle(
            count: Operand,
            p: Operand,
            depth: Operand,
            j: Int,
            columns: Int,
            sums: Matrix,
            *steps: Operand,
        ) -> None:
            job = Bundle.local(
                count=count, depth=depth, columns=columns, c=sums, adds=as_value(p) > 0
            )
            job.update(
                a=a.corner(0, p),
                b=b.corner(p, j),
                a_next=steps[0],
                b_next=steps[1],
                c_next=steps[2],
            )
            call_through(code, job)

        for first in loop(0, piece.n, plan.nc):
            width = minimum(plan.nc, piece.n - first)
            with band_of_sums(piece, plan, worker, 0, first) as sums:
                # Whole runs go together if there are several, for each group of columns.
                done = select(runs > 1, runs * RUN, 0)
                for j in loop(0, select(runs > 1, width, 0), lanes):
                    columns = minimum(lanes, width - j)
                    bundle(
                        runs,
                        0,
                        RUN,
                        first + j,
                        columns,
                        sums.corner(0, j),
                        RUN * a.column,
                        RUN * b.row,
                        0,
                    )
                for p in loop(done, k, RUN):
                    groups, depth = width // lanes, minimum(RUN, k - p)
                    bundle(
                        groups,
                        p,
                        depth,
                        first,
                        lanes,
                        sums,
                        0,
                        lanes * b.column,
                        lanes * kernels.sum_size,
                    )
                    j = groups * lanes
                    bundle(
                        (j < width).to(I64),
                        p,
                        depth,
                        first + j,
                        width - j,
                        sums.corner(0, j),
                        0,
                        0,
                        0,
                    )
