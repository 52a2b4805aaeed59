"""A few rows against a large B, which is read once and never packed.

B goes by in slices of a few rows, each read from left to right. Between slices, the chains of a
run wait in L2.
"""

from collections.abc import Iterator

from rankone.codegen.values import Int, Value, ceil_div, maximum, minimum, round_up, select
from rankone.kernels.loops import five_loops
from rankone.kernels.micro.strips import Sweep
from rankone.kernels.numbers.arithmetic import RUN
from rankone.kernels.plan.path import Path
from rankone.kernels.plan.plan import Plan
from rankone.kernels.plan.sweeps import (
    configure_strips,
    is_aliased,
    is_compact_b,
    multiply_strips,
    slices_of,
)
from rankone.kernels.product import Product
from rankone.kernels.worker import Worker

# Rows read side by side. From memory, Zen 3's prefetcher loses more than 8; Zen 5's follows 64.
_SLICE, _WIDE_SLICE = 8, 64
_SHORT_ROW, _SHORT_SLICE = 2048, 32  # rows of under so many bytes share pages, and so streams


class Streamed(Path):
    name = "streamed"
    summary = "register tiles while B is read once, row by row"

    def conditions(self, product: Product, plan: Plan) -> Iterator[Value]:
        yield ~plan.packs_b & ~product.kernels.b_packed
        yield ~is_compact_b(product) & (product.n > 2 * product.kernels.nr)

    def configure(self, product: Product, plan: Plan) -> None:
        configure_strips(product, plan)

    def size_blocks(self, product: Product, plan: Plan) -> None:
        kernels, rows = product.kernels, round_up(plan.mc, plan.mr)
        column = plan.mc * kernels.chain_size
        blocks = ceil_div(plan.nb, maximum(plan.nr, kernels.l2 // 8 // column))
        plan.update(
            kc=RUN * kernels.steps, nc=round_up(ceil_div(plan.nb, blocks), plan.nr), band=rows
        )
        plan.carry = plan.reserve(True, plan.nc * column)
        plan.packed_a = plan.reserve(plan.packs_a, rows * RUN * kernels.a_item_size)

    def multiply(self, piece: Product, plan: Plan, worker: Worker) -> None:
        length, lead = _pace(piece)

        def by_slices(run: Sweep, i: Int, j: Int, rows: Int) -> None:
            for part, start in slices_of(run, length):
                part.update(resumes=start > 0, suspends=start + length < run.depth)
                part.carry, part.ahead.b = worker.memory + plan.carry, lead
                multiply_strips(piece, plan, part, rows)

        five_loops(piece, plan, worker, band=by_slices)


def _pace(piece: Product) -> tuple[Int, Int]:
    """The rows in a slice, and how many bytes ahead each is prefetched."""
    kernels, row, aliased = piece.kernels, abs(piece.b.row), is_aliased(piece.b)
    # Aliased rows evict each other from L1. A prefetch then pays only if B comes from memory, and
    # a slice should be no longer than it takes to repay moving the chains.
    from_memory = row * piece.k > kernels.l3 // 2
    short = aliased & (from_memory | (piece.m <= 2))
    wide = select(short, minimum(_SLICE + piece.m * 3 // 2, _SHORT_SLICE), _WIDE_SLICE)
    length = select(kernels.wide, wide, select(row < _SHORT_ROW, _SHORT_SLICE, _SLICE))
    tiles = select(aliased, select(from_memory, 2, 0), 1)
    return length, select(kernels.wide, tiles * kernels.nr * kernels.b_size, 0)
