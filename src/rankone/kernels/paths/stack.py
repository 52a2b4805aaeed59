"""Many tiny matrices, on a kernel compiled for their very shape and layout."""

from collections.abc import Iterator

from rankone.codegen.control import call_through
from rankone.codegen.values import Int, Value
from rankone.kernels.plan.path import Path
from rankone.kernels.plan.plan import Plan
from rankone.kernels.plan.shapes import has_own_kernel, is_tiny
from rankone.kernels.product import Product
from rankone.kernels.worker import Worker

_MEMBER_CYCLES, ROW_CYCLES = 40, 8  # what other paths spend on each, besides its arithmetic


class Stack(Path):
    name = "stack"
    summary = "a kernel compiled for this shape, down the stack"
    lanewise = True

    def conditions(self, product: Product, plan: Plan) -> Iterator[Value]:
        yield (product.axes > 0) & is_tiny(product, product.m)
        cost = plan.cycles + product.batch_size() * (_MEMBER_CYCLES + product.m * ROW_CYCLES)
        yield has_own_kernel(product, plan, product.m, product.last_axis, 0, cost)

    def configure(self, product: Product, plan: Plan) -> None:
        """The kernel applies the epilogue itself, so it needs no part and no buffer."""
        plan.update(mr=plan.shape.m, nr=product.n, packs_a=False, packs_b=False, in_c=True, needs=0)

    def run(self, whole: Product, i: Int, j: Int, count: Int, plan: Plan, worker: Worker) -> None:
        call_through(plan.own_kernel, count, whole.a.data, whole.b.data, whole.out)
        worker.spend(count * whole.m * whole.n * whole.k)
