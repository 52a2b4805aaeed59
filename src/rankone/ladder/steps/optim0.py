"""Three plain loops

The definition of the product, typed in. A is m by k, B is k by n, and C is m by n.

    C(i,j) ← C(i,j) + ∑_{p=0}^{k-1} A(i,p) B(p,j)

That is 2mnk operations, and every rung does exactly as many. What changes is how long the CPU
waits between them. The matrices are column-major: A(i,p) lies at i + p·lda, so going down a column
is contiguous, and each step along a row jumps by the leading dimension, lda.

Expect a few per cent of peak. Each multiply-add waits for the one before it, and the walk along a
row of A uses only 8 bytes of each 64-byte cache line that it fetches.
"""

from rankone.ladder import Int, Matrix, loop, multiply_add


def multiply(m: Int, n: Int, k: Int, a: Matrix, b: Matrix, c: Matrix) -> None:
    for j in loop(n):
        for i in loop(m):
            for p in loop(k):
                c[i, j] = multiply_add(a[i, p], b[p, j], c[i, j])
