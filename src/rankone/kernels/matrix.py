"""Strided matrices, as generated code sees them."""

from collections.abc import Iterator

from rankone.codegen import Int, Operand, Pointer, Struct, Value, loop, select
from rankone.kernels.elements import Element

LARGEST_TRANSPOSE = 8  # more vectors than this would spill


class Matrix(Struct):
    """Strides are in bytes, and may be negative, zero or no multiple of the element's size."""

    data: Pointer
    row: Int
    column: Int

    def element(self, i: Operand, j: Operand) -> Pointer:
        return self.data + (i * self.row + j * self.column)

    def corner(self, i: Operand, j: Operand) -> "Matrix":
        """The part that starts at (i, j)."""
        return Matrix.local(data=self.element(i, j), row=self.row, column=self.column)

    def transposed(self) -> "Matrix":
        return Matrix.local(data=self.data, row=self.column, column=self.row)


def vector_steps(
    count: Int, *widths: int, contiguous: Value | None = None
) -> Iterator[tuple[Int, int]]:
    """Cover `count` elements as (index, width): each width in turn if contiguous, then singly."""
    start: Operand = 0
    for width in dict.fromkeys(widths):
        end = count & -width if contiguous is None else select(contiguous, count & -width, 0)
        for index in loop(start, end, width):
            yield index, width
        start = end
    for index in loop(start, count):
        yield index, 1


def transpose(rows: list[Value], element: Element) -> list[Value]:
    """Transpose a square of vectors, by swapping ever larger blocks across the diagonal."""
    size, distance = len(rows), 1
    rows = list(rows)
    while distance < size:
        low = [size + i - distance if i & distance else i for i in range(size)]
        high = [size + i if i & distance else i + distance for i in range(size)]
        for r in range(size):
            if not r & distance:
                x, y = rows[r], rows[r + distance]
                rows[r], rows[r + distance] = element.pick(x, low, y), element.pick(x, high, y)
        distance *= 2
    return rows
