"""An epilogue is a function of a vector of finished sums and of their place in the result."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, final

from rankone.codegen.control import repeat, when
from rankone.codegen.memory import Pointer, stack
from rankone.codegen.structs import Struct
from rankone.codegen.types import I64, Type
from rankone.codegen.values import (
    Int,
    Operand,
    Value,
    Variable,
    as_value,
    bit_length,
    constant,
    select,
)
from rankone.kernels.matrix import Index, Matrix, load_lanes, store_lanes
from rankone.kernels.numbers.arithmetic import Arithmetic
from rankone.kernels.numbers.elements import Element, convert


class Output(Struct):
    """Where a product's sums go.

    The planner may transpose a product, or fold a stack into its rows. `rows` and `columns` follow
    such changes as C does, and so give each element's place as the caller sees it.
    """

    c: Matrix
    rows: Index  # counted on through all the matrices of a stack
    columns: Index
    height: Int  # the caller's m
    parameters: Pointer

    def locate(self, step: Operand, height: Operand, parameters: Pointer) -> None:
        """Begin at the first row and column. With a step of 0, places aren't kept."""
        self.update(height=height, parameters=parameters)
        self.rows.update(data=0, row=step, column=0)
        self.columns.update(data=0, row=0, column=step)

    def move(self, i: Operand, j: Operand) -> None:
        for matrix in (self.c, self.rows, self.columns):
            matrix.data = matrix.element(i, j)

    def transposed(self) -> "Output":
        new = self.copy()
        new.update(**{name: getattr(self, name).transposed() for name in ("c", "rows", "columns")})
        return new


class Coordinate(NamedTuple):
    """The row, or the column, of each lane: `first` plus its offset if it `moves`."""

    first: Int
    offsets: Sequence[int]
    moves: Value | bool = True

    @property
    def numbers(self) -> Value:
        """A vector of int64."""
        return self.first + select(as_value(self.moves), constant(self.offsets, I64), 0)

    def read(self, array: Pointer, element: Element) -> Value:
        """Each lane's element of a contiguous array that this coordinate indexes."""
        start, size = array + self.first * element.size, element.size
        values = Variable(load_lanes(element, start, [0] * len(self.offsets)))
        with when(self.moves):
            values.set(load_lanes(element, start, [offset * size for offset in self.offsets]))
        return values.get()


@dataclass(frozen=True)
class Site:
    """The elements of the result that a vector of sums is for. Lanes may repeat an element."""

    out: Output
    c: Pointer
    offsets: Sequence[int]  # of each lane from `c`, in bytes
    coordinates: Sequence[Coordinate]
    is_new: Sequence[bool]  # whether each lane is its element's first
    located: bool = True

    @property
    def count(self) -> int:
        return len(self.offsets)

    @property
    def parameters(self) -> Pointer:
        return self.out.parameters

    @property
    def row(self) -> Coordinate:
        """Counted on through all the members of a stack."""
        return self._coordinate(0)

    @property
    def column(self) -> Coordinate:
        return self._coordinate(1)

    def _coordinate(self, axis: int) -> Coordinate:
        if not self.located:
            raise TypeError("an epilogue that asks for its row or column must be `located`")
        return self.coordinates[axis]

    def place(self) -> tuple[Value, Value, Value]:
        """Each lane's matrix in the stack, counted in C order, and its i and j."""
        rows = self.row.numbers
        return rows // self.out.height, rows % self.out.height, self.column.numbers

    def old(self, c: Element) -> Value:
        """What C held before the product."""
        return load_lanes(c, self.c, self.offsets)

    def each(self, chosen: Value, values: Value) -> Iterator[tuple[Int, Int, Value]]:
        """The row, column and value of each chosen lane. No element of the result comes twice."""
        vectors = self.row.numbers, self.column.numbers, values
        arrays = [stack(vector.type.size).of(vector.type.scalar) for vector in vectors]
        for array, vector in zip(arrays, vectors, strict=True):
            array.store(vector)
        fresh = sum(new << lane for lane, new in enumerate(self.is_new))
        left = Variable(chosen.view(Type("uint", self.count)).to(I64) & fresh)
        with repeat(lambda: left != 0):
            lane = bit_length(left & -left) - 1
            left.set(left & left - 1)
            yield arrays[0][lane], arrays[1][lane], arrays[2][lane]


@dataclass(frozen=True)
class Epilogue:
    """Every path calls `apply` on finished sums, and stores what it returns as `c`."""

    c: Element

    # One that asks for no row or column says so, and the planner may then fold any stack.
    located: ClassVar[bool] = True
    vectors: ClassVar[int] = 1  # registers of sums that it likes to have at once

    def apply(self, sums: Value, total: Element, site: Site) -> Value | None:
        """The elements of C for these sums, which are `total`s. None if `c` is NOTHING."""
        raise NotImplementedError

    def finish(self, total: Element, *vectors: tuple[Value, Site]) -> None:
        """Stores come last, since vectors may overlap and each must find the old C."""
        results = [
            self.apply(sums, total, replace(site, located=self.located)) for sums, site in vectors
        ]
        for result, (_, site) in zip(results, vectors, strict=True):
            size = 0 if result is None else result.type.size
            kinds_differ = result is not None and result.type.is_float != self.c.scalar.is_float
            if size != site.count * self.c.size or kinds_differ:
                raise TypeError(f"{type(self).__name__}.apply must return {self.c}: see `convert`")
            if result is not None:
                store_lanes(self.c, site.c, site.offsets, result)


@final
class Store(Epilogue):
    located = False

    def apply(self, sums: Value, total: Element, site: Site) -> Value:
        return convert(sums, total, self.c)


@final
@dataclass(frozen=True)
class Accumulate(Epilogue):
    """Adds the sums to C, which holds totals. This is how the groups of k come together."""

    arithmetic: Arithmetic

    located = False

    def apply(self, sums: Value, total: Element, site: Site) -> Value:
        return self.arithmetic.add(site.old(total), sums)
