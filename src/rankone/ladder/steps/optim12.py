"""Cache blocking

The tile is fast only while A is close by. So we take A a block at a time, mc = 256 rows by
kc = 128 steps, and finish with each block before moving on. Rung 11 is the inner kernel.

    C_I ← C_I + ∑_P A_{I,P} B_P

A block is 256 KiB, so it fits in most L2 caches, where it is reused for all n columns. The price is
that each tile of C is loaded and stored once for every kc steps.

Expect a gain on large matrices and none on those that were in cache already. When lda is a
multiple of a large power of two, a block's columns compete for the same cache sets, and it
doesn't stay in cache after all.
"""

from rankone.ladder import Int, Matrix, blocks
from rankone.ladder.steps.optim11 import multiply as inner_kernel

TILE = 4, 4
MC, KC = 256, 128


def multiply(m: Int, n: Int, k: Int, a: Matrix, b: Matrix, c: Matrix) -> None:
    for p, depth in blocks(k, KC):
        for i, rows in blocks(m, MC):
            inner_kernel(rows, n, depth, a.at(i, p), b.at(p, 0), c.at(i, 0))
