"""What the type-erased loops know: a product, and the table of kernels that serves it."""

from enum import IntEnum
from typing import Annotated

from rankone.codegen import (
    ADDRESS,
    I64,
    Flag,
    Int,
    Operand,
    Pointer,
    Struct,
    Value,
    Variable,
    bit_length,
    loop,
    minimum,
    select,
)
from rankone.kernels.arithmetic import RUN
from rankone.kernels.matrix import Matrix
from rankone.kernels.tile import MOST_ROWS

MOST_AXES = 64  # NumPy's own limit

# For estimates only. A core moves about this many bytes a cycle in L3, and twice that in L2.
_BYTES_A_CYCLE = 16
_CYCLES_A_PRODUCT = 40  # calls and set-up, whatever the size
_LONGEST_ESTIMATED_K = 1 << 24  # keeps the estimate from overflowing; it is "long" by then


class Part(IntEnum):
    """The separately compiled kernels. Numbers 1 to MOST_ROWS are strips of that many rows."""

    PACK_A = MOST_ROWS + 1
    PACK_B = MOST_ROWS + 2
    DOTS = MOST_ROWS + 3
    ACCUMULATE = MOST_ROWS + 4
    FINISH = MOST_ROWS + 5
    MIRROR = MOST_ROWS + 6
    MAGNITUDE_A = MOST_ROWS + 7
    MAGNITUDE_B = MOST_ROWS + 8


class Kernels(Struct):
    """One recipe's kernels and their dimensions. Sizes are in bytes."""

    parts: Pointer  # code addresses, indexed by Part
    ready: Int  # a bit for each part that is compiled
    swapped: Pointer  # the Kernels of the transposed product, if there is one
    narrower: Pointer  # faster Kernels for integers of fewer bits, if there are any
    streamed: Pointer  # Kernels that convert B without packing it, if it needs converting
    shapes: Pointer  # the ShapeTable, if stacks can be specialised
    operand_bits: Int
    product_bits: Int
    mr: Int
    nr: Int
    lanes: Int
    heights: Annotated[Pointer, I64]  # of a tile that spans C, by its vectors up to nr / lanes + 1
    dot_rows: Int
    steps: Int
    log_speed: Int  # of multiply-adds a cycle
    a_size: Int
    b_size: Int
    c_size: Int
    item_size: Int
    chain_size: Int  # of one element's accumulators
    sum_size: Int
    l1: Int
    l2: Int
    l3: Int
    a_in_place: Flag  # the tile can read A's dtype
    b_in_place: Flag
    b_packed: Flag  # already, by `rankone.pack`
    sums_in_c: Flag  # C's elements are the totals themselves
    saturates: Flag  # a total is a byte, which stays true once it is
    mirrors: Flag  # a symmetric product gives a symmetric C

    def code(self, part: Operand) -> Value:
        return self.parts.of(ADDRESS)[part]

    def strips(self, rows: Operand) -> Value:
        """The code that `strips.strips_function` writes, for strips of this height."""
        return self.code(rows)

    def whole_vectors(self, columns: Int) -> Int:
        """Rounded up, as a tile computes them."""
        return (columns + self.lanes - 1) & -self.lanes

    def items(self, depth: Int) -> Int:
        """How many items hold `depth` steps of k."""
        return (depth + self.steps - 1) >> (bit_length(self.steps) - 1)

    def cycles(self, m: Operand, n: Operand, k: Operand) -> Int:
        """Roughly what one core needs for an m x k by k x n product."""
        k = minimum(k, _LONGEST_ESTIMATED_K)
        traffic = m * k * self.a_size + k * n * self.b_size + m * n * self.c_size
        moving = select(traffic <= self.l2, traffic // 2, traffic) // _BYTES_A_CYCLE
        return (k * m * n >> self.log_speed) + moving + _CYCLES_A_PRODUCT


class Axis(Struct):
    """A batch axis, and each array's stride along it."""

    length: Int
    a: Int
    b: Int
    c: Int


class Product(Struct):
    """c = epilogue(a @ b, d), for each index of the batch axes."""

    table: Pointer
    m: Int
    n: Int
    k: Int
    a: Matrix
    b: Matrix
    c: Matrix
    d: Matrix
    parameters: Pointer
    axes: Int
    batch: Pointer

    @property
    def kernels(self) -> Kernels:
        return Kernels(self.table)

    def axis(self, index: Operand) -> Axis:
        return Axis.at(self.batch, index)

    def batch_size(self) -> Int:
        count = Variable(1)
        for index in loop(self.axes):
            count.set(count * self.axis(index).length)
        return count.get()

    def packed_b_size(self) -> Int:
        """At most, in bytes, if k is within one run."""
        return minimum(self.k, RUN) * (self.n + self.kernels.nr) * self.kernels.item_size

    def move(self, axis: Axis, by: Operand) -> None:
        """Go `by` matrices along a batch axis."""
        self.a.data += by * axis.a
        self.b.data += by * axis.b
        self.c.data += by * axis.c
