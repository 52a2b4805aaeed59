"""Packing A

Successive steps of p are lda apart in A: a new cache line each trip, and often a new page. So each
panel of four rows is copied into the order in which the kernel reads it.

    packedA[4p + r] = A(i+r,p)

A block's panels are packed while the first column panel of C is computed, and the other column
panels reuse them. The kernel is that of rung 11, handed a matrix whose leading dimension is 4.

Expect a gain on large matrices, and an end to the dips at powers of two. Small ones gain nothing:
they pay for the copy, and were in cache without it.
"""

from rankone.ladder import Int, Matrix, Pointer, blocks, buffer, loop, when
from rankone.ladder.steps.optim11 import kernel
from rankone.ladder.steps.optim12 import KC, MC

TILE = 4, 4


def pack_a(k: Int, a: Matrix, packed: Pointer, mr: int = 4) -> None:
    for p in loop(k):
        for r in range(mr):
            packed[mr * p + r] = a[r, p]


def multiply(m: Int, n: Int, k: Int, a: Matrix, b: Matrix, c: Matrix) -> None:
    with buffer(MC * KC) as packed_a:
        for p, depth in blocks(k, KC):
            for top, rows in blocks(m, MC):
                for j in loop(0, n, 4):
                    for i in loop(0, rows, 4):
                        a_panel = packed_a + i * depth
                        with when(j == 0):
                            pack_a(depth, a.at(top + i, p), a_panel)
                        kernel(depth, Matrix(a_panel, 4), b.at(p, j), c.at(top + i, j))
