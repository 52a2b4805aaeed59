"""Sums in registers

Four accumulators start at zero and live in registers. x[p] is loaded once and used four times.
The write is deferred: each output is added to memory once, after the loop.

    s_r = ∑_p A(i+r,p) x_p,    y_{i+r} ← y_{i+r} + s_r

The compiler could not do this for us. For all it knows y overlaps A or x, so every store had to
happen, and x[p] had to be read again after it.

Expect a modest gain. As written, a trip falls from 16 memory accesses to 5, but there are still
only four chains, and on large matrices the wait for A hides much of the saving.
"""

from rankone.ladder import Int, Matrix, Variable, loop, multiply_add, routine
from rankone.ladder.steps.optim3 import for_each_tile

TILE = 4, 1


@routine
def kernel(k: Int, a: Matrix, b: Matrix, c: Matrix) -> None:
    sums = [Variable(0.0) for _ in range(4)]
    for p in loop(k):
        x_p = b[p, 0]
        for r in range(4):
            sums[r].set(multiply_add(a[r, p], x_p, sums[r]))
    for r in range(4):
        c[r, 0] += sums[r]


multiply = for_each_tile(kernel, 4, 1)
