"""One tiny product that comes again and again, on a kernel compiled for its very shape and layout.

The driver asks this path before it arranges a product, which would take longer than the kernel.
"""

from collections.abc import Iterator

from rankone.codegen.values import Value
from rankone.kernels.paths.stack import Stack
from rankone.kernels.plan.plan import Plan
from rankone.kernels.plan.shapes import MOST_OWN_KERNELS, has_own_kernel, is_tiny
from rankone.kernels.product import Axis, Product

# Cycles that the kernel saves a call, besides its arithmetic. Few calls are worth a compile.
_PLANNING = 100
_KEPT_FOR_STACKS = MOST_OWN_KERNELS // 2  # they gain far more from one


class Tiny(Stack):
    name = "tiny"
    summary = "a kernel compiled for this shape"

    def conditions(self, product: Product, plan: Plan) -> Iterator[Value]:
        yield (product.axes == 0) & is_tiny(product, product.m)
        alone = Axis.local(a=0, b=0, c=0, rows=0)
        cost = _PLANNING + product.m * product.k
        yield has_own_kernel(product, plan, product.m, alone, 0, cost, _KEPT_FOR_STACKS)
