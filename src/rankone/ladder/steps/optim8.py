"""The tile in registers

We promise what the compiler could not prove. Sixteen accumulators are loaded from the old C once,
take all k rank-1 updates, and are stored once.

    S ← C,    S ← S + ∑_p a_p b_p^T,    C ← S

Traffic to C falls from 32k accesses to 32, whatever k is.

Expect a gain, larger on CPUs with 32 registers (AVX-512, NEON). Sixteen accumulators and eight
operands don't fit in the 16 of SSE or AVX2, so there the compiler spills some to the stack, and
gives back part of what we saved.
"""

from rankone.ladder import Int, Matrix, Variable, loop, multiply_add, routine
from rankone.ladder.steps.optim3 import for_each_tile

TILE = 4, 4


@routine
def kernel(k: Int, a: Matrix, b: Matrix, c: Matrix) -> None:
    sums = {(r, s): Variable(c[r, s]) for r in range(4) for s in range(4)}
    for p in loop(k):
        a_p = [a[r, p] for r in range(4)]
        b_p = [b[p, s] for s in range(4)]
        for r in range(4):
            for s in range(4):
                sums[r, s].set(multiply_add(a_p[r], b_p[s], sums[r, s]))
    for r, s in sums:
        c[r, s] = sums[r, s]


multiply = for_each_tile(kernel, 4, 4)
