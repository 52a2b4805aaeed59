"""Applies an epilogue to a block of sums in memory."""

from rankone.codegen.control import Function, function, loop, when
from rankone.codegen.memory import Pointer, stack
from rankone.codegen.module import current_target
from rankone.codegen.values import Int, Value, minimum, select
from rankone.kernels.epilogues.epilogue import Coordinate, Epilogue, Output, Site
from rankone.kernels.matrix import LARGEST_TRANSPOSE, Matrix, transpose, vector_steps
from rankone.kernels.numbers.elements import Element


def finish_function(epilogue: Epilogue, total: Element) -> Function:
    """Code for an m x n block of sums whose rows are contiguous."""

    def is_vector(out: Output) -> Value:
        """Whether neighbours in a row are neighbours in C, and their places at most one apart."""
        contiguous = out.c.column == epilogue.c.size
        if not epilogue.located:
            return contiguous
        return contiguous & (out.rows.column | out.columns.column <= 1)

    def store(out: Output, i: Int, j: Int, sums: Pointer, count: int) -> None:
        place = [
            Coordinate(index.element(i, j), range(count), index.column != 0)
            for index in (out.rows, out.columns)
        ]
        offsets = [lane * epilogue.c.size for lane in range(count)]
        site = Site(out, out.c.element(i, j), offsets, place, [True] * count)
        epilogue.finish(total, (total.load(sums, count), site))

    def store_by_columns(turned: Output, sums: Matrix, m: Int, n: Int, side: int) -> None:
        """For a column-major C: squares of sums are transposed on the way."""
        square = stack(side * side * total.size)
        for j in loop(0, n, side):
            for i in loop(0, m, side):
                rows = [total.load(sums.element(i + r, j), side) for r in range(side)]
                for index, column in enumerate(transpose(rows, total)):
                    (square + index * side * total.size).store(column)
                for across in loop(minimum(side, n - j)):
                    store(turned, j + across, i, square + across * side * total.size, side)

    @function
    def finish(given: Output, given_sums: Matrix, m: Int, n: Int) -> None:
        out, sums, vector_bytes = given.copy(), given_sums.copy(), current_target().vector_bytes
        lanes = max(1, vector_bytes // max(epilogue.c.size, total.size))
        side, turned, by_rows = min(lanes, LARGEST_TRANSPOSE), out.transposed(), is_vector(out)
        done = select(~by_rows & is_vector(turned), m & -side, 0)
        with when(done > 0):
            store_by_columns(turned, sums, done, n, side)
        # The narrowest register has 16 bytes.
        widths = epilogue.vectors * lanes, lanes, max(1, lanes // 2 if vector_bytes > 16 else lanes)
        for i in loop(done, m):
            for j, count in vector_steps(n, *widths, contiguous=by_rows):
                store(out, i, j, sums.element(i, 0) + j * total.size, count)

    return finish
