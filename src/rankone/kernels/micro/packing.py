"""The packer: any layout and dtype in, contiguous panels of items out."""

from collections.abc import Callable

from rankone.codegen.control import Function, function, loop, otherwise, when
from rankone.codegen.memory import Pointer
from rankone.codegen.module import current_target
from rankone.codegen.types import U32, Type
from rankone.codegen.values import Int, Value, Variable, as_value, ceil_div, gather, minimum, select
from rankone.kernels.matrix import LARGEST_TRANSPOSE, Matrix, transposed_rows
from rankone.kernels.numbers.elements import Element
from rankone.kernels.numbers.formats import Format

# Source rows read side by side: few enough for the prefetchers, and for one set of an 8-way L1.
_ROWS_AT_ONCE = 8
_MOST_UNROLLED = 2  # steps of an item. A loop of two trips would be mostly overhead.


def pack_function(format: Format, source: Element, width: int) -> Function:
    """Code that packs a depth x count matrix into panels of `width` columns.

    That is B, or A transposed. With items = ceil(depth / steps),

        packed[(j // width)·items·width + p·width + j % width] = item p of column j.

    The last panel repeats the last column, which can raise no flag that the real one doesn't.
    """
    item, steps = format.item, format.steps
    field = Type("uint", item.size * 8 // steps)
    row_bytes = width * item.size

    def fuse_rows(read: Callable[[Int], Value], p: Int, depth: Int, lanes: int = width) -> Value:
        """Item p of each column, from rows of the source. Steps past the depth are zero."""
        if steps == 1:
            return format.admit(read(p), source)
        items, present = Variable(item.fill(0, lanes)), minimum(steps, depth - p * steps)

        def fuse(step: Int) -> None:
            operands = format.admit(read(p * steps + step), source).to(field).to(item.scalar)
            items.set(items | operands << (step * field.bits).to(item.scalar))

        for step in range(min(steps, _MOST_UNROLLED)):
            with when(step < present):
                fuse(as_value(step))
        for later in loop(_MOST_UNROLLED, present):
            fuse(later)
        return items

    def load_items(at: Pointer, count: int) -> Value:
        """From a column that is contiguous."""
        operands = format.admit(source.load(at, count * steps), source)
        return operands if steps == 1 else operands.view(item.scalar)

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
        lanes = max(1, current_target().vector_bytes // item.size)
        side = min(LARGEST_TRANSPOSE, lanes)
        whole, across = select(items < side, 0, items), lanes if width >= lanes else side
        for first_item in loop(0, whole, side):
            p = minimum(first_item, whole - side)  # the last square steps back to be whole
            here = start + p * steps * source.size
            for first in range(0, width, across):
                with when(first // lanes * lanes < count):  # no tile reads a vector of padding
                    columns = []
                    for offset in offsets[first : first + across]:
                        (here + offset + ahead).prefetch(2)
                        columns.append(load_items(here + offset, side))
                    padded = columns + columns[-1:] * (across - len(columns))
                    for below, row in enumerate(transposed_rows(padded, item)):
                        place = packed + (p + below) * row_bytes + first * item.size
                        place.store(item.pick(row, range(len(columns))))
        return whole

    def fuse_ends(
        start: Pointer, offsets: list[Int], depth: Int, first: Int, panel: Pointer
    ) -> None:
        """The items of contiguous columns from `first` on. The last steps back to be whole."""
        for p in loop(first, ceil_div(depth, steps)):
            step = minimum(p * steps, depth - steps)
            items = gather([load_items(start + step * source.size + at, 1) for at in offsets])
            repeated = ((p * steps - step) * field.bits).to(U32)
            (panel + p * row_bytes).store(items.view(U32) >> repeated)

    def copy_singly(matrix: Matrix, depth: Int, count: Int, panel: Pointer) -> None:
        """A panel that is mostly padding: its last column in every lane, and then the others."""

        def copy(j: Int, place: Pointer, lanes: int) -> None:
            for p in loop(ceil_div(depth, steps)):
                one = fuse_rows(lambda row: source.load(matrix.element(row, j)), p, depth, 1)
                (place + p * row_bytes).store(item.pick(one, [0] * lanes))

        copy(count - 1, panel, width)
        for j in loop(count - 1):
            copy(j, panel + j * item.size, 1)

    def copy_panel(matrix: Matrix, depth: Int, count: Int, panel: Pointer) -> None:
        """The first of a matrix's panels, in any layout."""
        offsets = [minimum(column, count - 1) * matrix.column for column in range(width)]
        done, items = Variable(0), ceil_div(depth, steps)
        with when(matrix.row == source.size):
            ahead = select(count > width, width * matrix.column, depth * matrix.row)
            done.set(transpose_columns(matrix.data, offsets, count, depth // steps, panel, ahead))
            if steps > 1:
                with when(depth >= steps):
                    fuse_ends(matrix.data, offsets, depth, done, panel)
                    done.set(items)
        for p in loop(done, items):
            row = fuse_rows(lambda i: source.gather(matrix.element(i, 0), offsets), p, depth)
            (panel + p * row_bytes).store(row)

    @function
    def pack(given: Matrix, depth: Int, count: Int, packed: Pointer) -> None:
        matrix, items = given.copy(), ceil_div(depth, steps)
        copied = select(matrix.column == source.size, count // width, 0)
        copy_rows(matrix, depth, copied, packed)
        for j in loop(copied * width, count, width):
            rest = (matrix.corner(0, j), depth, count - j, packed + j * items * item.size)
            most = select(matrix.row == source.size, int(steps == 1), width // 2)
            with when(count - j <= most):
                copy_singly(*rest)
            with otherwise():
                copy_panel(*rest)

    return pack
