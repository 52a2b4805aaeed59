"""Kernels for one tiny shape and layout, which run down a whole stack."""

from dataclasses import dataclass

from rankone.codegen import (
    Cursor,
    Function,
    Int,
    Pointer,
    Value,
    current_target,
    function,
    loop,
    stack,
)
from rankone.codegen.machine import keep_lanes
from rankone.kernels.arithmetic import Arithmetic, Parts
from rankone.kernels.elements import Element, convert
from rankone.kernels.tile import Panel, Sums, Tile, multiply_run, rows_that_fit

_MOST_UNROLLED = 128  # multiply-adds; past this a loop over k costs little and compiles faster
_NARROWEST_REGISTER = 16  # bytes


@dataclass(frozen=True)
class Operand:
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

    def load(self, operand: Operand, row: Pointer) -> Value:
        element = operand.element
        if operand.column != element.size:
            columns = [start + j for start in self.starts for j in range(self.length)]
            return element.gather(row, [j * operand.column for j in columns])
        first, *second = (element.load(row + j * element.size, self.length) for j in self.starts)
        return element.pick(first, range(2 * self.length), *second) if second else first

    def store(self, operand: Operand, row: Pointer, vector: Value) -> None:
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


def _private_copy(b: Operand, start: Pointer, k: int, n: int) -> Pointer:
    """A B that the whole stack shares, made contiguous. LLVM can keep a copy in registers."""
    copy = stack(k * n * b.element.size)
    for p in loop(k):
        for j in loop(n):
            value = b.element.load(start + p * b.row + j * b.column)
            (copy + (p * n + j) * b.element.size).store(value)
    return copy


def stack_function(
    arithmetic: Arithmetic, m: int, n: int, k: int, a: Operand, given_b: Operand, c: Operand
) -> Function:
    """Code for `count` products of m x k by k x n, with k no longer than a run."""
    size = given_b.element.size
    b = given_b if given_b.next else Operand(given_b.element, n * size, size, 0)

    def multiply(
        rows: range, spans: list[Span], a_at: Pointer, b_at: Pointer, c_at: Pointer
    ) -> None:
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

        sums = Sums(arithmetic, Tile(len(rows), len(spans), lanes))
        unrolled = m * k * len(spans) * arithmetic.chains <= _MOST_UNROLLED
        steps = range(k) if unrolled else loop(k)
        multiply_run(sums, Panel(a_at, a.column, a_value), Panel(b_at, b.row, b_vector), steps)
        for r, v in sums.places:
            totals = arithmetic.add(arithmetic.zero(lanes), arithmetic.settle(sums[r, v]))
            stored = convert(
                keep_lanes(totals) if lanes > width else totals, arithmetic.total, c.element
            )
            spans[v].store(c, c_at + rows[r] * c.row, stored)

    @function
    def multiply_stack(count: Int, a_start: Pointer, b_start: Pointer, c_start: Pointer) -> None:
        target = current_target()
        spans = _spans(n, arithmetic.lanes(target))
        across = min(len(spans), max(1, target.registers // 4 // arithmetic.chains))
        tiles_down = -(-m // rows_that_fit(arithmetic, target, across))
        if b.next == 0:
            b_start = _private_copy(given_b, b_start, k, n)
        places = [Cursor(start) for start in (a_start, b_start, c_start)]
        for _ in loop(count):
            for tile in range(tiles_down):
                rows = range(m * tile // tiles_down, m * (tile + 1) // tiles_down)
                for first in range(0, len(spans), across):
                    multiply(rows, spans[first : first + across], *places)
            for place, operand in zip(places, (a, b, c), strict=True):
                place.advance(operand.next)

    return multiply_stack
