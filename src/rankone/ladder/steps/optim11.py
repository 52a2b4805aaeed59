"""Two-lane vectors

Each pair becomes one 128-bit register (SSE, or NEON on Arm). A trip makes two vector loads of A,
duplicates each value of B into both lanes, and updates eight accumulators.

    S_{r:r+1,s} ← S_{r:r+1,s} + a_{r:r+1} ⊙ (b_s, b_s),    r = 0, 2

Half as many instructions do the same work. And eight accumulators with six operands fit in 16
registers, so nothing spills.

Expect about twice the speed while A is in cache, and less beyond: all of A is still read again
for every four columns of C.
"""

from rankone.ladder import Cursor, Int, Matrix, Variable, loop, multiply_add, routine
from rankone.ladder.steps.optim3 import for_each_tile
from rankone.ladder.steps.optim9 import take

TILE = 4, 4


@routine
def kernel(k: Int, a: Matrix, b: Matrix, c: Matrix) -> None:
    sums = {(r, s): Variable(c.address(r, s).load(2)) for r in (0, 2) for s in range(4)}
    a_column = Cursor(a.address(0, 0))
    b_columns = [Cursor(b.address(0, s)) for s in range(4)]
    for _ in loop(k):
        a_p = {r: (a_column + r).load(2) for r in (0, 2)}
        b_p = [take(column).broadcast(2) for column in b_columns]
        for r in (0, 2):
            for s in range(4):
                sums[r, s].set(multiply_add(a_p[r], b_p[s], sums[r, s]))
        a_column.advance(a.ld)
    for r, s in sums:
        c.address(r, s).store(sums[r, s])


multiply = for_each_tile(kernel, 4, 4)
