"""What becomes of finished sums on their way into C."""

from dataclasses import dataclass
from typing import ClassVar

from rankone.codegen import (
    Function,
    Int,
    Pointer,
    Struct,
    Value,
    current_target,
    function,
    loop,
    maximum,
    minimum,
    multiply_add,
    select,
    stack,
    when,
)
from rankone.kernels.arithmetic import Arithmetic
from rankone.kernels.elements import BOOLEAN, Element, convert
from rankone.kernels.matrix import LARGEST_TRANSPOSE, Matrix, transpose, vector_steps


class Block(Struct):
    """Finished sums, and where they go."""

    rows: Int
    columns: Int
    reach: Int  # the first row stops at this column and each next one a column later
    sums: Matrix  # its rows are contiguous
    c: Matrix
    d: Matrix  # the epilogue's own operand, such as a bias
    parameters: Pointer


@dataclass(frozen=True)
class Site:
    """`count` neighbouring elements of the result."""

    count: int
    c: Pointer
    d: Pointer
    parameters: Pointer


@dataclass(frozen=True)
class Epilogue:
    """Stores the sums as `c`. Other epilogues override `apply`, or else the whole `function`."""

    c: Element

    transposable: ClassVar[bool] = True  # works as well on the transposed product

    @property
    def d(self) -> Element | None:
        return None

    def widths(self, lanes: int) -> tuple[int, ...]:
        """How many elements of a row are taken at once: as far as the first goes, and so on."""
        halves = lanes > 1 and current_target().vector_bytes > 16  # the narrowest register
        return (lanes, lanes // 2) if halves else (lanes,)

    def apply(self, sums: Value, total: Element, site: Site) -> Value:
        """The elements of C for these sums."""
        return convert(sums, total, self.c)

    def function(self, total: Element) -> Function:
        def store(block: Block, i: Int, j: Int, sums: Pointer, count: int) -> None:
            site = Site(count, block.c.element(i, j), block.d.element(i, j), block.parameters)
            site.c.store(self.apply(total.load(sums, count), total, site))

        def contiguous(c_stride: Int, d_stride: Int) -> Value:
            return (c_stride == self.c.size) & (d_stride == self.d.size if self.d else True)

        def store_by_columns(block: Block, rows: Int, side: int) -> None:
            """For a column-major C: squares of sums are transposed on the way."""
            square = stack(side * side * total.size)
            for j in loop(0, block.columns, side):
                for i in loop(0, rows, side):
                    sums = [total.load(block.sums.element(i + r, j), side) for r in range(side)]
                    for index, column in enumerate(transpose(sums, total)):
                        (square + index * side * total.size).store(column)
                    for across in loop(minimum(side, block.columns - j)):
                        store(block, i, j + across, square + across * side * total.size, side)

        @function
        def finish(given: Block) -> None:
            block = given.copy()
            lanes = max(1, current_target().vector_bytes // max(self.c.size, total.size))
            side = min(lanes, LARGEST_TRANSPOSE)
            by_rows = contiguous(block.c.column, block.d.column)
            done = select(~by_rows & contiguous(block.c.row, block.d.row), block.rows & -side, 0)
            with when(done > 0):
                store_by_columns(block, done, side)
            for i in loop(done, block.rows):
                # Rows above a triangle's diagonal end before the block begins.
                columns = maximum(minimum(block.columns, block.reach + i), 0)
                for j, count in vector_steps(columns, *self.widths(lanes), contiguous=by_rows):
                    store(block, i, j, block.sums.element(i, 0) + j * total.size, count)

        return finish


def finish_function(epilogue: Epilogue, total: Element) -> Function:
    return epilogue.function(total)


@dataclass(frozen=True)
class Accumulate(Epilogue):
    """Adds the sums to C, which holds totals: how the groups of k come together."""

    arithmetic: Arithmetic

    def apply(self, sums: Value, total: Element, site: Site) -> Value:
        return self.arithmetic.add(total.load(site.c, site.count), sums)


@dataclass(frozen=True)
class Scale(Epilogue):
    """alpha·S + beta·C, worked in the type `scalars`. The parameters are alpha and then beta."""

    product: Element  # the dtype of a @ b, in which an integer S wraps
    scalars: Element
    reads_c: bool
    real_scalars: bool  # then a complex number's parts are scaled separately, and inf stays inf

    def apply(self, sums: Value, total: Element, site: Site) -> Value:
        work = self.scalars
        if self.product.kind == "integer":
            sums, total = convert(sums, total, self.product), self.product
        sums = convert(sums, total, work)
        old = work.fill(0, site.count)
        if self.reads_c:
            old = convert(self.c.load(site.c, site.count), self.c, work)
            old = self._multiply_add(site.parameters + work.size, old, None)
        return convert(self._multiply_add(site.parameters, sums, old), work, self.c)

    def _multiply_add(self, scalar: Pointer, x: Value, addend: Value | None) -> Value:
        parts = scalar.of(self.scalars.scalar)
        if self.scalars == BOOLEAN:
            return parts[0] & x if addend is None else parts[0] & x | addend
        result = parts[0] * x if addend is None else multiply_add(parts[0], x, addend)
        if self.real_scalars:
            return result
        lanes = range(x.type.lanes)
        i_times_x = (-x).pick(
            [lane + 1 if lane % 2 == 0 else len(lanes) + lane - 1 for lane in lanes], x
        )
        return multiply_add(parts[1], i_times_x, result)
