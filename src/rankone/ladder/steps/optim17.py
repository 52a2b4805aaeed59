"""The library on one thread

This is `rankone.gemm`. Its hot loop, `multiply_run`, is the rank-1 update of rung 16, unrolled.
What is new lies around it: blocks sized to this CPU's caches, aligned buffers that are reused from
call to call, prefetches, and edge tiles that need no padded copy of C.

    time ≈ 2mnk / peak + (mk + kn + mn) / bandwidth

The library thinks in rows, so it computes Cᵀ += Bᵀ·Aᵀ here, and its names for A and B are swapped.

Expect a modest gain, as moving data shrinks or hides behind the arithmetic. Little is left to win
if rung 16 was near the peak, and very small products mostly time the call from Python.
"""

import rankone
from rankone.ladder.edges import Array


def run(a: Array, b: Array, c: Array) -> None:
    with rankone.threads(1):
        rankone.gemm(a, b, c)
