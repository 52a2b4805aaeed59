"""The full vector width

The same eight accumulators, each now as wide as the CPU allows: w = 4 doubles with AVX2, and 8 with
AVX-512. The tile grows taller to match, and the instructions in a trip stay the same.

    m_r × n_r = 2w × 4

The kernel is written for any tile, so that the next rung can reuse it.

Expect up to w/2 times the speed. That is no gain on NEON or SSE, where two lanes are the full
width.
"""

from rankone.ladder import (
    Cursor,
    Int,
    Matrix,
    Pointer,
    Variable,
    lanes,
    loop,
    multiply_add,
    routine,
)
from rankone.ladder.steps.optim14 import with_packing


def tile() -> tuple[int, int]:
    return 2 * lanes(), 4


def kernel(k: Int, a: Pointer, b: Pointer, c: Matrix, mr: int, nr: int) -> None:
    w = lanes()
    rows = range(0, mr, w)
    sums = {(r, s): Variable(c.address(r, s).load(w)) for r in rows for s in range(nr)}
    a_column, b_row = Cursor(a), Cursor(b)
    for _ in loop(k):
        a_p = {r: (a_column + r).load(w) for r in rows}
        for s in range(nr):
            b_ps = b_row[s].broadcast(w)
            for r in rows:
                sums[r, s].set(multiply_add(a_p[r], b_ps, sums[r, s]))
        a_column.advance(mr)
        b_row.advance(nr)
    for r, s in sums:
        c.address(r, s).store(sums[r, s])


def multiply(*operands: Int | Matrix) -> None:
    with_packing(routine(kernel, *tile()), *tile())(*operands)
