"""Tiles that are one vector wide, several at once so that there are enough chains.

Neither operand is packed. If B is contiguous along k, it is transposed in registers as it is read.
"""

from collections.abc import Iterator

from rankone.codegen.control import Function, function, loop, when
from rankone.codegen.machine import keep_lanes, store_first
from rankone.codegen.memory import NULL, Pointer, can_mask, stack
from rankone.codegen.values import Int, Value, Variable, minimum
from rankone.kernels.matrix import LARGEST_TRANSPOSE, Batch, transposed_rows
from rankone.kernels.micro.tile import Panel, Sums, Tile, multiply_run, padded, spread_one
from rankone.kernels.numbers.arithmetic import Arithmetic, Parts
from rankone.kernels.numbers.elements import Element

MOST_BUNDLE_ROWS = 6


def bundle_function(
    arithmetic: Arithmetic, a: Element, b: Element, tile: Tile, together: int, crosswise: bool
) -> Function:
    """Code for a Batch of products that each fit the tile and a run of k, `together` at a time.

    It adds to the sums if it is told to. Products that share their sums are added in order.
    """
    item, total, rows, lanes = arithmetic.item, arithmetic.total, tile.rows, tile.lanes
    side = min(lanes, LARGEST_TRANSPOSE)

    def multiply(job: Batch, tiles: list[tuple[Sums, Pointer, Pointer]]) -> None:
        gathers = crosswise or not can_mask(b.scalar)
        row_offsets = [r * job.a.row for r in range(rows)]
        # Past the last column the tile repeats it, which raises no flag that it doesn't.
        offsets = [minimum(j, job.n - 1) * job.b.column for j in range(lanes * gathers)]

        def read_a(here: Pointer, r: int) -> Parts:
            return spread_one(arithmetic, a, here + row_offsets[r], lanes)

        def read_b(here: Pointer, _: int) -> Value:
            if gathers:
                return arithmetic.b_format.admit(b.gather(here, offsets), b)
            items = arithmetic.b_format.admit(b.load_first(here, job.n, lanes), b)
            return padded(items, item, job.n)

        def squares(here: Pointer) -> Iterator[Value]:
            """The next `side` rows of B."""
            columns = [arithmetic.b_format.admit(b.load(here + at, side), b) for at in offsets]
            return iter(transposed_rows(columns, item))

        runs = [
            (sums, Panel(a_at, job.a.column, read_a), Panel(b_at, job.b.row, read_b))
            for sums, a_at, b_at in tiles
        ]
        if crosswise:
            for _ in loop(job.k // side):
                for sums, a_panel, b_panel in runs:
                    steps = squares(b_panel.here)
                    ready = Panel(NULL, 0, lambda *_, steps=steps: next(steps))
                    multiply_run(sums, a_panel, ready, range(side))
                    b_panel.here.advance(side * b.size)
        for _ in loop(job.k % side if crosswise else job.k):
            for run in runs:
                multiply_run(*run, range(1))

    @function
    def bundle(given: Batch, adding: Int) -> None:
        job, size, adds = given.copy(), lanes * total.size, Variable(adding != 0)
        totals = stack(together * rows * size)
        for first in loop(0, job.count, together):
            # Past the last tile we repeat it, and drop the repeats' sums.
            numbers = [minimum(first + ahead, job.count - 1) for ahead in range(together)]
            starts = [(job.a.data + x * job.a_next, job.b.data + x * job.b_next) for x in numbers]
            tiles = [(Sums(arithmetic, tile), *each) for each in starts]
            multiply(job, tiles)
            for index, (sums, _, _) in enumerate(tiles):
                for r in range(rows):
                    (totals + (index * rows + r) * size).store(sums.total((r, 0)))
            for done in loop(minimum(together, job.count - first)):
                for i in loop(rows):
                    place = job.sums.element(i, 0) + (first + done) * job.sums_next
                    run = Variable(total.load(totals + (done * rows + i) * size, lanes))
                    with when(adds):
                        old = total.load_first(place, job.n, lanes)
                        run.set(arithmetic.add(old, run.get()))
                    store_first(job.n * total.parts, [(place, keep_lanes(run.get()))])
                adds.set(adds | (job.sums_next == 0))

    return bundle
