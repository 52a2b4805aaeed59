"""Pointers for A and B

No index arithmetic is left in the loop. One pointer hops from column to column of A, and four walk
down the columns of B. A multiplication becomes a running sum:

    (p+1) · lda = p · lda + lda

Expect no gain. This is strength reduction, and an optimising compiler has already done it: compare
the assembly with that of rung 8.
"""

from rankone.ladder import Cursor, Int, Matrix, Value, Variable, loop, multiply_add, routine
from rankone.ladder.steps.optim3 import for_each_tile

TILE = 4, 4


def take(cursor: Cursor) -> Value:
    """C's *cursor++."""
    value = cursor.load()
    cursor.advance(1)
    return value


@routine
def kernel(k: Int, a: Matrix, b: Matrix, c: Matrix) -> None:
    sums = {(r, s): Variable(c[r, s]) for r in range(4) for s in range(4)}
    a_column = Cursor(a.address(0, 0))
    b_columns = [Cursor(b.address(0, s)) for s in range(4)]
    for _ in loop(k):
        a_p = [a_column[r] for r in range(4)]
        b_p = [take(column) for column in b_columns]
        for r in range(4):
            for s in range(4):
                sums[r, s].set(multiply_add(a_p[r], b_p[s], sums[r, s]))
        a_column.advance(a.ld)
    for r, s in sums:
        c[r, s] = sums[r, s]


multiply = for_each_tile(kernel, 4, 4)
