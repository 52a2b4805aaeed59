"""Strided matrices, as generated code sees them."""

from collections.abc import Iterator, Sequence
from typing import Self

from rankone.codegen.control import loop
from rankone.codegen.memory import Pointer
from rankone.codegen.module import current_target
from rankone.codegen.structs import Struct
from rankone.codegen.values import Int, Operand, Value, select
from rankone.kernels.numbers.elements import Element

LARGEST_TRANSPOSE = 8  # more vectors than this would spill


class Matrix(Struct):
    """Strides are in bytes, and may be negative, zero or no multiple of the element's size."""

    data: Pointer
    row: Int
    column: Int

    def element(self, i: Operand, j: Operand) -> Pointer:
        return self.data + (i * self.row + j * self.column)

    def corner(self, i: Operand, j: Operand) -> Self:
        """The part that starts at (i, j)."""
        return self.local(data=self.element(i, j), row=self.row, column=self.column)

    def transposed(self) -> Self:
        return self.local(data=self.data, row=self.column, column=self.row)


class Index(Matrix):
    """A matrix of integers that takes no memory: `element` gives data + i·row + j·column."""

    data: Int  # type: ignore[assignment]
    row: Int
    column: Int


class Batch(Struct):
    """`count` small products, sums = a @ b, each so many bytes after the last."""

    count: Int
    m: Int
    n: Int
    k: Int
    a: Matrix
    b: Matrix
    sums: Matrix
    a_next: Int
    b_next: Int
    sums_next: Int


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
    """Transpose each square that the vectors hold, by exchanging ever larger blocks of lanes."""
    size, lanes, rows = len(rows), rows[0].type.lanes // element.parts, list(rows)
    # Within 16 bytes, CPUs interleave in one instruction. That leaves the rows bit-reversed.
    near, order = max(1, min(size, 16 // element.size)), [0]
    for distance in (1 << power for power in range(size.bit_length() - 1)):
        if distance < near:
            low = [
                i - i % near + i % near // (2 * distance) * distance + i % distance
                for i in range(lanes)
            ]
            high = [i + near // 2 for i in low]
            order = [2 * r + bit for bit in (0, 1) for r in order]
        else:
            low, high = [i & ~distance for i in range(lanes)], [i | distance for i in range(lanes)]
            order += [r + distance for r in order]
        low, high = (
            [at + lanes * bool(i & distance) for i, at in enumerate(x)] for x in (low, high)
        )
        for r in range(size):
            if not r & distance:
                x, y = rows[r], rows[r + distance]
                rows[r], rows[r + distance] = element.pick(x, low, y), element.pick(x, high, y)
    return [rows[r] for r in order]


def transposed_rows(columns: list[Value], element: Element) -> list[Value]:
    """The rows of a matrix, given its columns, which may be more than they are long."""
    height = length = columns[0].type.lanes // element.parts
    while len(columns) > height:
        length *= 2
        firsts = (first for first in range(len(columns)) if not first & height)
        columns = [element.pick(columns[i], range(length), columns[i + height]) for i in firsts]
    return transpose(columns, element)


def load_lanes(element: Element, address: Pointer, offsets: Sequence[int]) -> Value:
    """A vector of the elements at these byte offsets, which may repeat, in few instructions."""
    low, size = min(offsets), element.size
    extent = (max(offsets) - low) // size + 1
    near = extent <= 2 * max(len(offsets), current_target().vector_bytes // size)
    if not near or any((offset - low) % size for offset in offsets):
        half = len(offsets) // 2
        first, second = (load_lanes(element, address, x) for x in (offsets[:half], offsets[half:]))
        return element.pick(first, range(2 * half), second)
    # Two loads that may overlap take the place of a mask. They touch nothing beyond the two ends.
    width = 1 << extent.bit_length() - 1
    first, last = (element.load(address + low + at * size, width) for at in (0, extent - width))
    places = [(offset - low) // size for offset in offsets]
    return element.pick(first, [at + (at >= width) * (2 * width - extent) for at in places], last)


def store_lanes(element: Element, address: Pointer, offsets: Sequence[int], vector: Value) -> None:
    """The reverse of `load_lanes`. Lanes with the same offset must have the same value."""
    lane = 0
    while lane < len(offsets):
        length = 1
        while list(offsets[lane + length :][:1]) == [offsets[lane] + length * element.size]:
            length += 1
        width = 1 << length.bit_length() - 1
        if not set(offsets[lane : lane + length]) <= set(offsets[:lane]):
            for first in {lane, lane + length - width}:
                (address + offsets[first]).store(element.pick(vector, range(first, first + width)))
        lane += length
