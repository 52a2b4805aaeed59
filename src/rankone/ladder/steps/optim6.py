"""A 4x4 tile

A 4x1 tile uses each value of A once, so it can never do more than one multiply-add for each load.
A square tile can. We start again from AddDot, with sixteen separate dot products.

    C(i+r,j+s) ← C(i+r,j+s) + A(i+r,:) · B(:,j+s),    r, s = 0, …, 3

Each row of A and each column of B is read four times over. That is the reuse to be captured.

Expect a loss: this is a step back to the inner loop of rung 1, to get a better run-up.
Naming a tile gains nothing until its loops are fused.
"""

from rankone.ladder import Int, Matrix
from rankone.ladder.steps.optim1 import add_dot
from rankone.ladder.steps.optim3 import for_each_tile

TILE = 4, 4


def kernel(k: Int, a: Matrix, b: Matrix, c: Matrix) -> None:
    for r in range(4):
        for s in range(4):
            add_dot(k, a.at(r, 0), b.at(0, s), c.at(r, s))


multiply = for_each_tile(kernel, 4, 4)
