"""The geometry of the page's charts and memory pictures. The templates draw them."""

import math
from collections import Counter
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

from rankone.codegen.targets import Target
from rankone.ladder.counts import DEPTHS, Event, hot_trips, trace
from rankone.ladder.rung import Rung

# Untouched rows and columns drawn beyond a tile's own, to show that it is part of something larger.
_CONTEXT = 1
_PACKED_ROW = 32  # elements drawn in each line of a packed buffer


@dataclass(frozen=True)
class Axis:
    """Maps values to pixels. The first and last tick are its ends."""

    ticks: list[float]
    first: float
    last: float
    is_log: bool = False

    def __call__(self, value: float) -> float:
        low, high, x = map(math.log if self.is_log else float, (*self.ends, value))
        return round(self.first + (self.last - self.first) * (x - low) / (high - low), 1)

    @property
    def ends(self) -> tuple[float, float]:
        return self.ticks[0], self.ticks[-1]


def linear_axis(largest: float, first: float, last: float) -> Axis:
    decade = 10.0 ** math.floor(math.log10(largest / 6))
    step = next(decade * each for each in (1, 2, 5, 10) if largest <= 6 * decade * each)
    return Axis([step * tick for tick in range(math.ceil(largest / step) + 1)], first, last)


def log_axis(values: list[float], first: float, last: float) -> Axis:
    """Powers of two that enclose the values, with some room at each end."""
    low, high = math.floor(math.log2(min(values) / 1.2)), math.ceil(math.log2(max(values) * 1.1))
    return Axis([2.0**power for power in range(low, high + 1)], first, last, is_log=True)


def slope(x: Axis, y: Axis) -> float:
    """The angle in degrees at which two logarithmic axes draw y = x."""
    return round(math.degrees(math.atan2(y(10) - y(1), x(10) - x(1))), 1)


class Label(NamedTuple):
    x: float
    y: float
    text: str


def merged(labels: list[Label], nearest: float = 12) -> list[Label]:
    """Rungs' numbers that would overlap, joined into one label."""
    groups: list[list[Label]] = []
    for label in sorted(labels):
        if not groups or groups[-1][0].x != label.x or label.y - groups[-1][0].y >= nearest:
            groups.append([])
        groups[-1].append(label)
    return [
        group[0]._replace(text=", ".join(sorted((label.text for label in group), key=int)))
        for group in groups
    ]


class Cell(NamedTuple):
    row: int
    column: int
    accesses: int
    in_first_trip: bool


class Grid(NamedTuple):
    name: str
    is_packed: bool
    rows: int
    columns: int
    cells: list[Cell]


def _accesses(events: list[Event]) -> Counter[tuple[str, int]]:
    return Counter((x.array, x.offset + lane) for x in events if x.array for lane in range(x.lanes))


def memory_grids(rung: Rung, target: Target) -> list[Grid]:
    """Each array that one tile touches, and how often it touches each element."""
    events, (mr, nr, _), k = trace(rung, target, DEPTHS[0]), rung.tile(target), DEPTHS[0]
    total, first_trip = _accesses(events), _accesses(hot_trips(events)[0])

    def matrix(name: str, rows: int, columns: int, more_rows: int, more_columns: int) -> Grid:
        shape = rows + more_rows, columns + more_columns
        keys = {(i, j): (name, i + j * rows) for i in range(rows) for j in range(columns)}
        places = {at: keys.get(at, ("", 0)) for at in product(range(shape[0]), range(shape[1]))}
        cells = [Cell(*at, total[key], key in first_trip) for at, key in places.items()]
        return Grid(name, False, *shape, cells)

    def packed(name: str) -> Grid:
        keys = sorted(key for key in total if key[0] == name)
        cells = [Cell(*divmod(key[1], _PACKED_ROW), total[key], key in first_trip) for key in keys]
        return Grid(name, True, cells[-1].row + 1, _PACKED_ROW, cells)

    return [
        matrix("C", mr, nr, _CONTEXT, _CONTEXT),
        matrix("A", mr, k, _CONTEXT, 0),
        matrix("B", k, nr, 0, _CONTEXT),
        *map(packed, sorted({name for name, _ in total} - set("ABC"))),
    ]
