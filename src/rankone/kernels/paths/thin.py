"""A few rows against a B that is narrow, or contiguous along k, with too few chains for a tile.

Runs of k are independent, so several are summed at once and then added in order. Where k is too
short for that, several groups of columns are. Nothing is packed.
"""

from collections.abc import Iterator

from rankone.codegen.control import call_through, loop
from rankone.codegen.types import I64
from rankone.codegen.values import Int, Value, minimum, select
from rankone.kernels.matrix import LARGEST_TRANSPOSE
from rankone.kernels.micro.bundles import MOST_BUNDLE_ROWS, bundle_function
from rankone.kernels.micro.tile import ENOUGH_CHAINS, Tile
from rankone.kernels.numbers.arithmetic import GROUP, RUN
from rankone.kernels.numbers.elements import BOOLEAN
from rankone.kernels.plan.path import Path, bands
from rankone.kernels.plan.plan import Plan
from rankone.kernels.product import Product
from rankone.kernels.recipe import Blueprint, Part, Recipe
from rankone.kernels.worker import COLUMNS_A_LOOK, Worker

_NARROW = 4  # columns, which have kernels of their own with as few lanes
_MOST_TILES = 4  # at once; each takes two address registers
_MOST_STREAMS = 8  # columns read side by side from memory, unless one vector has more
# Kernels come in each height for four kinds of B: wide or narrow, by rows or crosswise. One more
# is for a single row against a crosswise B that is in cache, which can take twice the streams.
_CACHED_ROW = 4 * MOST_BUNDLE_ROWS


def _bundle(recipe: Recipe, variant: int) -> Blueprint | None:
    arithmetic, (kind, height) = recipe.arithmetic.lanewise, divmod(variant, MOST_BUNDLE_ROWS)
    narrow, crosswise = kind in (2, 3), kind not in (0, 2)
    takes_steps = recipe.arithmetic.b_format.steps > 1  # which is faster but for the narrowest B
    if recipe.b_packed or recipe.total == BOOLEAN or (takes_steps and not narrow):
        return None
    tile = Tile(height + 1, 1, _NARROW if narrow else arithmetic.lanes(recipe.target))
    most = max(1, _MOST_STREAMS // tile.lanes) if crosswise else _MOST_TILES
    together = min(-(-ENOUGH_CHAINS // (tile.rows * arithmetic.chains)), most)
    together = max(together, 2) if variant == _CACHED_ROW else together
    return bundle_function, arithmetic, recipe.a, recipe.b, tile, together, crosswise


BUNDLE = Part(_bundle, _CACHED_ROW + 1)


def _is_narrow(product: Product) -> Value:
    return (product.n <= _NARROW) & (product.kernels.lanes >= _NARROW)


def _variant(product: Product, plan: Plan) -> Int:
    narrow, crosswise = plan.nr == _NARROW, product.b.column != product.kernels.b_size
    cached = product.n * product.k * product.kernels.b_size <= product.kernels.l3 // 2
    variant = (2 * narrow.to(I64) + crosswise.to(I64)) * MOST_BUNDLE_ROWS + product.m - 1
    return select((variant == MOST_BUNDLE_ROWS) & cached, _CACHED_ROW, variant)


class Thin(Path):
    name = "thin"
    summary = "several tiles of one vector at once, on the operands as they lie"
    parts = (BUNDLE,)
    lanewise = True

    def conditions(self, product: Product, plan: Plan) -> Iterator[Value]:
        kernels, m, n, k, b = product.kernels, product.m, product.n, product.k, product.b
        yield (m <= MOST_BUNDLE_ROWS) & (k >= LARGEST_TRANSPOSE)
        yield ~kernels.b_packed & ~kernels.saturates & ((kernels.steps == 1) | _is_narrow(product))
        few_chains = m * kernels.whole_vectors(n) < ENOUGH_CHAINS * kernels.lanes
        deep = few_chains & (n <= 2 * kernels.lanes) & (k >= 2 * RUN)
        yield select(b.column == kernels.b_size, deep, b.row == kernels.b_size)

    def configure(self, product: Product, plan: Plan) -> None:
        nr = select(_is_narrow(product), _NARROW, product.kernels.lanes)
        plan.update(mr=product.m, nr=nr, packs_a=False, packs_b=False)
        plan.variant = _variant(product, plan)
        plan.needs |= BUNDLE.bit(True, plan.variant)

    def size_blocks(self, product: Product, plan: Plan) -> None:
        plan.update(kc=GROUP, nc=minimum(plan.nb, COLUMNS_A_LOOK), band=plan.mc)

    def multiply(self, piece: Product, plan: Plan, worker: Worker) -> None:
        k, lanes, a, b = piece.k, plan.nr, piece.a, piece.b
        code = BUNDLE.code(piece.kernels, plan.variant)
        together = select(k >= 2 * RUN, k // RUN, 0)
        for band in bands(piece, plan, worker):
            for j in loop(0, select(together > 0, band.n, 0), lanes):
                run = band.block(0, j, band.m, lanes).stretch(0, RUN)
                call_through(code, run.as_batch(together, RUN * a.column, RUN * b.row), 0)
            for p in loop(together * RUN, k, RUN):
                run, vectors = band.stretch(p, RUN), band.n // lanes
                whole, last = (run.block(0, j, run.m, lanes) for j in (0, vectors * lanes))
                steps = 0, lanes * b.column, lanes * piece.kernels.sum_size
                call_through(code, whole.as_batch(vectors, *steps), p)
                call_through(code, last.as_batch(minimum(last.n, 1)), p)
