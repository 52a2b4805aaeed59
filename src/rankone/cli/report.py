"""The table of `rankone run --report`."""

import ctypes
import os
import sys
import threading
import time
from collections import Counter
from typing import Any, NamedTuple

_ROWS = 20


class Kind(NamedTuple):
    stack: int
    m: int
    k: int
    n: int
    dtype: str

    def cells(self) -> tuple[str, str]:
        stack = f"{self.stack} x " if self.stack > 1 else ""
        return f"{stack}({self.m}, {self.k}) @ ({self.k}, {self.n})", self.dtype


class Report:
    """The calls and time of each kind of product that NumPy hands to our loops."""

    def __init__(self) -> None:
        # Each thread has its own counts, since a forked child could inherit a lock that is held.
        self._calls: Counter[tuple[int, Kind]] = Counter()
        self._nanoseconds: Counter[tuple[int, Kind]] = Counter()
        self._process = os.getpid()

    def start(self) -> None:
        """Begin to count. This imports NumPy."""
        from rankone.kernels.catalogue import recipes
        from rankone.kernels.product import Axis
        from rankone.runtime import gufunc

        running: dict[int, tuple[Kind, int]] = {}

        def note(product: Any, finished: bool) -> None:
            now, address = time.perf_counter_ns(), ctypes.addressof(product)
            if finished:
                kind, started = running.pop(address)
                key = threading.get_ident(), kind
                self._calls[key] += 1
                self._nanoseconds[key] += now - started
            else:  # the driver is about to rearrange it
                stack = Axis.layout.from_address(product.batch).length
                kind = Kind(stack, product.m, product.k, product.n, recipes[product.table].a.name)
                running[address] = kind, time.perf_counter_ns()

        gufunc.watch(note)

    def show(self) -> None:
        if os.getpid() == self._process:  # a forked child runs the exit handlers too
            print(self._table(), file=sys.__stderr__)

    def _table(self) -> str:
        calls, spent = _of_all_threads(self._calls), _of_all_threads(self._nanoseconds)
        if not calls:
            return "rankone: the program made no products with @ or numpy.matmul"

        def row(cells: tuple[str, str], kinds: list[Kind]) -> tuple[str, ...]:
            milliseconds = sum(spent[kind] for kind in kinds) / 1e6
            return *cells, f"{sum(calls[kind] for kind in kinds):,}", f"{milliseconds:,.3f}"

        ranked = [kind for kind, _ in spent.most_common()]
        rows: list[tuple[str, ...]] = [("product", "dtype", "calls", "time (ms)")]
        rows += [row(kind.cells(), [kind]) for kind in ranked[:_ROWS]]
        if others := ranked[_ROWS:]:
            rows.append(row((f"{len(others)} more", ""), others))
        rows.append(row(("all", ""), ranked))
        # Not rich: importing it at exit makes Python 3.11 forget that Ctrl-C ended the program.
        widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        layout = "\n {{:<{}}}  {{:<{}}}  {{:>{}}}  {{:>{}}}".format(*widths)
        return "".join(layout.format(*cells) for cells in rows)


def _of_all_threads(counts: Counter[tuple[int, Kind]]) -> Counter[Kind]:
    totals: Counter[Kind] = Counter()
    for (_, kind), count in counts.copy().items():  # daemon threads may still be counting
        totals[kind] += count
    return totals
