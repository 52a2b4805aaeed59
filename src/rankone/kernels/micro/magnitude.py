"""The pass that finds how large a matrix's integers are."""

from rankone.codegen.control import Function, function, leave, loop, when
from rankone.codegen.module import current_target
from rankone.codegen.types import HUGE, I64, Type
from rankone.codegen.values import Int, Variable, any_lane
from rankone.kernels.matrix import Matrix, vector_steps
from rankone.kernels.numbers.elements import Element, convert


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
