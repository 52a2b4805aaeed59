"""Rows of A against columns of B that are contiguous along k. The tile's vectors run along k."""

from collections.abc import Iterator
from functools import reduce
from typing import Any

from rankone.codegen.control import Function, function, loop, repeat, when
from rankone.codegen.machine import keep_lanes
from rankone.codegen.memory import CACHE_LINE, Pointer, first_lanes
from rankone.codegen.module import current_target
from rankone.codegen.targets import Target
from rankone.codegen.types import U64
from rankone.codegen.values import Int, Value, Variable, select
from rankone.kernels.matrix import Batch, store_lanes
from rankone.kernels.micro.tile import Panel, Sums, Tile, as_items, multiply_run
from rankone.kernels.numbers.arithmetic import CHAIN_BYTES, SHORTEST_DOT, Arithmetic, Parts
from rankone.kernels.numbers.elements import Element
from rankone.kernels.numbers.formats import Format

_MOST_COLUMNS = 4  # streams from memory; more gain nothing
# Columns of so few bytes, read side by side, make no stream that the hardware's prefetcher knows.
_SHORT_COLUMN, _LEAD = 512, 4096


def dot_lanes(arithmetic: Arithmetic) -> int:
    """How many sums are interleaved. A complex one has twice the accumulators of its size."""
    lanes = CHAIN_BYTES // (arithmetic.item.size * min(arithmetic.chains, 2))
    return min(lanes, SHORTEST_DOT - 1)  # even for bytes, every dot has one whole step


def dots_tile(arithmetic: Arithmetic, target: Target, several_rows: bool) -> Tile:
    """Rows of A by columns of B, and how many of their chains are summed in one pass along k."""
    lanes, chains = dot_lanes(arithmetic), arithmetic.chains
    if several_rows:  # a register's worth of chains at a time, so that more dots fit
        rows = (target.registers - arithmetic.spare_registers(target)) // (
            (_MOST_COLUMNS + 1) * chains
        )
        return Tile(
            max(1, min(_MOST_COLUMNS, rows)), _MOST_COLUMNS, min(lanes, arithmetic.lanes(target))
        )
    each = -(-lanes * arithmetic.item.size * chains // target.vector_bytes)
    # The row takes as many registers as a dot. x86 multiplies B from memory, and Arm must load it.
    room = (target.registers - (0 if target.is_x86 else 1)) // each
    return Tile(1, max(1, min(_MOST_COLUMNS, room - 1)), lanes)


def dots_function(arithmetic: Arithmetic, a_format: Format, b: Element, tile: Tile) -> Function:
    """Code for a Batch with k within a group, and m a multiple of the tile's rows.

    The rows of A and of the sums are contiguous.
    """
    rows, lanes, period, total = tile.rows, tile.lanes, dot_lanes(arithmetic), arithmetic.total

    def one_pass(dots: Batch, i: Int, j: Int, columns: int, first: int) -> list[Value]:
        """The chains from `first` on, of each dot."""
        sums, left = Sums(arithmetic, Tile(rows, columns, lanes)), Variable(dots.k - first)

        def panels(
            a_at: Pointer, b_at: Pointer, present: Int | None
        ) -> tuple[Panel[Parts], Panel[Value]]:
            def load(source: Element, at: Pointer) -> Value:
                if present is None:
                    return source.load(at, lanes)
                return source.load_first(at, present, lanes)

            def read_a(at: Pointer, r: int) -> Parts:
                loaded = load(a_format.item, at + r * dots.a.row)
                return arithmetic.spread(as_items(loaded, a_format, arithmetic.a_format))

            def read_b(at: Pointer, v: int) -> Value:
                return arithmetic.b_format.admit(load(b, at + v * dots.b.column), b)

            a_step, b_step = period * a_format.item.size, period * b.size
            return Panel(a_at, a_step, read_a), Panel(b_at, b_step, read_b)

        def whole_vectors() -> Iterator[None]:
            with repeat(lambda: left >= lanes):
                yield
                left.set(left - period)
                finals: list[Any] = [arithmetic.is_final(sums[place]) for place in sums.places]
                if finals[0] is not None:
                    left.set(select(reduce(Value.__and__, finals), 0, left))

        a_start = dots.a.element(i, 0) + first * a_format.item.size
        a_panel, b_panel = panels(a_start, dots.b.element(first, j), None)
        multiply_run(sums, a_panel, b_panel, whole_vectors())
        with when(left > 0):
            before = [chain.get() for chain in sums.registers]
            multiply_run(sums, *panels(a_panel.here, b_panel.here, left.get()), range(1))
            if not arithmetic.ignores_zeros:
                for chain, old in zip(sums.registers, before, strict=True):
                    chain.set(select(first_lanes(left, old.type), chain, old))
        return [arithmetic.settle(sums[place]) for place in sums.places]

    def multiply(dots: Batch, i: Int, j: Int, columns: int) -> None:
        def passes(first: int, apart: int) -> list[Value]:
            """The sum of the passes that start so far apart, added by halves as chains are."""
            if apart == period:
                return one_pass(dots, i, j, columns, first)
            halves = passes(first, 2 * apart), passes(first + apart, 2 * apart)
            return list(map(arithmetic.add, *halves))

        if columns > 1 and rows == 1:
            span = select(dots.b.column.to(U64) <= _SHORT_COLUMN, columns * dots.b.column, 0)
            for line in loop(_LEAD, _LEAD + span, CACHE_LINE):
                (dots.b.element(0, j) + line).prefetch()
        chains, offsets = passes(0, lanes), [v * total.size for v in range(columns)]
        for r in range(rows):
            totals = _fold(arithmetic, chains[r * columns : (r + 1) * columns])
            store_lanes(total, dots.sums.element(i + r, j), offsets, totals)

    @function
    def dots(given: Batch) -> None:
        job = given.copy()
        for _ in loop(job.count):
            for i in loop(0, job.m, rows):
                j = Variable(0)
                for columns in dict.fromkeys([tile.vectors, 1]):
                    for first in loop(j, job.n - (columns - 1), columns):
                        multiply(job, i, first, columns)
                        j.set(first + columns)
            job.a.data += job.a_next
            job.b.data += job.b_next
            job.sums.data += job.sums_next

    return dots


def _fold(arithmetic: Arithmetic, dots: list[Value]) -> Value:
    """Add the upper half of each dot's chains to the lower half until one is left, and then zero.

    Once a dot fits in a register, two share each addition. Their totals end up side by side.
    """
    total, register = arithmetic.total, current_target().vector_bytes
    width = chains = dots[0].type.lanes // total.parts

    def in_pairs() -> Iterator[tuple[Value, Value]]:
        """One left over pairs with itself: lanes left to chance could raise a flag."""
        return zip(dots[::2], [*dots[1::2], dots[-1]], strict=False)

    while chains := chains // 2:
        size = dots[0].type.size
        if size <= register and (len(dots) > 1 or size <= 16):
            pairs, lanes = in_pairs(), 2 * width
        else:
            pairs, lanes, width = zip(dots, dots, strict=True), width, width // 2
        halves = [[lane for lane in range(lanes) if lane & chains == bit] for bit in (0, chains)]
        dots = [arithmetic.add(*(total.pick(x, half, y) for half in halves)) for x, y in pairs]
    while len(dots) > 1:  # they took too many registers to have all met yet
        width *= 2
        dots = [total.pick(x, range(width), y) for x, y in in_pairs()]
    return keep_lanes(arithmetic.add(dots[0], arithmetic.zero(width)))
