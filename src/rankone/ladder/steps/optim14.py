"""Packing B

B is packed too, once for each block of kc steps. The kernel now sees no leading dimension for A or
B: just two pointers, each advancing by four a step.

    packedB[4p + s] = B(p,j+s)

Packing costs O(mk) for A and O(kn) for B, against O(mnk) for the product. The packed B is filled
during the first row block and read by all of them, so its buffer must outlive the row blocks.

Expect little or no gain: B's four columns were contiguous already, and stayed in L1. The classic
ladder ends here, at the limit of two lanes, which is far below the peak of a wider core.
"""

from rankone.ladder import (
    Cursor,
    Int,
    Kernel,
    Matrix,
    Pointer,
    Variable,
    blocks,
    buffer,
    loop,
    minimum,
    multiply_add,
    routine,
    when,
)
from rankone.ladder.steps.optim12 import KC, MC
from rankone.ladder.steps.optim13 import pack_a

TILE = 4, 4


@routine
def kernel(k: Int, a: Pointer, b: Pointer, c: Matrix) -> None:
    sums = {(r, s): Variable(c.address(r, s).load(2)) for r in (0, 2) for s in range(4)}
    a_column, b_row = Cursor(a), Cursor(b)
    for _ in loop(k):
        a_p = {r: (a_column + r).load(2) for r in (0, 2)}
        b_p = [b_row[s].broadcast(2) for s in range(4)]
        for r in (0, 2):
            for s in range(4):
                sums[r, s].set(multiply_add(a_p[r], b_p[s], sums[r, s]))
        a_column.advance(4)
        b_row.advance(4)
    for r, s in sums:
        c.address(r, s).store(sums[r, s])


def pack_b(k: Int, b: Matrix, packed: Pointer, nr: int = 4) -> None:
    for p in loop(k):
        for s in range(nr):
            packed[nr * p + s] = b[p, s]


def with_packing(kernel: Kernel, mr: int, nr: int) -> Kernel:
    def multiply(m: Int, n: Int, k: Int, a: Matrix, b: Matrix, c: Matrix) -> None:
        with buffer(MC * KC) as packed_a, buffer(minimum(k, KC) * n) as packed_b:
            for p, depth in blocks(k, KC):
                for top, rows in blocks(m, MC - MC % mr):
                    for j in loop(0, n, nr):
                        b_panel = packed_b + j * depth
                        with when(top == 0):
                            pack_b(depth, b.at(p, j), b_panel, nr)
                        for i in loop(0, rows, mr):
                            a_panel = packed_a + i * depth
                            with when(j == 0):
                                pack_a(depth, a.at(top + i, p), a_panel, mr)
                            kernel(depth, a_panel, b_panel, c.at(top + i, j))

    return multiply


multiply = with_packing(kernel, 4, 4)
