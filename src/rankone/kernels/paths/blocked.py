"""The five loops as they stand, for any product that no other path takes."""

from collections.abc import Iterator

from rankone.codegen.values import Int, Value, ceil_div, maximum, minimum, round_up, select
from rankone.kernels.loops import five_loops
from rankone.kernels.numbers.arithmetic import GROUP, RUN
from rankone.kernels.plan.grid import MIB, STRIPS_A_BAND, workspace_share
from rankone.kernels.plan.path import Path
from rankone.kernels.plan.plan import Plan
from rankone.kernels.plan.sweeps import configure_strips
from rankone.kernels.product import Product
from rankone.kernels.worker import Worker

_MOST_PACKED_A = 4 * MIB  # some 2,000 rows, by when packing B for them takes under 1% of the time
_MOST_AREA = 1 << 23  # elements of a shallow C under one block of B, so that Ctrl-C is seen soon
_MOST_STRIPS = 64  # in any band, for Ctrl-C again: each row of a new C may fault in a huge page


def room_for_b(product: Product) -> Int:
    """Half of L2 holds B. A, C and prefetches need the rest."""
    return minimum(product.kernels.l2 // 2, MIB)


def run_bytes(product: Product) -> Int:
    """Of one row of A or column of B, packed for one run."""
    kernels = product.kernels
    item_size = maximum(kernels.a_item_size, kernels.item_size)
    return maximum(1, minimum(kernels.items(product.k), RUN)) * item_size


class Blocked(Path):
    name = "blocked"
    summary = "register tiles within cache blocks"

    def conditions(self, product: Product, plan: Plan) -> Iterator[Value]:
        yield from ()

    def configure(self, product: Product, plan: Plan) -> None:
        configure_strips(product, plan)

    def largest_block(self, product: Product, plan: Plan) -> tuple[Int, Int]:
        room_for_a = minimum(product.kernels.l3 // 4, workspace_share(plan) // 4, _MOST_PACKED_A)
        widest = maximum(1, minimum(product.n, room_for_b(product) // run_bytes(product)))
        return minimum(room_for_a // run_bytes(product), _MOST_AREA // widest), product.n

    def size_blocks(self, product: Product, plan: Plan) -> None:
        kernels, column = product.kernels, run_bytes(product)
        self.fit_columns(product, plan, column)
        # A narrow B leaves room for several runs, and then each strip reads A in longer stretches.
        # Those pass through L2 as well, so B takes only half of its room.
        runs = minimum(room_for_b(product) // 2 // (plan.nc * column), ceil_div(product.k, RUN))
        long_rows = ~plan.packs_a & (product.a.column == kernels.a_size) & (runs > 1)
        runs = select(long_rows, minimum(runs, GROUP // RUN), 1)
        strips = select(plan.packs_a | ~plan.in_c, STRIPS_A_BAND, _MOST_STRIPS)
        rows = round_up(plan.mc, plan.mr)
        plan.kc = runs * RUN * kernels.steps
        plan.band = minimum(rows, select(long_rows, 1, strips) * plan.mr)
        plan.packed_b = plan.reserve(plan.packs_b, runs * plan.nc * column)
        plan.packed_a = plan.reserve(
            plan.packs_a, select(plan.nb > plan.nc, rows, plan.band) * column
        )

    def fit_columns(self, product: Product, plan: Plan, column_bytes: Int) -> None:
        """Cut a task's columns into equal blocks that fit in B's share of L2."""
        blocks = ceil_div(plan.nb, maximum(plan.nr, room_for_b(product) // column_bytes))
        plan.nc = round_up(ceil_div(plan.nb, blocks), plan.nr)

    def multiply(self, piece: Product, plan: Plan, worker: Worker) -> None:
        five_loops(piece, plan, worker)
