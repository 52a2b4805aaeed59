"""What a rung does for one tile, found by running its own code with every access reported."""

import ctypes
from collections import Counter
from contextvars import ContextVar
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from rankone.codegen import jit
from rankone.codegen.control import call_through
from rankone.codegen.memory import NULL, symbol
from rankone.codegen.targets import Target
from rankone.codegen.types import F64
from rankone.ladder.edges import Array, Binder
from rankone.ladder.rung import LibraryRung, Rung

# Two depths give each count as a line in k. Both are whole trips of our rungs, and under kc.
DEPTHS = 8, 16
_KINDS = "load", "store", "multiply_add", "trip"
_SYMBOL = "rankone_ladder_report"


class Event(NamedTuple):
    kind: str
    lanes: int
    array: str = ""  # A, B, C, "packed A", "packed B" or "scratch"
    offset: int = 0  # in elements


_reported: ContextVar[list[tuple[str, int, int]]] = ContextVar("reported")


def _report(kind: int, lanes: int, address: int | None) -> None:
    _reported.get().append((_KINDS[kind], lanes, address or 0))


_callback = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p)(_report)


def _observer(event: str, subject: Any) -> None:
    place, type = subject if isinstance(subject, tuple) else (NULL, subject or F64)
    call_through(symbol(_SYMBOL), _KINDS.index(event), type.lanes, place)


@cache
def _instrumented(rung: Rung, target: Target) -> Binder:
    jit.define_symbol(_SYMBOL, ctypes.cast(_callback, ctypes.c_void_p).value or 0)
    return rung.observed(target, _observer)


def _named(reported: list[tuple[str, int, int]], matrices: dict[str, Array]) -> list[Event]:
    """Addresses as elements. Other memory is a packed copy of the operand just read, if any."""
    places = {
        matrix.ctypes.data + offset * F64.size: (name, offset)
        for name, matrix in matrices.items()
        for offset in range(matrix.size)
    }
    starts: dict[str, int] = {}
    events: list[Event] = []
    copy = "scratch"
    for kind, lanes, address in reported:
        if address and address not in places:
            for lane in range(address, address + lanes * F64.size, F64.size):
                places[lane] = copy, (lane - starts.setdefault(copy, address)) // F64.size
        events.append(event := Event(kind, lanes, *places.get(address, ("", 0))))
        if kind in ("load", "multiply_add"):
            copy = f"packed {event.array}" if event.array in ("A", "B") else "scratch"
    return events


@cache
def trace(rung: Rung, target: Target, depth: int) -> list[Event]:
    """Everything that one tile does, in order, when k is `depth`."""
    rows, columns, _ = rung.tile(target)
    shapes = {"A": (rows, depth), "B": (depth, columns), "C": (rows, columns)}
    matrices = {name: np.zeros(shape, order="F") for name, shape in shapes.items()}
    _reported.set([])
    _instrumented(rung, target)(*matrices.values())()
    return _named(_reported.get(), matrices)


def hot_trips(events: list[Event]) -> list[list[Event]]:
    """The trips that multiply. The last also holds whatever follows its loop."""
    trips: list[list[Event]] = [[]]
    for event in events:
        if event.kind == "trip":
            trips.append([])
        else:
            trips[-1].append(event)
    return [trip for trip in trips if any(event.kind == "multiply_add" for event in trip)]


def _tally(events: list[Event]) -> dict[str, int]:
    """Instructions, so that a vector counts once."""
    seen = Counter((event.kind, event.array) for event in events)
    trips = len(hot_trips(events))
    scratch = seen["load", "scratch"] + seen["store", "scratch"]
    return {
        "loads of A": seen["load", "packed A"] or seen["load", "A"],
        "loads of B": seen["load", "packed B"] or seen["load", "B"],
        "loads of C": seen["load", "C"],
        "stores of C": seen["store", "C"],
        "loop trips": trips,
        "multiply-adds": seen["multiply_add", ""],
        "multiply-adds a trip": seen["multiply_add", ""] // max(trips, 1),
        "copies to pack A": seen["store", "packed A"],
        "copies to pack B": seen["store", "packed B"],
        **({"other loads and stores": scratch} if scratch else {}),
    }


@dataclass(frozen=True)
class Count:
    depths: tuple[int, int]
    at_depths: tuple[int, int]

    def __str__(self) -> str:
        """The line through the two counts, such as "16k" or "k/4"."""
        slope = Fraction(self.at_depths[1] - self.at_depths[0], self.depths[1] - self.depths[0])
        fixed = self.at_depths[0] - slope * self.depths[0]
        times = "" if slope.numerator == 1 else slope.numerator
        over = "" if slope.denominator == 1 else f"/{slope.denominator}"
        terms = {f"{times}k{over}": slope, str(fixed): fixed}
        return " + ".join(text for text, size in terms.items() if size) or "0"


def counts(rung: Rung, target: Target, depths: tuple[int, int] = DEPTHS) -> dict[str, Count]:
    shallow, deep = (_tally(trace(rung, target, depth)) for depth in depths)
    # The library packs or not by the size of the whole product, which one tile doesn't show.
    names = [name for name in shallow if not (isinstance(rung, LibraryRung) and "pack" in name)]
    return {name: Count(depths, (shallow[name], deep.get(name, 0))) for name in names}


def intensity(rung: Rung, target: Target) -> float:
    """Operations for each byte that a trip of the hot loop loads or stores, as written."""
    trip = hot_trips(trace(rung, target, DEPTHS[0]))[0]
    operations = sum(2 * event.lanes for event in trip if event.kind == "multiply_add")
    return operations / sum(event.lanes * F64.size for event in trip if event.array)
