"""Kernels for one tiny shape and layout, which run down a whole stack."""

from typing import TypeAlias

from rankone.codegen.control import Function, function, loop
from rankone.codegen.machine import keep_lanes
from rankone.codegen.memory import Pointer, stack
from rankone.codegen.values import Int, Value, Variable
from rankone.kernels.epilogues.epilogue import Coordinate, Epilogue, Output, Site
from rankone.kernels.matrix import LARGEST_TRANSPOSE, load_lanes, transposed_rows
from rankone.kernels.micro.cells import MOST_UNROLLED, Cell, Cells, Cover, Geometry, covers
from rankone.kernels.micro.tile import Panel, Sums, Tile, multiply_run, spread_one
from rankone.kernels.numbers.arithmetic import Arithmetic, Parts
from rankone.kernels.numbers.elements import Element
from rankone.kernels.numbers.formats import Format

Offsets: TypeAlias = tuple[int, ...]

_MOST_COPIED = 3072  # bytes of B on the stack; a frame under a page needs no probe
_SMALLEST_SQUARE = 5  # a smaller B is shuffled into place as quickly as it is transposed


class _B:
    """Reads the vectors of B that a cover needs, from a copy of them where that pays.

    It pays if the members share B, since LLVM can keep a copy in registers, and if B is contiguous
    along k, since a copy can be transposed a square at a time.
    """

    def __init__(self, format: Format, source: Element, shape: Geometry, cover: Cover) -> None:
        self._format, self._source, self._shape = format, source, shape
        self._places: dict[Offsets, int] = {}  # of each vector, within one step of the copy
        self._step = 0
        for cells in (cells for tiles in cover for tile in tiles for cells in tile[0]):
            if (offsets := self._offsets(cells)) not in self._places:
                self._places[offsets] = self._step
                self._step += len(offsets) * format.item.size
        self.is_shared = not (shape.b.next or shape.is_alone)
        self._crosswise = shape.b.row == source.size and min(shape.k, shape.n) >= _SMALLEST_SQUARE
        pays = (self.is_shared or self._crosswise) and shape.k * self._step <= _MOST_COPIED
        self._copy = stack(shape.k * self._step) if pays else None

    def _offsets(self, cells: list[Cell]) -> Offsets:
        return tuple(self._shape.b.offset((s, 0, j)) for s, _, j in cells)

    def _read(self, here: Pointer, offsets: Offsets) -> Value:
        return self._format.admit(load_lanes(self._source, here, offsets), self._source)

    def copy(self, start: Pointer) -> None:
        source, k = self._source, self._shape.k
        if self._copy is None:
            return
        for offsets, place in self._places.items():
            into = self._copy + place
            if not self._crosswise:
                for p in loop(k):
                    (into + p * self._step).store(
                        self._read(start + p * self._shape.b.row, offsets)
                    )
                continue
            side = min(LARGEST_TRANSPOSE, 1 << k.bit_length() - 1, len(offsets))
            for first in sorted({min(step, k - side) for step in range(0, k, side)}):
                columns = [source.load(start + at + first * source.size, side) for at in offsets]
                for step, row in enumerate(transposed_rows(columns, source), first):
                    (into + step * self._step).store(self._format.admit(row, source))

    def panel(self, start: Pointer, tile: Cells) -> Panel[Value]:
        vectors, item = [self._offsets(cells) for cells in tile[0]], self._format.item
        if self._copy is None:
            return Panel(start, self._shape.b.row, lambda here, v: self._read(here, vectors[v]))
        places, lanes = [self._places[offsets] for offsets in vectors], len(vectors[0])
        return Panel(self._copy, self._step, lambda here, v: item.load(here + places[v], lanes))


def stack_function(
    arithmetic: Arithmetic, a: Element, b: Element, epilogue: Epilogue, shape: Geometry
) -> Function:
    """Code for `count` products of this shape, whose k is no longer than a run."""

    def a_panel(start: Pointer, tile: Cells) -> Panel[Parts]:
        def read(here: Pointer, r: int) -> Parts:
            offsets = [shape.a.offset((s, i, 0)) for s, i, _ in tile[r][0]]
            if len(set(offsets)) == 1:
                return spread_one(arithmetic, a, here + offsets[0], len(offsets))
            return arithmetic.spread(arithmetic.a_format.admit(load_lanes(a, here, offsets), a))

        return Panel(start, shape.a.column, read)

    def site(out: Output, first: Int, cells: list[Cell], seen: set[Cell]) -> Site:
        place = [
            Coordinate(index.data + first * strides.next, list(map(strides.offset, cells)))
            for index, strides in ((out.rows, shape.rows), (out.columns, shape.columns))
        ]
        is_new = [cell not in seen and cell not in cells[:lane] for lane, cell in enumerate(cells)]
        seen.update(cells)
        c = out.c.data + first * shape.c.next
        return Site(out, c, list(map(shape.c.offset, cells)), place, is_new)

    def multiply(
        cover: Cover, first: Int, a_at: Pointer, b_at: Pointer, reader: _B, out: Output
    ) -> None:
        vectors = sum(len(tile) * len(tile[0]) for tiles in cover for tile in tiles)
        seen: set[Cell] = set()
        for tiles in cover:
            sums = [Sums(arithmetic, Tile(len(x), len(x[0]), len(x[0][0]))) for x in tiles]
            panels = [(a_panel(a_at, tile), reader.panel(b_at, tile)) for tile in tiles]
            unrolled = vectors * shape.k * arithmetic.chains <= MOST_UNROLLED
            for _ in range(shape.k) if unrolled else loop(shape.k):
                for each, (left, right) in zip(sums, panels, strict=True):
                    multiply_run(each, left, right, range(1))
            finished = [
                (keep_lanes(each.total((r, v))), site(out, first, tile[r][v], seen))
                for each, tile in zip(sums, tiles, strict=True)
                for r, v in each.places
            ]
            epilogue.finish(arithmetic.total, *finished)

    @function
    def multiply_stack(count: Int, a_start: Pointer, b_start: Pointer, given: Output) -> None:
        out, done = given.copy(), Variable(0)
        for members, cover in covers(arithmetic, shape, a.size).items():
            reader = _B(arithmetic.b_format, b, shape, cover)
            if reader.is_shared:
                reader.copy(b_start)
            for first in loop(done, count - (members - 1), members):
                a_at, b_at = a_start + first * shape.a.next, b_start + first * shape.b.next
                if not reader.is_shared:
                    reader.copy(b_at)
                multiply(cover, first, a_at, b_at, reader, out)
                done.set(first + members)

    return multiply_stack
