"""Matrix times vector with k contiguous: the tile's vectors run along k."""

from collections.abc import Iterator
from functools import reduce

from rankone.codegen import (
    Function,
    Int,
    Pointer,
    Struct,
    Target,
    Value,
    Variable,
    current_target,
    first_lanes,
    function,
    gather,
    repeat,
    select,
    when,
)
from rankone.kernels.arithmetic import CHAIN_BYTES, SHORTEST_DOT, Arithmetic, Parts
from rankone.kernels.elements import BOOLEAN, Element
from rankone.kernels.matrix import Matrix, vector_steps
from rankone.kernels.tile import Panel, Sums, Tile, multiply_run

_MOST_ROWS = 4  # streams from memory; more gain nothing


class Dots(Struct):
    """One group of k: totals[i] = Σ a[i, p]·x[p]."""

    rows: Int
    depth: Int
    a: Matrix
    x: Matrix
    totals: Matrix
    buffer: Pointer  # room for a contiguous copy of x, as items


def dot_lanes(arithmetic: Arithmetic) -> int:
    """How many sums are interleaved. A complex one has twice the accumulators of its size."""
    lanes = CHAIN_BYTES // (arithmetic.item.size * min(arithmetic.chains, 2))
    return min(lanes, SHORTEST_DOT - 1)  # even for bytes, every dot has one whole step


def dot_rows(arithmetic: Arithmetic, target: Target) -> int:
    """How many rows share each load of x."""
    row_bytes = dot_lanes(arithmetic) * arithmetic.item.size * arithmetic.chains
    registers = -(-row_bytes // target.vector_bytes)
    free = target.registers - registers - (0 if target.is_x86 else 1)  # x86 multiplies from memory
    return max(1, min(_MOST_ROWS, free // registers))


def dots_function(arithmetic: Arithmetic, a_source: Element, given_x: Element) -> Function:
    lanes = dot_lanes(arithmetic)
    # Every few rows read x again, so it is converted beforehand. Booleans seldom get far into it.
    converts = not arithmetic.reads_in_place(given_x) and arithmetic.total != BOOLEAN
    x_source = arithmetic.item if converts else given_x

    def copy_x(job: Dots) -> None:
        for p, count in vector_steps(job.depth, lanes, contiguous=job.x.row == given_x.size):
            elements = given_x.load(job.x.element(p, 0), count)
            place = job.buffer + p * x_source.size
            place.store(arithmetic.admit(elements, given_x) if converts else elements)
        job.x.data = job.buffer

    def multiply(dots: Dots, x: Pointer, first: Int, rows: int) -> None:
        """x is the tile's one row, so it is spread just once, and A's rows are its vectors."""
        sums = Sums(arithmetic, Tile(1, rows, lanes))
        left = Variable(dots.depth)

        def panels(
            x: Pointer, a: Pointer, present: Int | None
        ) -> tuple[Panel[Parts], Panel[Value]]:
            def load(source: Element, at: Pointer) -> Value:
                if present is None:
                    return source.load(at, lanes)
                return source.load_first(at, present, lanes)

            def read_x(at: Pointer, _: int) -> Parts:
                loaded = load(x_source, at)
                return arithmetic.spread(loaded if converts else arithmetic.admit(loaded, x_source))

            def read_a(at: Pointer, r: int) -> Value:
                return arithmetic.admit(load(a_source, at + r * dots.a.row), a_source)

            return Panel(x, lanes * x_source.size, read_x), Panel(a, lanes * a_source.size, read_a)

        def whole_vectors() -> Iterator[None]:
            with repeat(lambda: left >= lanes):
                yield
                left.set(left - lanes)
                finals = [
                    final
                    for place in sums.places
                    if (final := arithmetic.is_final(sums[place])) is not None
                ]
                if finals:
                    left.set(select(reduce(Value.__and__, finals), 0, left))

        x_panel, a_panel = panels(x, dots.a.element(first, 0), None)
        multiply_run(sums, x_panel, a_panel, whole_vectors())
        with when(left > 0):
            before = [chain.get() for chain in sums.registers]
            multiply_run(sums, *panels(x_panel.here, a_panel.here, left.get()), range(1))
            if not arithmetic.ignores_zeros:
                for chain, old in zip(sums.registers, before, strict=True):
                    chain.set(select(first_lanes(left, old.type), chain, old))
        for r in range(rows):
            dots.totals.element(first + r, 0).store(
                _fold(arithmetic, arithmetic.settle(sums[0, r]))
            )

    @function
    def dots(given: Dots) -> None:
        job = given.copy()
        with when(converts | (job.x.row != given_x.size)):
            copy_x(job)
        i = Variable(0)
        for rows in sorted({dot_rows(arithmetic, current_target()), 1}, reverse=True):
            with repeat(lambda: i + rows <= job.rows):  # noqa: B023 (called at once)
                multiply(job, job.x.data, i.get(), rows)
                i.set(i + rows)

    return dots


def _fold(arithmetic: Arithmetic, totals: Value) -> Value:
    """Add the upper half of the chains to the lower half until one is left, and then zero."""
    parts = arithmetic.total.parts
    while totals.type.lanes > parts:
        half = totals.type.lanes // 2
        low, high = totals.pick(range(half)), totals.pick(range(half, 2 * half))
        if low.type.is_float and low.type.size < 16:  # a register's unused lanes might raise a flag
            totals = gather([arithmetic.add(low.lane(i), high.lane(i)) for i in range(half)])
        else:
            totals = arithmetic.add(low, high)
    return arithmetic.add(totals, arithmetic.zero(1))
