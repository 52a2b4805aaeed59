"""Unrolling p by four

x is read through a pointer, and a trip takes four steps of p: sixteen multiply-adds for one pointer
bump and one branch. A is still indexed with its stride.

    s_r ← s_r + A(i+r,p+q) x_{p+q},    q = 0, …, 3

The sixteen are not independent. They form the same four chains as in rung 4, in the same order.
Floating-point addition is not associative, so nothing may be regrouped.

Expect little or no gain: the four chains and the wait for A set the pace. An out-of-order core was
already doing the loop's bookkeeping in their shadow.
"""

from rankone.ladder import Cursor, Int, Matrix, Variable, loop, multiply_add, routine
from rankone.ladder.steps.optim3 import for_each_tile

TILE = 4, 1, 4  # k comes in fours too


@routine
def kernel(k: Int, a: Matrix, b: Matrix, c: Matrix) -> None:
    sums = [Variable(0.0) for _ in range(4)]
    x = Cursor(b.address(0, 0))
    for p in loop(0, k, 4):
        for step in range(4):
            x_p = x[step]
            for r in range(4):
                sums[r].set(multiply_add(a[r, p + step], x_p, sums[r]))
        x.advance(4)
    for r in range(4):
        c[r, 0] += sums[r]


multiply = for_each_tile(kernel, 4, 1)
