"""Tiles that are one vector wide, several at once so that there are enough chains.

Neither operand is packed. If B is contiguous along k, it is transposed in registers as it is read.
"""

from collections.abc import Iterator

from rankone.codegen.control import Function, function, loop, when
from rankone.codegen.machine import keep_lanes, store_first
from rankone.codegen.memory import NULL, Pointer, can_mask, stack
from rankone.codegen.structs import Flag, Struct
from rankone.codegen.values import Int, Value, Variable, minimum
from rankone.kernels.matrix import LARGEST_TRANSPOSE, Matrix, transposed_rows
from rankone.kernels.micro.tile import Panel, Sums, Tile, multiply_run, padded, spread_one
from rankone.kernels.numbers.arithmetic import Arithmetic, Parts
from rankone.kernels.numbers.elements import Element

MOST_BUNDLE_ROWS = 6
_CHAINS = 8  # two FMA units of latency four
_MOST_STREAMS = 8
_MOST_TILES = 6  # each takes two address registers


class Bundle(Struct):
    """`count` tiles of at most one run, each so many bytes after the last in A, B and C.

    If they share their C, they are added to it in order.
    """

    count: Int
    depth: Int
    columns: Int
    a: Matrix
    b: Matrix
    c: Matrix
    a_next: Int
    b_next: Int
    c_next: Int
    adds: Flag  # to C, which otherwise isn't read


def bundle_function(
    arithmetic: Arithmetic, a: Element, b: Element, rows: int, lanes: int, crosswise: bool
) -> Function:
    item, total = arithmetic.item, arithmetic.total
    side = min(lanes, LARGEST_TRANSPOSE)
    # Transposing reads a stream for each lane, and the hardware's prefetcher follows only so many.
    most = max(1, _MOST_STREAMS // lanes) if crosswise else _MOST_TILES
    together = min(-(-_CHAINS // (rows * arithmetic.chains)), most)

    def multiply(job: Bundle, tiles: list[tuple[Sums, Pointer, Pointer]]) -> None:
        gathers = crosswise or not can_mask(b.scalar)
        row_offsets = [r * job.a.row for r in range(rows)]
        # Past the last column the tile repeats it, which raises no flag that it doesn't.
        offsets = [minimum(j, job.columns - 1) * job.b.column for j in range(lanes * gathers)]

        def read_a(here: Pointer, r: int) -> Parts:
            return spread_one(arithmetic, a, here + row_offsets[r], lanes)

        def read_b(here: Pointer, _: int) -> Value:
            if gathers:
                return arithmetic.b_format.admit(b.gather(here, offsets), b)
            items = arithmetic.b_format.admit(b.load_first(here, job.columns, lanes), b)
            return padded(items, job.columns * item.parts)

        def squares(here: Pointer) -> Iterator[Value]:
            """The next `side` rows of B."""
            columns = [arithmetic.b_format.admit(b.load(here + at, side), b) for at in offsets]
            return iter(transposed_rows(columns, item))

        runs = [
            (sums, Panel(a_at, job.a.column, read_a), Panel(b_at, job.b.row, read_b))
            for sums, a_at, b_at in tiles
        ]
        if crosswise:
            for _ in loop(job.depth // side):
                for sums, a_panel, b_panel in runs:
                    steps = squares(b_panel.here)
                    ready = Panel(NULL, 0, lambda *_, steps=steps: next(steps))
                    multiply_run(sums, a_panel, ready, range(side))
                    b_panel.here.advance(side * b.size)
        for _ in loop(job.depth % side if crosswise else job.depth):
            for run in runs:
                multiply_run(*run, range(1))

    @function
    def bundle(given: Bundle) -> None:
        job, size = given.copy(), lanes * total.size
        totals = stack(together * rows * size)
        for first in loop(0, job.count, together):
            # Past the last tile we repeat it, and drop the repeats' sums.
            numbers = [minimum(first + ahead, job.count - 1) for ahead in range(together)]
            tiles = [
                (
                    Sums(arithmetic, Tile(rows, 1, lanes)),
                    job.a.data + number * job.a_next,
                    job.b.data + number * job.b_next,
                )
                for number in numbers
            ]
            multiply(job, tiles)
            for index, (sums, _, _) in enumerate(tiles):
                for r in range(rows):
                    (totals + (index * rows + r) * size).store(sums.total((r, 0)))
            for tile in loop(minimum(together, job.count - first)):
                for i in loop(rows):
                    place = job.c.element(i, 0) + (first + tile) * job.c_next
                    run = Variable(total.load(totals + (tile * rows + i) * size, lanes))
                    with when(job.adds):
                        old = total.load_first(place, job.columns, lanes)
                        run.set(arithmetic.add(old, run.get()))
                    store_first(job.columns * total.parts, [(place, keep_lanes(run.get()))])
                job.adds |= job.c_next == 0

    return bundle
