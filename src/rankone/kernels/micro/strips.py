"""The two loops around the tile: along a strip of rows, and down the strips."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

from rankone.codegen.control import Function, function, loop, otherwise, repeat, when
from rankone.codegen.machine import keep_lanes, opaque, store_first
from rankone.codegen.memory import CACHE_LINE, Cursor, Pointer, first_lanes
from rankone.codegen.module import current_target
from rankone.codegen.structs import Flag, Struct
from rankone.codegen.types import I64, U64
from rankone.codegen.values import Int, Value, Variable, constant, select
from rankone.kernels.micro.tile import (
    ENOUGH_CHAINS,
    Panel,
    Sums,
    Tile,
    as_items,
    main_tile,
    multiply_run,
    padded,
    rows_that_fit,
)
from rankone.kernels.numbers.arithmetic import Arithmetic, Complex
from rankone.kernels.numbers.formats import Format

Vectors: TypeAlias = list[tuple[Pointer, Value]]

_UNROLL = 4  # keeps the loop within the FMAs' time on a core that issues four instructions a cycle
# In a long run B evicts C's lines from L1, so they are asked for again this far from its end.
_LAST_CALL = 32


class Lookahead(Struct):
    """How many bytes beyond what it is reading or writing a tile prefetches."""

    a: Int
    a_turn: Int  # added for each tile, so that a strip's tiles take the next one's rows in turn
    b: Int
    c: Int


class Sweep(Struct):
    """One run of k, or a slice of one, over strips of C. Strides are in bytes."""

    columns: Int
    depth: Int  # in items
    a: Pointer
    a_row: Int
    a_step: Int
    a_strip: Int
    b: Pointer
    b_step: Int
    b_panel: Int
    c: Pointer
    c_row: Int
    carry: Pointer
    ahead: Lookahead
    b_padded: Flag  # to whole vectors, as packing leaves it
    adds: Flag  # to C, which otherwise isn't read
    resumes: Flag  # the chains that the slice before left in `carry`
    suspends: Flag  # leaves the chains in `carry`, and C alone


@dataclass(frozen=True)
class Edge:
    """A tile's last vector, which has only `columns` new columns.

    If B is padded, the vector runs past the edge. If not, it steps `back` over columns that are
    done already, and only a B narrower than one vector has to be `masked`.
    """

    columns: Int
    back: Int
    masked: bool = False


def strips_function(arithmetic: Arithmetic, b_format: Format, rows: int) -> Function:
    """Code that multiplies `count` strips of `rows` rows, and moves the Sweep past them.

    If B's format isn't the arithmetic's own, its items are converted as they are read.
    """

    @function
    def strips(given: Sweep, count: Int) -> None:
        sweep = given.copy()
        for _ in loop(count):
            _multiply_strip(arithmetic, b_format, rows, sweep)
            sweep.a += sweep.a_strip
            sweep.c += rows * sweep.c_row
        given.update(a=sweep.a, c=sweep.c, carry=sweep.carry)

    return strips


def _multiply_strip(arithmetic: Arithmetic, b_format: Format, rows: int, sweep: Sweep) -> None:
    target, ahead = current_target(), sweep.ahead
    main = main_tile(arithmetic, target)
    # A thin strip takes several panels at once, to get enough chains.
    panels, lanes = min(main.rows // rows, ENOUGH_CHAINS // main.vectors), main.lanes
    whole = Tile(rows, panels * main.vectors, lanes)
    fitting = (
        v for v in range(1, main.vectors + 2) if rows <= rows_that_fit(arithmetic, target, v)
    )
    widest_edge = max(whole.vectors, *fitting)

    left, a_ahead = Variable(sweep.columns), Variable(ahead.a)
    b, c = Cursor(sweep.b), Cursor(sweep.c)
    multiply = partial(_multiply_tile, arithmetic, b_format, sweep, a_ahead, b, c)
    if panels:
        with repeat(lambda: (left == whole.columns) | (left > widest_edge * lanes)):
            multiply(whole, None)
            b.advance(panels * sweep.b_panel)
            c.advance(whole.columns * arithmetic.total.size)
            left.set(left - whole.columns)
            turned = a_ahead + ahead.a_turn
            a_ahead.set(select(turned == ahead.a + rows * ahead.a_turn, ahead.a, turned))
    if lanes > 1:
        with when((sweep.columns < lanes) & ~sweep.b_padded & (left > 0)):
            multiply(Tile(rows, 1, lanes), Edge(left.get(), constant(0, I64), masked=True))
            left.set(0)
    for vectors in range(1, widest_edge + 1):
        last = left - (vectors - 1) * lanes
        with when((last > 0) & (last <= lanes)):
            multiply(
                Tile(rows, vectors, lanes), Edge(last, select(sweep.b_padded, 0, lanes - last))
            )


def _multiply_tile(
    arithmetic: Arithmetic,
    b_format: Format,
    sweep: Sweep,
    a_ahead: Int,
    b: Pointer,
    c: Pointer,
    tile: Tile,
    edge: Edge | None,
) -> None:
    target, lanes = current_target(), tile.lanes
    main = main_tile(arithmetic, target)
    b_stored, c_bytes = b_format.item, tile.columns * arithmetic.total.size
    row_offsets = _multiples(sweep.a_row, tile.rows)
    panel_offsets = _multiples(sweep.b_panel, -(-tile.vectors // main.vectors))
    within = [v % main.vectors * lanes * b_stored.size for v in range(tile.vectors)]
    offsets = [panel_offsets[v // main.vectors] + within[v] for v in range(tile.vectors)]
    if edge:
        offsets[-1] = opaque(offsets[-1] - edge.back * b_stored.size)

    def b_vector(here: Pointer, v: int) -> Value:
        # A wide tile has no load slots to spare, and reads as the hardware's prefetcher likes.
        if within[v] % CACHE_LINE == 0 and tile.vectors <= main.vectors:
            (here + sweep.ahead.b + within[v]).prefetch()
        present = edge.columns if edge and edge.masked else None
        vector = (
            b_stored.load(here + offsets[v], lanes)
            if present is None
            else b_stored.load_first(here, present, lanes)
        )
        items = as_items(vector, b_format, arithmetic.b_format)
        return items if present is None else padded(items, arithmetic.item, present)

    def prefetch_c(start: Pointer, size: int) -> None:
        for r in range(tile.rows):
            for offset in range(0, size, CACHE_LINE):
                (start + r * sweep.c_row + offset).prefetch()

    def steps() -> Iterator[object]:
        # Anywhere else, LLVM overlaps the unrolled steps and runs out of registers.
        fused = target.is_x86 and target.fma and type(arithmetic) in (Arithmetic, Complex)
        unrolled = fused and arithmetic.item.scalar.is_float and tile == main and not edge
        unroll, depth = _UNROLL if unrolled else 1, sweep.depth.to(U64)
        trips = Variable(depth // unroll)
        with repeat(lambda: trips != 0):
            if tile.vectors <= main.vectors and tile.rows <= main.rows:
                (a.here + a_ahead).prefetch(2)
            if unrolled:
                with when(trips == _LAST_CALL // unroll):
                    prefetch_c(opaque(c), c_bytes + 1)  # an unaligned row has one more line
            yield from range(unroll)
            trips.set(trips - 1)
        if unrolled:
            yield from loop((depth % unroll).to(I64))

    sums = Sums(arithmetic, tile)
    with when(sweep.resumes):
        for chain, place in _carried(sums, sweep.carry):
            chain.set(place.load(chain.type.lanes))
    with when(~sweep.suspends):
        prefetch_c(c + sweep.ahead.c, c_bytes)

    a = Panel(
        sweep.a, sweep.a_step, lambda here, r: arithmetic.broadcast(here + row_offsets[r], lanes)
    )
    multiply_run(sums, a, Panel(b, sweep.b_step, b_vector), steps())

    with when(sweep.suspends):
        for chain, place in _carried(sums, sweep.carry):
            place.store(chain)
    with otherwise():
        _store_totals(sums, sweep, c, edge)
    sweep.carry += sum(chain.type.size for chain in sums.registers)


def _multiples(stride: Int, count: int) -> list[Int]:
    return [constant(0, I64), *(opaque(index * stride) for index in range(1, count))]


def _carried(sums: Sums, carry: Pointer) -> Iterator[tuple[Variable, Pointer]]:
    for chain in sums.registers:
        yield chain, carry.of(chain.type.scalar)
        carry += chain.type.size


def _store_totals(sums: Sums, sweep: Sweep, c: Pointer, edge: Edge | None) -> None:
    """Add a finished run to C, or to zero if it is the first: that turns a sum of -0 into +0."""
    arithmetic, tile = sums.arithmetic, sums.tile
    total, lanes, zero = arithmetic.total, tile.lanes, arithmetic.zero(tile.lanes)

    def vectors(across: range, back: Int | int = 0) -> Vectors:
        return [
            (c + r * sweep.c_row + (v * lanes - back) * total.size, arithmetic.settle(sums[r, v]))
            for r in range(tile.rows)
            for v in across
        ]

    def finish(runs: Vectors, add_to_c: Callable[[Pointer, Value], Value]) -> None:
        with when(sweep.adds):
            for place, run in runs:
                place.store(add_to_c(place, run))
            opaque(c)  # or LLVM merges the branches, and holds both C and the sums in registers
        with otherwise():
            for place, run in runs:
                place.store(arithmetic.add(zero, run))

    def add_whole(place: Pointer, run: Value) -> Value:
        return arithmetic.add(total.load(place, lanes), run)

    finish(vectors(range(tile.vectors - bool(edge))), add_whole)
    if edge:
        last, columns, back = range(tile.vectors - 1, tile.vectors), edge.columns, edge.back

        def add_new_columns(place: Pointer, run: Value) -> Value:
            return add_whole(place, select(first_lanes(back * total.parts, run.type), zero, run))

        with when(columns + back == lanes):
            finish(vectors(last, back), add_new_columns)
        with otherwise():
            ends = [(place, Variable(arithmetic.add(zero, run))) for place, run in vectors(last)]
            with when(sweep.adds):
                for place, end in ends:
                    end.set(arithmetic.add(total.load_first(place, columns, lanes), end.get()))
            store_first(columns * total.parts, [(at, keep_lanes(end.get())) for at, end in ends])
