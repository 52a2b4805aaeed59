"""Passes over one matrix, before a product or after it."""

from rankone.codegen import (
    HUGE,
    I64,
    Function,
    Int,
    Type,
    Variable,
    any_lane,
    current_target,
    function,
    leave,
    loop,
    minimum,
    when,
)
from rankone.kernels.elements import Element, convert
from rankone.kernels.matrix import LARGEST_TRANSPOSE, Matrix, transpose, vector_steps

MIRROR_BAND = 32  # rows written at once; each row that is read then gives whole cache lines


def magnitude_function(source: Element, total: Element) -> Function:
    """Code for a number with as many bits as the matrix's largest element, read as a `total`.

    It gives up once an element has more than `most_bits`.
    """

    @function
    def magnitude(given: Matrix, rows: Int, columns: Int, most_bits: Int) -> Int:
        matrix, outer, inner = given.copy(), Variable(rows), Variable(columns)
        with when(abs(given.row) < abs(given.column)):
            matrix.update(row=given.column, column=given.row)
            outer.set(columns)
            inner.set(rows)
        lanes = 2 * current_target().vector_bytes // total.size
        seen = {count: Variable(total.fill(0, count)) for count in (lanes, 1)}
        for i in loop(outer):
            for j, count in vector_steps(inner, lanes, contiguous=matrix.column == source.size):
                x = convert(source.load(matrix.element(i, j), count), source, total)
                # Bit b + 1 of this is set where bits b and b + 1 differ, as none do above the top.
                seen[count].set(seen[count] | x ^ x + x)
            unsigned = Type("uint", total.scalar.bits)
            excess = (seen[lanes] | seen[1]).to(unsigned) >> (most_bits + 1).to(unsigned)
            with when(any_lane(excess != 0)):
                leave(HUGE)
        merged = seen[1].get()
        for lane in range(lanes):
            merged |= seen[lanes].lane(lane)
        return merged.to(Type("uint", total.scalar.bits)).to(I64) >> 1

    return magnitude


def mirror_function(element: Element) -> Function:
    """Code that fills MIRROR_BAND rows, right of the diagonal, from the lower triangle."""

    @function
    def mirror(given: Matrix, n: Int, first: Int) -> None:
        c = given.copy()
        side = max(1, min(LARGEST_TRANSPOSE, current_target().vector_bytes // element.size))
        last = minimum(first + MIRROR_BAND, n)
        for j, count in vector_steps(n - last, side):
            for i in loop(first, last, count):
                square = [element.load(c.element(last + j + r, i), count) for r in range(count)]
                for r, row in enumerate(transpose(square, element)):
                    c.element(i + r, last + j).store(row)
        for i in loop(first, last):
            for j in loop(i + 1, last):
                c.element(i, j).store(element.load(c.element(j, i)))

    return mirror
