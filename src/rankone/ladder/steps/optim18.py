"""All cores

`rankone.gemm` as it comes. Blocks of C don't depend on each other, so threads claim them one at a
time until none is left.

    C_{I,J} ← C_{I,J} + A_I B_J

Each element is summed in the same order whichever thread takes it, so the bits don't change.

Expect up to one more peak for each core, on matrices large enough to repay waking a thread. There
is little or no gain with one core, with cores that are busy, or with two threads of the same core,
which share its FMA units.
"""

import rankone
from rankone.ladder.edges import Array


def run(a: Array, b: Array, c: Array) -> None:
    rankone.gemm(a, b, c)
