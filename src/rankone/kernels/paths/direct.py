"""Products of one run whose B fits in cache: there are no blocks, and A is read where it lies."""

from collections.abc import Iterator

from rankone.codegen.control import loop
from rankone.codegen.values import Value, minimum, select
from rankone.kernels.numbers.arithmetic import RUN
from rankone.kernels.plan.grid import STRIPS_A_BAND
from rankone.kernels.plan.path import Path, band_of_sums
from rankone.kernels.plan.plan import Plan
from rankone.kernels.plan.sweeps import (
    configure_strips,
    is_compact_b,
    multiply_strips,
    read_a_in_place,
    sweep_over_b,
)
from rankone.kernels.product import Product
from rankone.kernels.worker import Worker


class Direct(Path):
    name = "direct"
    summary = "register tiles on the operands as they lie"

    def conditions(self, product: Product, plan: Plan) -> Iterator[Value]:
        kernels, k = product.kernels, product.k
        yield (k <= RUN) & ~plan.packs_a & ~kernels.b_packed
        packed_size = k * (product.n + kernels.nr) * kernels.item_size
        yield select(plan.packs_b, packed_size <= kernels.l2 // 2, is_compact_b(product))

    def configure(self, product: Product, plan: Plan) -> None:
        configure_strips(product, plan)

    def size_blocks(self, product: Product, plan: Plan) -> None:
        band = select(plan.in_c, plan.mc, minimum(plan.mc, STRIPS_A_BAND * plan.mr))
        plan.update(kc=RUN, nc=plan.nb, band=band)
        columns = plan.nb + plan.nr - 1  # at most, with the padding
        plan.packed_b = plan.reserve(plan.packs_b, product.k * columns * product.kernels.item_size)

    def add_groups(self, piece: Product, plan: Plan, worker: Worker) -> None:
        sweep = sweep_over_b(piece, plan, worker, 0, 0, piece.k, piece.n)
        read_a_in_place(sweep, piece.a, plan.mr)
        for i in loop(0, piece.m, plan.band):
            with band_of_sums(piece, plan, worker, i, 0) as sums:
                sweep.update(c=sums.data, c_row=sums.row, adds=False)
                multiply_strips(piece, plan, sweep, minimum(plan.band, piece.m - i))
