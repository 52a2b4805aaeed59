"""Three vectors by four

A rung of your own. Check and rank it with `rankone ladder examples/my_rung.py --rungs 14-17`, and
then try another tile or another unrolling. `rankone explain examples/my_rung.py` shows what spills.
"""

from rankone.ladder import Int, Matrix, Pointer, Variable, lanes, loop, multiply_add, routine
from rankone.ladder.steps.optim14 import with_packing

VECTORS, COLUMNS, UNROLL = 3, 4, 4


def tile() -> tuple[int, int]:
    return VECTORS * lanes(), COLUMNS


@routine
def kernel(k: Int, a: Pointer, b: Pointer, c: Matrix) -> None:
    w, (mr, nr) = lanes(), tile()
    rows = range(0, mr, w)
    sums = {(r, s): Variable(c.address(r, s).load(w)) for r in rows for s in range(nr)}
    for p in loop(k, unroll=UNROLL):
        a_p = {r: (a + mr * p + r).load(w) for r in rows}
        for s in range(nr):
            b_ps = b[nr * p + s].broadcast(w)
            for r in rows:
                sums[r, s].set(multiply_add(a_p[r], b_ps, sums[r, s]))
    for r, s in sums:
        c.address(r, s).store(sums[r, s])


def multiply(m: Int, n: Int, k: Int, a: Matrix, b: Matrix, c: Matrix) -> None:
    with_packing(kernel, *tile())(m, n, k, a, b, c)
