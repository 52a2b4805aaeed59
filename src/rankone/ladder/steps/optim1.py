"""A dot-product routine

The inner loop gets a name, AddDot. It adds the dot product of a row of A and a column of B to one
element of C.

    C(i,j) ← C(i,j) + A(i,:) · B(:,j)

`a.at(i, 0)` is the submatrix that starts at A(i,0), so the routine needs no i or j. Most of the
ladder is about improving this one routine.

Expect no gain: the same operations run in the same order.
"""

from rankone.ladder import Int, Matrix, loop, multiply_add, routine


@routine
def add_dot(k: Int, a: Matrix, b: Matrix, c: Matrix) -> None:
    for p in loop(k):
        c[0, 0] = multiply_add(a[0, p], b[p, 0], c[0, 0])


def multiply(m: Int, n: Int, k: Int, a: Matrix, b: Matrix, c: Matrix) -> None:
    for j in loop(n):
        for i in loop(m):
            add_dot(k, a.at(i, 0), b.at(0, j), c.at(i, j))
