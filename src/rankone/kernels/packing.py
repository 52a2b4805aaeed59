"""The packer: any layout and dtype in, contiguous panels of items out."""

from collections.abc import Callable

from rankone.codegen import (
    Function,
    Int,
    Pointer,
    Type,
    Value,
    Variable,
    ceil_div,
    current_target,
    function,
    loop,
    minimum,
    select,
    when,
)
from rankone.kernels.arithmetic import Arithmetic
from rankone.kernels.elements import Element
from rankone.kernels.matrix import LARGEST_TRANSPOSE, Matrix, transpose

# Source rows read side by side: few enough for the prefetchers, and for one set of an 8-way L1.
_ROWS_AT_ONCE = 8


def pack_function(arithmetic: Arithmetic, source: Element, width: int) -> Function:
    """Code that packs a depth x count matrix into panels of `width` columns.

    That is B, or A transposed. With items = ceil(depth / steps),

        packed[(j // width)·items·width + p·width + j % width] = item p of column j.

    The last panel repeats the last column, which can raise no flag that the real one doesn't.
    """
    item, steps = arithmetic.item, arithmetic.steps
    field = Type("uint", item.size * 8 // steps)
    row_bytes = width * item.size

    def fuse_rows(read: Callable[[Int], Value], p: Int, depth: Int) -> Value:
        """Item p of each column, from rows of the source. Steps past the depth are zero."""
        if steps == 1:
            return arithmetic.admit(read(p), source)
        items = Variable(item.fill(0, width))
        for step in loop(minimum(steps, depth - p * steps)):
            operands = arithmetic.admit(read(p * steps + step), source).to(field).to(item.scalar)
            items.set(items | operands << (step * field.bits).to(item.scalar))
        return items

    def copy_rows(matrix: Matrix, depth: Int, panels: Int, packed: Pointer) -> None:
        """Whole panels of a source whose rows are contiguous."""
        items, together = ceil_div(depth, steps), max(1, _ROWS_AT_ONCE // steps)
        for first in loop(0, items, together):
            for panel in loop(panels):
                start = matrix.data + panel * width * source.size

                def read(row: Int, start: Pointer = start) -> Value:
                    return source.load(start + row * matrix.row, width)

                for p in loop(first, minimum(first + together, items)):
                    (packed + (panel * items + p) * row_bytes).store(fuse_rows(read, p, depth))

    def transpose_columns(
        start: Pointer, offsets: list[Int], count: Int, items: Int, packed: Pointer, ahead: Int
    ) -> Int:
        """Squares of one panel whose columns are contiguous. Returns how many items that covers."""
        lanes = arithmetic.lanes(current_target())
        side = min(LARGEST_TRANSPOSE, lanes)
        whole = items & -side
        for p in loop(0, whole, side):
            here = start + p * steps * source.size
            for first in range(0, width, side):
                with when(first // lanes * lanes < count):  # no tile reads a vector of padding
                    columns = []
                    for offset in offsets[first : first + side]:
                        (here + offset + ahead).prefetch(2)
                        operands = arithmetic.admit(
                            source.load(here + offset, side * steps), source
                        )
                        columns.append(operands if steps == 1 else operands.view(item.scalar))
                    square = transpose(columns + columns[-1:] * (side - len(columns)), item)
                    for below, row in enumerate(square):
                        place = packed + (p + below) * row_bytes + first * item.size
                        place.store(item.pick(row, range(len(columns))))
        return whole

    @function
    def pack(given: Matrix, depth: Int, count: Int, packed: Pointer) -> None:
        matrix, items = given.copy(), ceil_div(depth, steps)
        copied = select(matrix.column == source.size, count // width, 0)
        copy_rows(matrix, depth, copied, packed)
        for j in loop(copied * width, count, width):
            start, panel = matrix.element(0, j), packed + j * items * item.size
            offsets = [minimum(column, count - j - 1) * matrix.column for column in range(width)]
            done = Variable(0)
            with when(matrix.row == source.size):
                done.set(
                    transpose_columns(
                        start,
                        offsets,
                        count - j,
                        depth // steps,
                        panel,
                        select(count - j > width, width * matrix.column, depth * matrix.row),
                    )
                )

            def gather(row: Int, start: Pointer = start, offsets: list[Int] = offsets) -> Value:
                return source.gather(start + row * matrix.row, offsets)

            for p in loop(done, items):
                (panel + p * row_bytes).store(fuse_rows(gather, p, depth))

    return pack
