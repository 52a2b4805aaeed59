"""Filling the registers

An FMA takes about four cycles, and a core can start two a cycle (some Arm cores, four). So it needs
at least eight independent chains, and rung 15 has none to spare. A tile of v vectors by nr columns
takes a register for each accumulator, v for A and one for B:

    v n_r + v + 1 ≤ registers

Sixteen registers hold 2 vectors by 6 columns, which with AVX2 is 8x6 doubles, and 32 hold 4 by 6.
The larger tile also does more multiply-adds for each value that it loads.

Expect a modest gain, or none on a core that eight chains already kept busy. It can lose at a size
that isn't whole tiles, as 1000 isn't for six columns: the padded edge costs a second packing of A.
"""

from rankone.ladder import Int, Matrix, lanes, registers, routine
from rankone.ladder.steps.optim14 import with_packing
from rankone.ladder.steps.optim15 import kernel


def tile() -> tuple[int, int]:
    vectors = registers() // 8  # keeps the accumulators near a square, which needs fewest loads
    return vectors * lanes(), (registers() - vectors - 1) // vectors


def multiply(*operands: Int | Matrix) -> None:
    with_packing(routine(kernel, *tile()), *tile())(*operands)
