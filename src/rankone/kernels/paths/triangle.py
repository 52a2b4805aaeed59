"""a @ a.T: only the blocks on and below the diagonal are summed, and then mirrored."""

from collections.abc import Iterator

from rankone.codegen.control import call_through, loop, repeat, when
from rankone.codegen.memory import NULL
from rankone.codegen.types import HUGE
from rankone.codegen.values import (
    Int,
    Value,
    Variable,
    as_value,
    ceil_div,
    minimum,
    round_up,
    select,
)
from rankone.kernels.epilogues.epilogue import Store
from rankone.kernels.loops import five_loops
from rankone.kernels.matrix import LARGEST_TRANSPOSE, Matrix
from rankone.kernels.micro.finish import finish_function
from rankone.kernels.micro.strips import Sweep
from rankone.kernels.numbers.arithmetic import GROUP
from rankone.kernels.paths.blocked import Blocked
from rankone.kernels.plan.grid import workspace_share
from rankone.kernels.plan.path import unfinished
from rankone.kernels.plan.plan import Plan
from rankone.kernels.plan.sweeps import multiply_runs
from rankone.kernels.product import Product
from rankone.kernels.recipe import Part
from rankone.kernels.worker import Worker

_SMALLEST = 32  # below this side, mirroring costs more than the half that it saves
_STEP = LARGEST_TRANSPOSE  # the diagonal is a staircase of squares, which are summed whole

COPY = Part(lambda r, _: (finish_function, Store(r.total), r.total) if r.a == r.b else None)


class Triangle(Blocked):
    name = "triangle"
    summary = "the lower triangle in cache blocks, then its mirror image"
    parts = (COPY,)

    def conditions(self, product: Product, plan: Plan) -> Iterator[Value]:
        a, b, n = product.a, product.b, product.n
        yield a.data == b.data
        yield (a.row == b.column) & (a.column == b.row) & (product.m == n)
        yield (n >= _SMALLEST) & (product.axes == 0) & product.kernels.mirrors

    def configure(self, product: Product, plan: Plan) -> None:
        super().configure(product, plan)
        plan.needs |= COPY.bit()

    def size_blocks(self, product: Product, plan: Plan) -> None:
        """The blocks must be square. Only half of them have work, so threads need twice as many."""
        kernels, n, blocks = product.kernels, product.n, Variable(plan.row_blocks)
        area = select(
            plan.in_c & (product.k <= GROUP), HUGE, workspace_share(plan) // 3 // kernels.sum_size
        )
        tasks = select(plan.threads > 1, 2 * plan.threads, 1)
        with when(n <= self.largest_block(product, plan)[0]):
            blocks.set(1)
        with repeat(
            lambda: (blocks * blocks * plan.k_blocks < tasks) | (n // blocks * (n // blocks) > area)
        ):
            blocks.set(blocks + 1)
        # Only the last block may end in a thinner strip, since `configure` asked for just that one.
        side = minimum(n, round_up(ceil_div(n, blocks), plan.mr))
        across = ceil_div(n, side)
        plan.update(mc=side, nb=side, row_blocks=across, column_blocks=across)
        plan.tasks = across * across * plan.k_blocks
        super().size_blocks(product, plan)

    def keeps_block(self, product: Product, plan: Plan) -> Value:
        return product.k > GROUP

    def keeps_totals(self, product: Product) -> Value:
        return as_value(True)

    def run(self, whole: Product, i: Int, j: Int, count: Int, plan: Plan, worker: Worker) -> None:
        with when(j <= i):
            piece = whole.block(i, j, plan.mc, plan.nb)
            totals = unfinished(piece, plan, worker.memory + plan.totals)
            self.add_groups(totals, plan, worker)
            worker.spend(0)
            piece.finish_from(totals.c)
            with when(j < i):
                _mirror(totals.c, whole.block(j, i, plan.nb, plan.mc))

    def multiply(self, piece: Product, plan: Plan, worker: Worker) -> None:
        bare, n = unfinished(piece, plan, worker.memory + plan.sums), piece.n
        # With broadcast rows other blocks can pass this test, and they are symmetric too.
        on_diagonal = (piece.a.data == piece.b.data) & (piece.m == n)

        def staircase(sweep: Sweep, i: Int, j: Int, rows: Int) -> None:
            for first in loop(0, rows, plan.mr):
                strip, height = sweep.copy(), minimum(plan.mr, rows - first)
                reach = ((i + first + height + _STEP - 1) & -_STEP) - j
                strip.columns = select(on_diagonal, minimum(sweep.columns, reach), sweep.columns)
                strip.update(
                    a=sweep.a + first // plan.mr * sweep.a_strip, c=sweep.c + first * sweep.c_row
                )
                with when(strip.columns > 0):
                    multiply_runs(piece, plan, strip, height)

        five_loops(bare, plan, worker, band=staircase)
        worker.spend(0)
        for i in loop(0, select(on_diagonal, n - _STEP, 0), _STEP):
            _mirror(bare.c.corner(i + _STEP, i), bare.block(i, i + _STEP, _STEP, n))
        piece.finish_from(bare.c)


def _mirror(sums: Matrix, image: Product) -> None:
    """Finish a block from the sums of the block that lies across the diagonal from it."""
    code = select(image.finish == NULL, COPY.code(image.kernels), image.finish)
    call_through(code, image.out.transposed(), sums, image.n, image.m)
