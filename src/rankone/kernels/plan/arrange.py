"""Puts a product into the form that runs best, so that later code sees few cases.

Nothing here changes a bit of the result, but for the choice of vectors along k.
"""

from rankone.codegen.control import loop, subroutine, when
from rankone.codegen.memory import CACHE_LINE, NULL
from rankone.codegen.values import Int, Value, bit_length, maximum, select
from rankone.kernels.matrix import LARGEST_TRANSPOSE
from rankone.kernels.micro.bundles import MOST_BUNDLE_ROWS
from rankone.kernels.numbers.arithmetic import SHORTEST_DOT
from rankone.kernels.plan.plan import Plan
from rankone.kernels.product import Product

_SHORT_AXIS = 16  # too few matrices to repay finding the next ones


def arrange(product: Product, plan: Plan, batch_invariant: Value) -> None:
    """Rewrite `product` in place, and tell the plan which summation order it is in."""
    kernels = product.kernels
    can_swap = kernels.swapped != NULL
    row_dots = (product.n == 1) & (product.a.column == kernels.a_size)
    column_dots = (product.m == 1) & (product.b.row == kernels.b_size)
    along_k = (row_dots | column_dots) & (product.k >= SHORTEST_DOT)
    along_k &= ~batch_invariant & ~kernels.invariant
    plan.along_k = along_k

    with when(along_k & row_dots):  # B is to be the operand that is surely contiguous along k
        _transpose(product, plan)
    with when(product.axes > 0):
        _merge_axes(product)
        _fold_into_rows(product)
        with when(can_swap):
            _transpose(product, plan)
            _fold_into_rows(product)
            _transpose(product, plan)
        _put_a_long_axis_last(product)
    with when(can_swap & ~along_k):
        with when(_awkwardness(product, flipped=True) < _awkwardness(product, flipped=False)):
            _transpose(product, plan)
    # If folding left many rows against one vector, dots are faster with those as B's columns.
    with when(along_k & (product.n == 1) & (product.m > 1)):
        with when(product.a.column == product.kernels.a_size):
            _transpose(product, plan)
    # A single column is contiguous whatever its stride.
    with when((product.n == 1) & ~product.kernels.b_packed):
        product.b.column, product.c.column = product.kernels.b_size, product.kernels.c_size


@subroutine
def _transpose(product: Product, plan: Plan) -> None:
    """C = A·B becomes Cᵀ = Bᵀ·Aᵀ."""
    a, b, out = product.b.transposed(), product.a.transposed(), product.out.transposed()
    product.update(table=product.kernels.swapped, m=product.n, n=product.m, a=a, b=b, out=out)
    plan.transposed = ~plan.transposed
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
    # A B that is contiguous along k is transposed as it is read, if few rows need it.
    fused = (b.row == b_size) & (k >= LARGEST_TRANSPOSE) & (m <= MOST_BUNDLE_ROWS)
    shuffling = select(
        fused,
        8 * n * k >> bit_length(kernels.lanes) - 1,
        maximum(2, kernels.item_size // 4) * n * k,
    )
    copying = select((m > 2 * kernels.mr) & (n > 4 * kernels.nr), kernels.item_size * n * k // 8, 0)
    packing_b = select((b.column != b_size) & (n > 1), shuffling, copying)
    # A column-major C is written by squares, or else an element at a time.
    scattering = select(m < LARGEST_TRANSPOSE, 8, 4)
    scattering_c = select((c.column != kernels.c_size) & (n > 1), scattering * m * n, 0)
    striding_a = select(abs(a.column) > CACHE_LINE, m * k, 0)
    return multiplying + packing_b + scattering_c + striding_a


def _remove_axis(product: Product, index: Int) -> None:
    product.axes -= 1
    for later in loop(index, product.axes):
        product.axis(later).assign(product.axis(later + 1))


def _merge_axes(product: Product) -> None:
    """Join neighbouring batch axes that step as one in A, B and C."""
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
        axis, m, out = product.axis(count - from_end - 1), product.m, product.out
        follows = (axis.a == m * product.a.row) & (axis.c == m * out.c.row)
        follows &= (axis.rows == m * out.rows.row) & (out.columns.row == 0)
        with when((axis.b == 0) & ((m == 1) | follows)):
            with when(m == 1):
                product.a.row, out.c.row, out.rows.row = axis.a, axis.c, axis.rows
                out.columns.update(row=0)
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
