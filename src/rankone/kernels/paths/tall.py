"""Many short rows against a tiny B: a stack of one-row products that share it."""

from collections.abc import Iterator

from rankone.codegen.control import call_through, loop
from rankone.codegen.values import Int, Value
from rankone.kernels.paths.stack import ROW_CYCLES, Stack
from rankone.kernels.plan.plan import Plan
from rankone.kernels.plan.shapes import has_own_kernel, is_tiny
from rankone.kernels.product import Axis, Product
from rankone.kernels.worker import Worker

_FEWEST_ROWS, _MOST_AREA = 17, 64  # with a larger B, the general tile is as fast


class Tall(Stack):
    name = "tall"
    summary = "a kernel compiled for one row's shape, down the rows"

    def conditions(self, product: Product, plan: Plan) -> Iterator[Value]:
        m, out = product.m, product.out
        yield (m >= _FEWEST_ROWS) & (product.n * product.k <= _MOST_AREA)
        yield is_tiny(product, 1)
        step = Axis.local(a=product.a.row, b=0, c=out.c.row, rows=out.rows.row)
        cost = plan.cycles + product.batch_size() * m * ROW_CYCLES
        yield has_own_kernel(product, plan, 1, step, out.columns.row, cost)

    def run(self, whole: Product, i: Int, j: Int, count: Int, plan: Plan, worker: Worker) -> None:
        whole.crop(i, j, plan.mc, plan.nb)
        for _ in loop(count):
            call_through(plan.own_kernel, whole.m, whole.a.data, whole.b.data, whole.out)
            worker.spend(whole.m * whole.n * whole.k)
            whole.move(whole.last_axis, 1)
