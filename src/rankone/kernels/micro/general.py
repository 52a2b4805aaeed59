"""One small, slow kernel for any product, which serves until a faster one has earned its compile.

It takes an element at a time, and so reads as the summation order of docs/numerics.md.
"""

from rankone.codegen.control import Function, function, loop
from rankone.codegen.machine import keep_lanes
from rankone.codegen.memory import Pointer, stack
from rankone.codegen.values import Int, Value, Variable, bit_length, ceil_div, minimum, select
from rankone.kernels.epilogues.epilogue import Coordinate, Epilogue, Output, Site
from rankone.kernels.matrix import Matrix
from rankone.kernels.micro.dots import dot_lanes
from rankone.kernels.micro.tile import Panel, Sums, Tile, fewest_lanes, multiply_run, spread_one
from rankone.kernels.numbers.arithmetic import GROUP, RUN, Arithmetic
from rankone.kernels.numbers.elements import Element


def general_function(
    arithmetic: Arithmetic, a: Element, b: Element, epilogue: Epilogue
) -> Function:
    total, lanes = arithmetic.total, fewest_lanes(arithmetic)

    def read_b(here: Pointer, _: int) -> Value:
        return arithmetic.item.pick(arithmetic.b_format.admit(b.load(here), b), [0] * lanes)

    def chain(row: Matrix, column: Matrix, start: Int, stop: Int, step: Int) -> Value:
        sums = Sums(arithmetic, Tile(1, 1, lanes))
        multiply_run(
            sums,
            Panel(
                row.element(0, start),
                step * row.column,
                lambda here, _: spread_one(arithmetic, a, here, lanes),
            ),
            Panel(column.element(start, 0), step * column.row, read_b),
            loop(start, stop, step),
        )
        return arithmetic.settle(sums[0, 0])

    def group(row: Matrix, column: Matrix, start: Int, stop: Int, along_k: Value) -> Value:
        """Runs are added in order. Along k there are interleaved chains, added by halves."""
        size = lanes * total.size
        chains, step = stack(GROUP // RUN * size), select(along_k, dot_lanes(arithmetic), 1)
        count = select(along_k, step, ceil_div(stop - start, RUN))
        for index in loop(count):
            first = start + index * select(along_k, 1, RUN)
            last = select(along_k, stop, minimum(first + RUN, stop))
            (chains + index * size).store(chain(row, column, first, last, step))
        for index in loop(1, count):
            # By halves: the last chain goes to the one that its highest bit tells it from.
            source = select(along_k, count - index, index)
            into = select(along_k, source - (1 << bit_length(source) - 1), 0)
            x, y = (total.load(chains + each * size, lanes) for each in (into, source))
            (chains + into * size).store(arithmetic.add(x, y))
        return total.load(chains, lanes)

    @function
    def general(
        left: Matrix, right: Matrix, out: Output, m: Int, n: Int, k: Int, along_k: Int
    ) -> None:
        for i in loop(m):
            for j in loop(n):
                row, column, sums = (
                    left.corner(i, 0),
                    right.corner(0, j),
                    Variable(arithmetic.zero(lanes)),
                )
                for start in loop(0, k, GROUP):
                    added = group(row, column, start, minimum(start + GROUP, k), along_k != 0)
                    sums.set(arithmetic.add(sums.get(), added))
                place = [Coordinate(x.element(i, j), [0]) for x in (out.rows, out.columns)]
                site = Site(out, out.c.element(i, j), [0], place, [True])
                epilogue.finish(total, (total.pick(keep_lanes(sums.get()), [0]), site))

    return general
