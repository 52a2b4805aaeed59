"""Puts a product into the form that runs best, so that later code sees few cases.

Nothing here changes a bit of the result, but for the choice of vectors along k.
"""

from rankone.codegen import (
    CACHE_LINE,
    NULL,
    Int,
    Value,
    Variable,
    loop,
    maximum,
    select,
    subroutine,
    when,
)
from rankone.kernels.arithmetic import SHORTEST_DOT
from rankone.kernels.product import Product

_SHORT_AXIS = 16  # too few matrices to repay finding the next ones


def arrange(product: Product, batch_invariant: Value) -> tuple[Value, Value]:
    """Rewrite `product` in place. Returns whether vectors run along k, and if it is transposed."""
    kernels, m, n = product.kernels, product.m, product.n
    can_swap = kernels.swapped != NULL
    row_dots = (n == 1) & (product.a.column == kernels.a_size)
    column_dots = (m == 1) & (product.b.row == kernels.b_size) & can_swap & ~row_dots
    along_k = (row_dots | column_dots) & (product.k >= SHORTEST_DOT)
    along_k &= ~batch_invariant & ~kernels.b_packed

    transposed = Variable(along_k & column_dots)
    with when(transposed):
        _transpose(product)
    with when(product.axes > 0):
        _merge_axes(product)
        _fold_into_rows(product)
        with when(can_swap & ~along_k):
            _transpose(product)
            _fold_into_rows(product)
            _transpose(product)
        _put_a_long_axis_last(product)
    with when(can_swap & ~along_k):
        with when(_awkwardness(product, flipped=True) < _awkwardness(product, flipped=False)):
            _transpose(product)
            transposed.set(True)
    with when((product.n == 1) & ~product.kernels.b_packed):
        product.b.column, product.c.column = product.kernels.b_size, product.kernels.c_size
    return along_k, transposed.get()


@subroutine
def _transpose(product: Product) -> None:
    """C = A·B becomes Cᵀ = Bᵀ·Aᵀ."""
    product.update(
        table=product.kernels.swapped,
        m=product.n,
        n=product.m,
        a=product.b.transposed(),
        b=product.a.transposed(),
        c=product.c.transposed(),
        d=product.d.transposed(),
    )
    for index in loop(product.axes):
        axis = product.axis(index)
        axis.update(a=axis.b, b=axis.a)


def _awkwardness(product: Product, flipped: bool) -> Int:
    """In quarter cycles, the costs that depend on which side the vectors run along."""
    kernels, k = product.kernels, product.k
    m, n, a, b, c, b_size = product.m, product.n, product.a, product.b, product.c, kernels.b_size
    if flipped:
        m, n, a, b, c, b_size = n, m, b.transposed(), a.transposed(), c.transposed(), kernels.a_size
    multiplying = 4 * m * kernels.whole_vectors(n) * k >> kernels.log_speed
    shuffling = maximum(2, kernels.item_size // 4)
    copying = select((m > 2 * kernels.mr) & (n > 4 * kernels.nr), kernels.item_size * n * k // 8, 0)
    packing_b = select((b.column != b_size) & (n > 1), shuffling * n * k, copying)
    scattering_c = select((c.column != kernels.c_size) & (n > 1), 4 * m * n, 0)
    striding_a = select(abs(a.column) > CACHE_LINE, m * k, 0)
    # Short rows are slow to store, unless the shape can have a kernel of its own.
    ending_rows = select(kernels.shapes == NULL, 32 * m, 0)
    return multiplying + packing_b + scattering_c + striding_a + ending_rows


def _remove_axis(product: Product, index: Int) -> None:
    product.axes -= 1
    for later in loop(index, product.axes):
        product.axis(later).assign(product.axis(later + 1))


def _merge_axes(product: Product) -> None:
    """Join neighbouring batch axes that step as one."""
    count = product.axes
    for from_end in loop(1, count):
        outer, inner = product.axis(count - from_end - 1), product.axis(count - from_end)
        length = inner.length
        joined = (outer.a == length * inner.a) & (outer.b == length * inner.b)
        with when(joined & (outer.c == length * inner.c)):
            inner.length *= outer.length
            _remove_axis(product, count - from_end - 1)


@subroutine
def _fold_into_rows(product: Product) -> None:
    """A stack that shares one B is a taller matrix, where the strides allow."""
    count = product.axes
    for from_end in loop(count):
        axis, m = product.axis(count - from_end - 1), product.m
        follows = (axis.a == m * product.a.row) & (axis.c == m * product.c.row)
        with when((axis.b == 0) & (product.d.row == 0) & ((m == 1) | follows)):
            with when(m == 1):
                product.a.row, product.c.row = axis.a, axis.c
            product.m = m * axis.length
            _remove_axis(product, count - from_end - 1)


def _put_a_long_axis_last(product: Product) -> None:
    """The last axis is the one that the innermost batch loop runs along."""
    for index in loop(product.axes - 1):
        axis, last = product.axis(index), product.axis(product.axes - 1)
        with when((last.length < _SHORT_AXIS) & (axis.length > last.length)):
            held = last.copy()
            last.assign(axis)
            axis.assign(held)
