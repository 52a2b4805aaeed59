"""Four dot products a step

The caller is unrolled by four. A step now makes a tile of C, four rows by one column.

    C(i+r,j) ← C(i+r,j) + A(i+r,:) · B(:,j),    r = 0, …, 3

`loop` is a loop in the machine code. Python's own `range` runs while that code is being written,
so it unrolls. `TILE` asks for sizes that are whole tiles; ragged edges arrive padded with zeros.

Expect no gain: the four still run one after another. But now it is plain that all four read the
same column of B.
"""

from rankone.ladder import Int, Matrix, loop
from rankone.ladder.steps.optim1 import add_dot

TILE = 4, 1


def multiply(m: Int, n: Int, k: Int, a: Matrix, b: Matrix, c: Matrix) -> None:
    for j in loop(n):
        for i in loop(0, m, 4):
            for r in range(4):
                add_dot(k, a.at(i + r, 0), b.at(0, j), c.at(i + r, j))
