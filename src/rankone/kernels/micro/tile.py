"""The register tile: the one place where products are summed."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar

from rankone.codegen.machine import keep_lanes, opaque
from rankone.codegen.memory import Cursor, Pointer, first_lanes
from rankone.codegen.targets import Target
from rankone.codegen.values import Int, Operand, Value, Variable, select
from rankone.kernels.numbers.arithmetic import Arithmetic, Parts
from rankone.kernels.numbers.elements import Element
from rankone.kernels.numbers.formats import Format

# Each row of A takes an address register, and x86 runs out of them past this.
MOST_ROWS = 8
# Six rows use each vector of B often enough to stream it from L2. More only lengthen the edges.
_MAIN_ROWS = 6

ENOUGH_CHAINS = 8  # to keep two FMA units of latency four busy

Read = TypeVar("Read")


@dataclass(frozen=True)
class Tile:
    """`rows` by `vectors` vectors of C, each of `lanes` columns."""

    rows: int
    vectors: int
    lanes: int

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes


def rows_that_fit(arithmetic: Arithmetic, target: Target, vectors: int) -> int:
    free = target.registers - vectors - arithmetic.spare_registers(target)
    return max(1, min(MOST_ROWS, free // (vectors * arithmetic.chains)))


def main_tile(arithmetic: Arithmetic, target: Target) -> Tile:
    """The mr x nr tile: an eighth of the registers hold a row of B, and most of the rest sums."""
    vectors = target.registers // 8
    while vectors > 1 and rows_that_fit(arithmetic, target, vectors) < 2:
        vectors //= 2
    rows = min(_MAIN_ROWS, rows_that_fit(arithmetic, target, vectors))
    return Tile(rows, vectors, arithmetic.lanes(target))


class Panel(Generic[Read]):
    """An operand as a tile walks it. `read(here, index)` gives one row's or vector's values."""

    def __init__(self, start: Pointer, step: Operand, read: Callable[[Pointer, int], Read]) -> None:
        self.here, self.step, self._read = Cursor(start), step, read

    def read(self, index: int) -> Read:
        return self._read(self.here, index)

    def advance(self) -> None:
        moved = self.here + self.step
        self.here.set(opaque(moved) if isinstance(self.step, Value) else moved)


class Sums:
    """A tile's accumulators, indexed by row and vector."""

    def __init__(self, arithmetic: Arithmetic, tile: Tile) -> None:
        self.arithmetic, self.tile = arithmetic, tile
        self.places = [(r, v) for r in range(tile.rows) for v in range(tile.vectors)]
        start = arithmetic.start(tile.lanes)
        self._chains = {place: [Variable(value) for value in start] for place in self.places}

    def __getitem__(self, place: tuple[int, int]) -> Parts:
        return [chain.get() for chain in self._chains[place]]

    def __setitem__(self, place: tuple[int, int], values: Parts) -> None:
        for chain, value in zip(self._chains[place], values, strict=True):
            chain.set(value)

    def total(self, place: tuple[int, int]) -> Value:
        """As the first run of a sum. Adding it to zero turns -0 into +0."""
        arithmetic = self.arithmetic
        return arithmetic.add(arithmetic.zero(self.tile.lanes), arithmetic.settle(self[place]))

    @property
    def registers(self) -> list[Variable]:
        return [chain for chains in self._chains.values() for chain in chains]


def multiply_run(sums: Sums, a: Panel[Parts], b: Panel[Value], steps: Iterable[object]) -> None:
    """Add a rank-1 update for each step into a tile that never leaves its registers."""
    multiply_add, rows, vectors = sums.arithmetic.multiply_add, sums.tile.rows, sums.tile.vectors
    for _ in steps:
        # The shorter side is held in registers while the longer one passes through.
        if vectors <= rows:
            b_row = [b.read(v) for v in range(vectors)]
            for r in range(rows):
                a_r = a.read(r)
                for v, b_v in enumerate(b_row):
                    sums[r, v] = multiply_add(a_r, b_v, sums[r, v])
        else:
            a_column = [a.read(r) for r in range(rows)]
            for v in range(vectors):
                b_v = b.read(v)
                for r, a_r in enumerate(a_column):
                    sums[r, v] = multiply_add(a_r, b_v, sums[r, v])
        a.advance()
        b.advance()


def as_items(vector: Value, stored: Format, wanted: Format) -> Value:
    """What was read from an operand that may lie in another format than the arithmetic's."""
    return vector if stored == wanted else wanted.admit(vector, stored.item)


def spread_one(arithmetic: Arithmetic, source: Element, address: Pointer, lanes: int) -> Parts:
    """An element of an A that isn't packed, in every lane."""
    format = arithmetic.a_format
    if format.holds(source):
        return arithmetic.broadcast(address, lanes)
    item = format.admit(source.load(address), source)
    return arithmetic.spread(format.item.pick(item, [0] * lanes))


def fewest_lanes(arithmetic: Arithmetic) -> int:
    """Floats fill a register of 16 bytes with repeats: lanes left to chance could raise a flag."""
    return max(1, 16 // arithmetic.item.size) if arithmetic.item.scalar.is_float else 1


def padded(vector: Value, item: Element, present: Int) -> Value:
    """With its first item in place of the padding. Zeros could raise a flag that no column does."""
    if not vector.type.is_float:
        return vector
    first = item.pick(vector, [0] * (vector.type.lanes // item.parts))
    # LLVM 20 would otherwise multiply first and choose the lanes afterwards.
    return keep_lanes(select(first_lanes(present * item.parts, vector.type), vector, first))
