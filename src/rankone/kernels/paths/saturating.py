"""Booleans, whose sums stay true once they are: k goes by in growing stretches until all are."""

from collections.abc import Iterator

from rankone.codegen.control import leave, loop, repeat, subroutine, when
from rankone.codegen.structs import Flag
from rankone.codegen.values import (
    Int,
    Value,
    Variable,
    any_lane,
    as_value,
    maximum,
    minimum,
    select,
)
from rankone.kernels.loops import five_loops
from rankone.kernels.matrix import Matrix, vector_steps
from rankone.kernels.paths.blocked import Blocked
from rankone.kernels.plan.path import unfinished
from rankone.kernels.plan.plan import Plan
from rankone.kernels.product import Product
from rankone.kernels.worker import Worker

_FIRST_LOOK = 64  # steps of k; by then a product of coin flips is all true


class Saturating(Blocked):
    name = "saturating"
    summary = "register tiles within cache blocks, until a block is all true"

    def conditions(self, product: Product, plan: Plan) -> Iterator[Value]:
        yield product.kernels.saturates & (product.k > _FIRST_LOOK)

    def keeps_block(self, product: Product, plan: Plan) -> Value:
        return as_value(True)

    def multiply(self, piece: Product, plan: Plan, worker: Worker) -> None:
        bare, done = unfinished(piece, plan, worker.memory + plan.sums), Variable(0)
        # Each stretch is one more pass over C, so they grow faster for a thick one.
        growth = 1 + minimum(piece.m, piece.n) // 8
        with repeat(lambda: done < piece.k):
            stretch = bare.stretch(done, maximum(_FIRST_LOOK, done * growth))
            five_loops(stretch, plan, worker, adds=done > 0)
            done.set(done + stretch.k)
            with when(done < piece.k):
                done.set(select(_all_true(bare.c.copy(), piece.m, piece.n), piece.k, done))
        piece.finish_from(bare.c)


@subroutine
def _all_true(sums: Matrix, m: Int, n: Int) -> Flag:
    for i in loop(m):
        for j, count in vector_steps(n, 16):
            with when(any_lane((sums.element(i, 0) + j).load(count) == 0)):
                leave(False)
    return as_value(True)
