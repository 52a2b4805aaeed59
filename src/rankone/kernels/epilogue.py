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
    minimum,
    multiply_add,
)
from rankone.kernels.arithmetic import Arithmetic
from rankone.kernels.elements import BOOLEAN, Element, convert
from rankone.kernels.matrix import Matrix, vector_steps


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

    def apply(self, sums: Value, total: Element, site: Site) -> Value:
        """The elements of C for these sums."""
        return convert(sums, total, self.c)

    def function(self, total: Element) -> Function:
        @function
        def finish(given: Block) -> None:
            block = given.copy()
            widest = max(self.c.size, min(total.size, 16))
            lanes = max(1, current_target().vector_bytes // widest) if total.size <= 16 else 1
            contiguous = block.c.column == self.c.size
            if self.d:
                contiguous &= block.d.column == self.d.size
            for i in loop(block.rows):
                columns = minimum(block.columns, block.reach + i)
                for j, count in vector_steps(columns, lanes, contiguous):
                    site = Site(
                        count, block.c.element(i, j), block.d.element(i, j), block.parameters
                    )
                    sums = total.load(block.sums.element(i, 0) + j * total.size, count)
                    site.c.store(self.apply(sums, total, site))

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
