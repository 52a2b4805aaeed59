"""Which cell of a stack's result each lane of a tile computes, in a kernel for one very shape."""

import math
from itertools import product
from typing import NamedTuple, TypeAlias

from rankone.codegen.module import current_target
from rankone.kernels.micro.tile import ENOUGH_CHAINS, fewest_lanes, rows_that_fit
from rankone.kernels.numbers.arithmetic import Arithmetic

Cell: TypeAlias = tuple[int, int, int]  # a member of the stack, a row and a column
# A tile's cells, by row, vector and lane. Repeats take the place of masks.
Cells: TypeAlias = list[list[list[Cell]]]
# The tiles that cover some members, in the groups that go through k together.
Cover: TypeAlias = list[list[Cells]]

MOST_UNROLLED = 128  # multiply-adds; past this a loop over k costs little and compiles faster
_LONG_CHAIN = 8  # a core overlaps shorter chains by itself, but these have to be interleaved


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


def covers(arithmetic: Arithmetic, shape: Geometry, a_size: int) -> dict[int, Cover]:
    """By their number of members: a cover of several if that is faster, and then one of one."""
    m, n, k, lanes = shape.m, shape.n, shape.k, arithmetic.lanes(current_target())
    one, members = {1: _by_rows(arithmetic, shape, 1)}, lanes // math.gcd(lanes, m * n)
    if shape.is_alone:
        return one
    # Rows that would leave most lanes idle are worth the shuffles that put several in a vector,
    # as long as A's are near enough for a few loads to bring them all.
    short = 2 * n < lanes and (
        n * arithmetic.item.size <= 16 * arithmetic.instructions or m * n == 3
    )
    near = k <= _LONG_CHAIN and abs(shape.a.next) <= m * k * a_size
    if short and near and members * m * n // lanes * k <= MOST_UNROLLED:
        cells = sorted(product(range(members), range(m), range(n)), key=shape.c.offset)
        across = [[[[cells[first : first + lanes]]]] for first in range(0, len(cells), lanes)]
        return {members: across} | (one if members > 1 else {})
    members = ENOUGH_CHAINS // (m * -(-n // lanes) * arithmetic.chains) if k >= _LONG_CHAIN else 1
    return {members: _by_rows(arithmetic, shape, members)} | one if members > 1 else one


def _by_rows(arithmetic: Arithmetic, shape: Geometry, members: int) -> Cover:
    """Tiles whose vectors lie along the rows of C."""
    target, m, spans = current_target(), shape.m, _spans(arithmetic, shape.n)
    # Cut from the right, so that the two vectors that overlap are in one tile.
    across = min(len(spans), max(2, target.registers // 4 // arithmetic.chains))
    cuts = [spans[max(0, end - across) : end] for end in range(len(spans), 0, -across)]
    down = -(-m // rows_that_fit(arithmetic, target, across))
    return [
        [[[[(s, i, j) for j in span] for span in cut] for i in rows] for s in range(members)]
        for rows in (range(m * tile // down, m * (tile + 1) // down) for tile in range(down))
        for cut in reversed(cuts)
    ]


def _spans(arithmetic: Arithmetic, n: int) -> list[list[int]]:
    """The columns in each vector of a row. The last vector, or half, steps back to the edge."""
    lanes = arithmetic.lanes(current_target())
    if n >= lanes:
        return [list(range(min(j, n - lanes), n))[:lanes] for j in range(0, n, lanes)]
    half = 1 << n.bit_length() - 1
    span = list(range(n)) if half == n else [*range(half), *range(n - half, n)]
    is_scalar = n * arithmetic.item.parts == 1
    return [span if is_scalar else span * max(1, fewest_lanes(arithmetic) // len(span))]
