"""Kernels for one tiny shape and layout, which run down a whole stack."""

import math
from itertools import product
from typing import NamedTuple, TypeAlias

from rankone.codegen.control import Function, function, loop
from rankone.codegen.machine import keep_lanes
from rankone.codegen.memory import NULL, Pointer, stack
from rankone.codegen.module import current_target
from rankone.codegen.values import Int, Value, Variable
from rankone.kernels.epilogues.epilogue import Coordinate, Epilogue, Output, Site
from rankone.kernels.matrix import LARGEST_TRANSPOSE, load_lanes, transposed_rows
from rankone.kernels.micro.tile import (
    Panel,
    Sums,
    Tile,
    fewest_lanes,
    multiply_run,
    rows_that_fit,
    spread_one,
)
from rankone.kernels.numbers.arithmetic import Arithmetic, Parts
from rankone.kernels.numbers.elements import Element

Cell: TypeAlias = tuple[int, int, int]  # a member of the stack, a row and a column
# The cell in each lane of each vector of each row of a tile. Repeats take the place of masks.
Cells: TypeAlias = list[list[list[Cell]]]

_MOST_UNROLLED = 128  # multiply-adds; past this a loop over k costs little and compiles faster
# Two FMA units of latency four need eight chains. A core overlaps short ones by itself, but long
# ones have to be interleaved.
_CHAINS, _LONG_CHAIN = 8, 8
_MOST_HELD = 3072  # bytes of a shared B on the stack; a frame under a page needs no probe


class Strides(NamedTuple):
    next: int
    row: int
    column: int

    def offset(self, cell: Cell) -> int:
        return sum(index * stride for index, stride in zip(cell, self, strict=True))


class Geometry(NamedTuple):
    """Everything that a kernel takes as constant. The last two place the sums, as in `Output`."""

    m: int
    n: int
    k: int
    a: Strides
    b: Strides
    c: Strides
    rows: Strides
    columns: Strides

    @property
    def is_alone(self) -> bool:
        return not (self.a.next or self.b.next or self.c.next)


def _by_rows(arithmetic: Arithmetic, shape: Geometry, members: int) -> list[list[Cells]]:
    """Tiles whose vectors lie along the rows of C, in the groups that run together."""
    target, m, n = current_target(), shape.m, shape.n
    lanes = arithmetic.lanes(target)
    if n >= lanes:  # the last vector steps back to end at the edge
        spans = [list(range(min(j, n - lanes), n))[:lanes] for j in range(0, n, lanes)]
    else:
        half = 1 << n.bit_length() - 1
        span = list(range(n)) if half == n else [*range(half), *range(n - half, n)]
        spans = [
            span
            * (
                max(1, fewest_lanes(arithmetic) // len(span))
                if n * arithmetic.item.parts > 1
                else 1
            )
        ]
    # Cut from the right, so that the two vectors that overlap are in one tile.
    across = min(len(spans), max(2, target.registers // 4 // arithmetic.chains))
    cuts = [spans[max(0, end - across) : end] for end in range(len(spans), 0, -across)]
    down = -(-m // rows_that_fit(arithmetic, target, across))
    return [
        [[[[(s, i, j) for j in span] for span in cut] for i in rows] for s in range(members)]
        for rows in (range(m * tile // down, m * (tile + 1) // down) for tile in range(down))
        for cut in reversed(cuts)
    ]


def _by_cells(arithmetic: Arithmetic, shape: Geometry, members: int) -> list[list[Cells]]:
    """Tiles of one vector, which takes the next cells of C across rows and members."""
    lanes = arithmetic.lanes(current_target())
    cells = sorted(product(range(members), range(shape.m), range(shape.n)), key=shape.c.offset)
    return [[[[cells[first : first + lanes]]]] for first in range(0, len(cells), lanes)]


def _layouts(arithmetic: Arithmetic, shape: Geometry, a_size: int) -> dict[int, list[list[Cells]]]:
    """The tiles for several members at once, and then for one."""
    m, n, k, lanes = shape.m, shape.n, shape.k, arithmetic.lanes(current_target())
    # Rows that would leave most lanes idle are worth the shuffles that put several in a vector,
    # as long as A's are near enough for a few loads to bring them all.
    short = 2 * n < lanes and n * arithmetic.item.size <= 16 * arithmetic.instructions
    near = k <= _LONG_CHAIN and abs(shape.a.next) <= m * k * a_size
    members = lanes // math.gcd(lanes, m * n)
    layouts = {1: _by_rows(arithmetic, shape, 1)}
    if shape.is_alone:
        return layouts
    if short and near and members * m * n // lanes * k <= _MOST_UNROLLED:
        return {members: _by_cells(arithmetic, shape, members)} | (layouts if members > 1 else {})
    most = _CHAINS // (m * -(-n // lanes) * arithmetic.chains) if k >= _LONG_CHAIN else 1
    return {most: _by_rows(arithmetic, shape, most)} | layouts if most > 1 else layouts


def stack_function(
    arithmetic: Arithmetic, a: Element, b: Element, epilogue: Epilogue, shape: Geometry
) -> Function:
    """Code for `count` products of this shape, whose k is no longer than a run."""
    k, item, shared = shape.k, arithmetic.item, not (shape.b.next or shape.is_alone)

    def read_a(here: Pointer, cells: list[Cell]) -> Parts:
        offsets = [shape.a.offset((s, i, 0)) for s, i, _ in cells]
        if len(set(offsets)) == 1:
            return spread_one(arithmetic, a, here + offsets[0], len(cells))
        return arithmetic.spread(arithmetic.a_format.admit(load_lanes(a, here, offsets), a))

    def b_offsets(cells: list[Cell]) -> tuple[int, ...]:
        return tuple(shape.b.offset((s, 0, j)) for s, _, j in cells)

    def read_b(here: Pointer, offsets: tuple[int, ...]) -> Value:
        return arithmetic.b_format.admit(load_lanes(b, here, offsets), b)

    def copy_b(start: Pointer, copies: dict[tuple[int, ...], Pointer]) -> None:
        """Write each vector of B for every step, so that the tiles just load them."""
        for offsets, copy in copies.items():
            size, side = len(offsets) * item.size, min(LARGEST_TRANSPOSE, 1 << k.bit_length() - 1)
            if shape.b.row != b.size or len(offsets) < 4:
                for p in loop(k):
                    (copy + p * size).store(read_b(start + p * shape.b.row, offsets))
                continue
            side = min(side, len(offsets))
            for first in sorted({min(step, k - side) for step in range(0, k, side)}):
                columns = [b.load(start + at + first * b.size, side) for at in offsets]
                for below, row in enumerate(transposed_rows(columns, b)):
                    (copy + (first + below) * size).store(arithmetic.b_format.admit(row, b))

    def copies_for(groups: list[list[Cells]]) -> dict[tuple[int, ...], Pointer]:
        """A copy pays for a B that the members share, which LLVM can then keep in registers, and
        for one that is contiguous along k, which is then transposed a square at a time."""
        patterns = dict.fromkeys(
            b_offsets(cells) for tiles in groups for tile in tiles for cells in tile[0]
        )
        crosswise = shape.b.row == b.size and min(k, shape.n) > 4
        if not (crosswise or shared) or sum(map(len, patterns)) * k * item.size > _MOST_HELD:
            return {}
        return {offsets: stack(k * len(offsets) * item.size) for offsets in patterns}

    def site(out: Output, first: Int, cells: list[Cell], seen: set[Cell]) -> Site:
        row, column = (
            Coordinate(
                index.data + first * strides.next + strides.offset(cells[0]),
                [strides.offset(cell) - strides.offset(cells[0]) for cell in cells],
            )
            for index, strides in ((out.rows, shape.rows), (out.columns, shape.columns))
        )
        is_new = [cell not in seen and cell not in cells[:lane] for lane, cell in enumerate(cells)]
        seen.update(cells)
        c = out.c.data + first * shape.c.next
        return Site(out, c, [shape.c.offset(cell) for cell in cells], row, column, is_new)

    @function
    def multiply_stack(count: Int, a_start: Pointer, b_start: Pointer, given: Output) -> None:
        out, done, layouts = given.copy(), Variable(0), _layouts(arithmetic, shape, a.size)

        def run_of(
            first: Int, tile: Cells, held: dict[tuple[int, ...], Pointer]
        ) -> tuple[Sums, Panel[Parts], Panel[Value]]:
            lanes, columns = len(tile[0][0]), [b_offsets(cells) for cells in tile[0]]
            a_panel = Panel(
                a_start + first * shape.a.next,
                shape.a.column,
                lambda here, r: read_a(here, tile[r][0]),
            )
            b_panel = Panel(
                b_start + first * shape.b.next,
                shape.b.row,
                lambda here, v: read_b(here, columns[v]),
            )
            if held:  # the panel then counts bytes from the start of each copy
                b_panel = Panel(
                    NULL,
                    lanes * item.size,
                    lambda here, v: item.load(held[columns[v]] + here.number, lanes),
                )
            return Sums(arithmetic, Tile(len(tile), len(columns), lanes)), a_panel, b_panel

        for members, groups in layouts.items():
            vectors = sum(len(tile) * len(tile[0]) for tiles in groups for tile in tiles)
            unrolled = vectors * k * arithmetic.chains <= _MOST_UNROLLED
            held = copies_for(groups)
            copy_b(b_start, held if shared else {})
            for first in loop(done, count - (members - 1), members):
                copy_b(b_start + first * shape.b.next, {} if shared else held)
                seen: set[Cell] = set()
                for tiles in groups:
                    runs = [run_of(first, tile, held) for tile in tiles]
                    for _ in range(k) if unrolled else loop(k):
                        for run in runs:
                            multiply_run(*run, range(1))
                    finished = [
                        (keep_lanes(sums.total((r, v))), site(out, first, tile[r][v], seen))
                        for (sums, _, _), tile in zip(runs, tiles, strict=True)
                        for r, v in sums.places
                    ]
                    epilogue.finish(arithmetic.total, *finished)
                done.set(first + members)

    return multiply_stack
