"""Rows in pairs

The sixteen updates are reordered so that rows 0 and 1 go together, and then rows 2 and 3.

    (S_{r,s}, S_{r+1,s}) ← (S_{r,s}, S_{r+1,s}) + (a_r, a_{r+1}) b_s,    r = 0, 2

The two halves of a pair do the same thing to neighbours in memory, with the same value of B. That
is just what one vector instruction does.

Expect no real gain: these are the same sixteen scalar operations, and the CPU picks its own order
anyway. Any difference comes from which values the compiler chooses to spill.
"""

from rankone.ladder import Cursor, Int, Matrix, Variable, loop, multiply_add, routine
from rankone.ladder.steps.optim3 import for_each_tile
from rankone.ladder.steps.optim9 import take

TILE = 4, 4


@routine
def kernel(k: Int, a: Matrix, b: Matrix, c: Matrix) -> None:
    sums = {(r, s): Variable(c[r, s]) for r in range(4) for s in range(4)}
    a_column = Cursor(a.address(0, 0))
    b_columns = [Cursor(b.address(0, s)) for s in range(4)]
    for _ in loop(k):
        a_p = [a_column[r] for r in range(4)]
        b_p = [take(column) for column in b_columns]
        for r in (0, 2):
            for s in range(4):
                sums[r, s].set(multiply_add(a_p[r], b_p[s], sums[r, s]))
                sums[r + 1, s].set(multiply_add(a_p[r + 1], b_p[s], sums[r + 1, s]))
        a_column.advance(a.ld)
    for r, s in sums:
        c[r, s] = sums[r, s]


multiply = for_each_tile(kernel, 4, 4)
