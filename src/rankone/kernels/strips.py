"""The two loops around the tile: along a strip of rows, and down the strips."""

from collections.abc import Iterator

from rankone.codegen import (
    CACHE_LINE,
    Cursor,
    Flag,
    Function,
    Int,
    Pointer,
    Struct,
    Target,
    Type,
    Value,
    Variable,
    constant,
    current_target,
    first_lanes,
    function,
    loop,
    minimum,
    otherwise,
    repeat,
    select,
    when,
)
from rankone.codegen.machine import keep_lanes, opaque, store_first
from rankone.kernels.arithmetic import Arithmetic
from rankone.kernels.elements import Element, convert
from rankone.kernels.tile import Panel, Sums, Tile, main_tile, multiply_run, rows_that_fit

_WIDEST = 8  # vectors: two FMA units of latency four need no more chains than this
_PREFETCH_DEPTH = 32  # a shorter run is over before a prefetched line of C would arrive


class Sweep(Struct):
    """One run of k, or a slice of one, over strips of C. Strides are in bytes."""

    columns: Int
    reach: Int  # the first row stops at this column and each next one a column later
    depth: Int  # in items
    a: Pointer
    a_row: Int
    a_step: Int
    a_strip: Int
    b: Pointer
    b_step: Int
    b_panel: Int
    b_ahead: Int  # how far ahead of itself B is prefetched
    c: Pointer
    c_row: Int
    adds: Flag  # to C, which otherwise isn't read
    resumes: Flag  # the chains that the slice before left in `carry`
    suspends: Flag  # leaves the chains in `carry`, and C alone
    carry: Pointer


def strips_function(arithmetic: Arithmetic, b_stored: Element, rows: int) -> Function:
    """Code that multiplies `count` strips of `rows` rows, and moves the Sweep past them."""

    @function
    def strips(given: Sweep, count: Int) -> None:
        sweep = given.copy()
        main = main_tile(arithmetic, current_target())
        for _ in loop(count):
            needed = sweep.reach + rows + main.lanes - 2 & -main.lanes
            left = Variable(minimum(sweep.columns, needed))
            b, c = Cursor(sweep.b), Cursor(sweep.c)
            for vectors in _whole_widths(arithmetic, current_target(), rows):
                tile = Tile(rows, vectors, main.lanes)
                with repeat(lambda: left >= tile.columns):  # noqa: B023 (called at once)
                    _multiply_tile(arithmetic, b_stored, tile, sweep, b, c, None)
                    b.advance(sweep.b_panel * (vectors // main.vectors))
                    c.advance(tile.columns * arithmetic.total.size)
                    left.set(left - tile.columns)
            for vectors in range(1, main.vectors + 1):
                if rows <= rows_that_fit(arithmetic, current_target(), vectors):
                    last = left - (vectors - 1) * main.lanes
                    with when((last > 0) & (last <= main.lanes)):
                        tile = Tile(rows, vectors, main.lanes)
                        _multiply_tile(arithmetic, b_stored, tile, sweep, b, c, last)
            sweep.a += sweep.a_strip
            sweep.c += rows * sweep.c_row
            sweep.reach += rows
        given.update(a=sweep.a, c=sweep.c, reach=sweep.reach, carry=sweep.carry)

    return strips


def _whole_widths(arithmetic: Arithmetic, target: Target, rows: int) -> list[int]:
    """Tiles' widths in vectors. A thin strip takes several panels at once, to get enough chains."""
    main = main_tile(arithmetic, target)
    if rows > main.rows:
        return []
    panels = min(main.rows // rows, _WIDEST // main.vectors)
    return sorted({panels * main.vectors, main.vectors}, reverse=True)


def _multiply_tile(
    arithmetic: Arithmetic,
    b_stored: Element,
    tile: Tile,
    sweep: Sweep,
    b: Pointer,
    c: Pointer,
    last: Int | None,
) -> None:
    """One tile. At an edge, only the first `last` columns of its last vector exist."""
    main = main_tile(arithmetic, current_target())
    lanes = tile.lanes

    def b_vector(here: Pointer, v: int) -> Value:
        panel, within = divmod(v, main.vectors)
        address = here + panel * sweep.b_panel + within * lanes * b_stored.size
        if last is None and within * lanes * b_stored.size % CACHE_LINE == 0:
            (address + sweep.b_ahead).prefetch()
        # Narrow weights are always packed, and so padded.
        if last is None or v < tile.vectors - 1 or b_stored != arithmetic.item:
            return convert(b_stored.load(address, lanes), b_stored, arithmetic.item)
        return _padded(b_stored.load_first(address, last, lanes), last * b_stored.parts)

    sums = Sums(arithmetic, tile)
    with when(sweep.resumes):
        for chain, place in _carried(sums, sweep.carry):
            chain.set(place.load(chain.type.lanes))
    if last is None:
        with when(sweep.depth >= _PREFETCH_DEPTH):
            width = tile.columns * arithmetic.total.size
            for r in range(tile.rows):
                for offset in [*range(0, width, CACHE_LINE), width - 1]:
                    (c + r * sweep.c_row + offset).prefetch()

    a_rows = [0, *(opaque(r * sweep.a_row) for r in range(1, tile.rows))]
    multiply_run(
        sums,
        Panel(sweep.a, sweep.a_step, lambda at, r: arithmetic.broadcast(at + a_rows[r], lanes)),
        Panel(b, sweep.b_step, b_vector),
        loop(sweep.depth),
    )

    with when(sweep.suspends):
        for chain, place in _carried(sums, sweep.carry):
            place.store(chain)
    with otherwise():
        _store_totals(sums, sweep, c, last)
    sweep.carry += sum(chain.type.size for chain in sums.registers)


def _carried(sums: Sums, carry: Pointer) -> Iterator[tuple[Variable, Pointer]]:
    for chain in sums.registers:
        yield chain, carry.of(chain.type.scalar)
        carry += chain.type.size


def _store_totals(sums: Sums, sweep: Sweep, c: Pointer, last: Int | None) -> None:
    """Add a finished run to C, or to zero if it is the first: that turns a sum of -0 into +0."""
    arithmetic, total, lanes = sums.arithmetic, sums.arithmetic.total, sums.tile.lanes
    edge = sums.tile.vectors - 1 if last is not None else None
    places = {(r, v): c + r * sweep.c_row + v * lanes * total.size for r, v in sums.places}
    totals = {place: Variable(arithmetic.settle(sums[place])) for place in places}
    with when(sweep.adds):
        for (r, v), address in places.items():
            old = (
                total.load(address, lanes)
                if last is None or v != edge
                else total.load_first(address, last, lanes)
            )
            totals[r, v].set(arithmetic.add(old, totals[r, v].get()))
    with otherwise():
        for run in totals.values():
            run.set(arithmetic.add(arithmetic.zero(lanes), run.get()))
    for (r, v), address in places.items():
        if v != edge:
            address.store(totals[r, v])
    if last is not None:
        ends = [
            (address, keep_lanes(totals[r, v])) for (r, v), address in places.items() if v == edge
        ]
        store_first(last * total.parts, ends)


def _padded(vector: Value, present: Int) -> Value:
    """Zero padding made NaN, which raises no flag whatever it meets. Zero times infinity would."""
    if not vector.type.is_float:
        return vector
    bits = Type("int", vector.type.bits)
    ones = select(
        first_lanes(present, vector.type), constant(0, bits.vector(vector.type.lanes)), -1
    )
    return (vector.view(bits) | ones).view(vector.type.scalar)
