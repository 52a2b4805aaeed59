"""A thin product of booleans whose first few terms already make every element true."""

from collections.abc import Iterator

from rankone.codegen.control import leave, loop, repeat, subroutine, when
from rankone.codegen.structs import Flag
from rankone.codegen.values import Value, Variable, as_value
from rankone.kernels.plan.path import Path, bands
from rankone.kernels.plan.plan import Plan
from rankone.kernels.product import Product
from rankone.kernels.recipe import FINISH
from rankone.kernels.worker import Worker

_MOST_ELEMENTS, _MOST_STEPS = 256, 64  # past these, tiles find the same out sooner


class Certain(Path):
    name = "certain"
    summary = "the first few terms make every element true"
    lanewise = True

    def conditions(self, product: Product, plan: Plan) -> Iterator[Value]:
        yield product.kernels.saturates & (product.k > _MOST_STEPS)
        yield (product.m * product.n <= _MOST_ELEMENTS) & (product.axes == 0)
        yield _are_all_true_soon(product)

    def configure(self, product: Product, plan: Plan) -> None:
        product.update(k=_MOST_STEPS)
        plan.update(mr=1, nr=1, packs_a=False, packs_b=False, cycles=0)
        plan.needs = FINISH.bit(~plan.in_c)

    def multiply(self, piece: Product, plan: Plan, worker: Worker) -> None:
        for band in bands(piece, plan, worker):
            for i in loop(band.m):
                for j in loop(band.n):
                    band.c.element(i, j)[0] = 1


@subroutine
def _are_all_true_soon(product: Product) -> Flag:
    a, b = product.a.copy(), product.b.copy()
    for i in loop(product.m):
        for j in loop(product.n):
            p = Variable(0)
            with repeat(lambda: (a.element(i, p)[0] == 0) | (b.element(p, j)[0] == 0)):  # noqa: B023
                p.set(p + 1)
                with when(p == _MOST_STEPS):
                    leave(False)
    return as_value(True)
