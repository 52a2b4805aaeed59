"""The rank-1 update

The sixteen loops are fused into one. A trip fetches a column a = A(i:i+3, p), which is contiguous,
and a row bᵀ = B(p, j:j+3), which has stride ldb, and adds their outer product to the tile.

    C ← C + a b^T

Sixteen multiply-adds for eight loads is two for each loaded value, or four operations. Fast matrix
products are built on this step, and the library is named for it.

Expect a gain from the sixteen independent sums, held back by traffic to C on every trip. C is named
in memory, and the compiler can't keep it in registers: with ldc unknown, its columns might overlap.
"""

from rankone.ladder import Int, Matrix, loop, multiply_add, routine
from rankone.ladder.steps.optim3 import for_each_tile

TILE = 4, 4


@routine
def kernel(k: Int, a: Matrix, b: Matrix, c: Matrix) -> None:
    for p in loop(k):
        a_p = [a[r, p] for r in range(4)]
        b_p = [b[p, s] for s in range(4)]
        for r in range(4):
            for s in range(4):
                c[r, s] = multiply_add(a_p[r], b_p[s], c[r, s])


multiply = for_each_tile(kernel, 4, 4)
