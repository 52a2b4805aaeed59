"""Kernels for one tiny shape and layout, which run down a whole stack."""

from dataclasses import dataclass
from typing import TypeAlias

from rankone.codegen import (
    Function,
    Int,
    Pointer,
    Value,
    Variable,
    current_target,
    function,
    loop,
    stack,
)
from rankone.codegen.machine import keep_lanes
from rankone.kernels.arithmetic import Arithmetic, Parts
from rankone.kernels.elements import Element, convert
from rankone.kernels.tile import Panel, Sums, Tile, multiply_run, rows_that_fit

Places: TypeAlias = tuple[Pointer, Pointer, Pointer]  # of one product's A, B and C

_MOST_UNROLLED = 128  # multiply-adds; past this a loop over k costs little and compiles faster
_NARROWEST_REGISTER = 16  # bytes
# Two FMA units of latency four need eight chains. A core overlaps short ones by itself, but long
# ones have to be interleaved.
_CHAINS, _LONG_CHAIN = 8, 8


@dataclass(frozen=True)
class Strided:
    """One of a stack's three arrays. Strides are in bytes."""

    element: Element
    row: int
    column: int
    next: int


@dataclass(frozen=True)
class Span:
    """The columns in one vector: stretches of `length` from each of `starts`, which may overlap.

    Overlapping takes the place of masks. A column that is computed twice gets the same bits twice.
    """

    starts: tuple[int, ...]
    length: int

    def load(self, operand: Strided, row: Pointer) -> Value:
        element = operand.element
        if operand.column != element.size:
            columns = [start + j for start in self.starts for j in range(self.length)]
            return element.gather(row, [j * operand.column for j in columns])
        first, *second = (element.load(row + j * element.size, self.length) for j in self.starts)
        return element.pick(first, range(2 * self.length), *second) if second else first

    def store(self, operand: Strided, row: Pointer, vector: Value) -> None:
        together = self.length if operand.column == operand.element.size else 1
        for index, start in enumerate(self.starts):
            for j in range(0, self.length, together):
                lane = index * self.length + j
                part = operand.element.pick(vector, range(lane, lane + together))
                (row + (start + j) * operand.column).store(part)


def _spans(n: int, lanes: int) -> list[Span]:
    if n >= lanes:
        return [Span((min(j, n - lanes),), lanes) for j in range(0, n, lanes)]
    length = 1 << n.bit_length() - 1
    return [Span((0,) if length == n else (0, n - length), length)]


def _private_copy(b: Strided, start: Pointer, k: int, n: int) -> Pointer:
    """A B that the whole stack shares, made contiguous. LLVM can keep a copy in registers."""
    copy = stack(k * n * b.element.size)
    for p in loop(k):
        for j in loop(n):
            value = b.element.load(start + p * b.row + j * b.column)
            (copy + (p * n + j) * b.element.size).store(value)
    return copy


def stack_function(
    arithmetic: Arithmetic, m: int, n: int, k: int, a: Strided, given_b: Strided, c: Strided
) -> Function:
    """Code for `count` products of m x k by k x n, with k no longer than a run."""
    size = given_b.element.size
    b = given_b if given_b.next else Strided(given_b.element, n * size, size, 0)

    def multiply(rows: range, spans: list[Span], products: list[Places]) -> None:
        """The same tile of each of several products, a step of k at a time."""
        item, width = arithmetic.item, len(spans[0].starts) * spans[0].length
        # Floats fill a register with repeats, as lanes left to chance could raise a flag.
        partial = item.scalar.is_float and width * item.parts > 1
        lanes = max(width, _NARROWEST_REGISTER // item.size) if partial else width

        def a_value(here: Pointer, r: int) -> Parts:
            if arithmetic.reads_in_place(a.element):
                return arithmetic.broadcast(here + rows[r] * a.row, lanes)
            value = arithmetic.admit(a.element.load(here + rows[r] * a.row), a.element)
            return arithmetic.spread(item.pick(value, [0] * lanes))

        def b_vector(here: Pointer, v: int) -> Value:
            values = arithmetic.admit(spans[v].load(b, here), b.element)
            return item.pick(values, [lane % width for lane in range(lanes)])

        tile = Tile(len(rows), len(spans), lanes)
        runs = [
            (Sums(arithmetic, tile), Panel(a_at, a.column, a_value), Panel(b_at, b.row, b_vector))
            for a_at, b_at, _ in products
        ]
        unrolled = len(products) * m * k * len(spans) * arithmetic.chains <= _MOST_UNROLLED
        for _ in range(k) if unrolled else loop(k):
            for run in runs:
                multiply_run(*run, range(1))
        for (sums, _, _), (_, _, c_at) in zip(runs, products, strict=True):
            for r, v in sums.places:
                totals = arithmetic.add(arithmetic.zero(lanes), arithmetic.settle(sums[r, v]))
                kept = keep_lanes(totals) if lanes > width else totals
                stored = convert(kept, arithmetic.total, c.element)
                spans[v].store(c, c_at + rows[r] * c.row, stored)

    @function
    def multiply_stack(count: Int, a_start: Pointer, b_start: Pointer, c_start: Pointer) -> None:
        target = current_target()
        spans = _spans(n, arithmetic.lanes(target))
        across = min(len(spans), max(1, target.registers // 4 // arithmetic.chains))
        tiles_down = -(-m // rows_that_fit(arithmetic, target, across))
        if b.next == 0:
            b_start = _private_copy(given_b, b_start, k, n)
        done, chains = Variable(0), m * len(spans) * arithmetic.chains
        most = max(1, _CHAINS // chains) if k >= _LONG_CHAIN else 1
        for together in dict.fromkeys([most, 1]):
            for first in loop(done, count - (together - 1), together):
                products = [
                    (a_start + i * a.next, b_start + i * b.next, c_start + i * c.next)
                    for i in (first + ahead for ahead in range(together))
                ]
                for tile in range(tiles_down):
                    rows = range(m * tile // tiles_down, m * (tile + 1) // tiles_down)
                    for v in range(0, len(spans), across):
                        multiply(rows, spans[v : v + across], products)
                done.set(first + together)

    return multiply_stack
