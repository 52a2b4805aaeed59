"""Four sums in one loop

The four loops over p are fused into one, AddDot1x4. With x a column of B and y that column of C,
a trip does

    y_{i+r} ← y_{i+r} + A(i+r,p) x_p,    r = 0, …, 3

The four sums don't depend on each other, so the CPU can overlap them. And A(i:i+3, p) is
contiguous, so a cache line of A now serves four multiply-adds. The outputs are still updated
in memory.

Expect about twice the speed, and less on small matrices, where the core was already overlapping
one short dot product with the next.
"""

from rankone.ladder import Int, Kernel, Matrix, loop, multiply_add, routine

TILE = 4, 1


@routine
def kernel(k: Int, a: Matrix, b: Matrix, c: Matrix) -> None:
    for p in loop(k):
        for r in range(4):
            c[r, 0] = multiply_add(a[r, p], b[p, 0], c[r, 0])


def for_each_tile(kernel: Kernel, mr: int, nr: int) -> Kernel:
    def multiply(m: Int, n: Int, k: Int, a: Matrix, b: Matrix, c: Matrix) -> None:
        for j in loop(0, n, nr):
            for i in loop(0, m, mr):
                kernel(k, a.at(i, 0), b.at(0, j), c.at(i, j))

    return multiply


multiply = for_each_tile(kernel, 4, 1)
