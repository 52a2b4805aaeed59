"""Run a Python script or module as `python` would, with NumPy's `@` on rankone."""

import argparse
import atexit
import builtins
import ctypes
import os
import pkgutil
import runpy
import signal
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from rankone.api.accelerate import accelerate
from rankone.kernels.catalogue import recipes
from rankone.kernels.product import Axis
from rankone.runtime import gufunc

_REPORT_ROWS = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [-h] [--report] (script | -m module) [argument ...]"
    parser.add_argument(
        "--report", action="store_true", help="end with the products made, on standard error"
    )
    parser.add_argument("-m", dest="is_module", action="store_true", help="run a module")
    parser.add_argument(
        "program", nargs=argparse.REMAINDER, help="the script or module, then its own arguments"
    )


def run(arguments: argparse.Namespace) -> int:
    argv = arguments.program[arguments.program[:1] == ["--"] :]
    if not argv:
        raise ValueError("run needs a script, or -m and a module")
    main = ModuleType("__main__")
    vars(main).update(__builtins__=builtins, __annotations__={})
    folder, start = _module(argv[0]) if arguments.is_module else _script(argv[0], main)
    accelerate()
    if arguments.report:
        report = Report()
        gufunc.watch(report.note)
        atexit.register(report.show)  # after the program's own threads and exit handlers
    sys.argv, sys.modules["__main__"] = argv, main
    if not sys.flags.safe_path:
        del sys.path[0]
    if folder:
        sys.path.insert(0, folder)
    try:
        start()
    except SystemExit:
        raise
    except BaseException as error:
        trace = error.__traceback__
        while trace and trace.tb_frame.f_globals is globals():
            trace = trace.tb_next
        sys.excepthook(type(error), error.with_traceback(trace), trace)
        return 128 + signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1
    return 0


# What CPython itself calls. The public `run_module` takes `__main__` away again when it returns,
# while the program's threads and exit handlers may still need it.
_run_as_main = runpy._run_module_as_main  # type: ignore[attr-defined]


def _module(name: str) -> tuple[str, Callable[[], None]]:
    """The folder that `python` would put first on the path, if any, and the call that runs it."""
    return "" if sys.flags.safe_path else os.getcwd(), partial(_run_as_main, name)


def _script(name: str, main: ModuleType) -> tuple[str, Callable[[], None]]:
    """As `_module`, for a file, or a folder or zip file that has a `__main__.py`."""
    path = str(Path(name).absolute())
    if pkgutil.get_importer(path):
        return path, partial(_run_as_main, "__main__", alter_argv=False)
    source = Path(name).read_bytes()
    vars(main).update(__file__=path, __cached__=None, __loader__=SourceFileLoader("__main__", path))
    folder = "" if sys.flags.safe_path else os.path.dirname(os.path.realpath(path))
    return folder, lambda: exec(compile(source, path, "exec"), vars(main))


class Kind(NamedTuple):
    stack: int
    m: int
    k: int
    n: int
    table: int

    def cells(self) -> tuple[str, str]:
        stack = f"{self.stack} x " if self.stack > 1 else ""
        return f"{stack}({self.m}, {self.k}) @ ({self.k}, {self.n})", recipes[self.table].a.name


class Report:
    """The calls and time of each kind of product that NumPy hands to our loops."""

    def __init__(self) -> None:
        self._calls: Counter[Kind] = Counter()
        self._nanoseconds: Counter[Kind] = Counter()
        self._running: dict[int, tuple[Kind, int]] = {}
        self._lock = threading.RLock()

    def note(self, product: Any, finished: bool) -> None:
        now, address = time.perf_counter_ns(), ctypes.addressof(product)
        if finished:
            kind, started = self._running.pop(address)
            with self._lock:
                self._calls[kind] += 1
                self._nanoseconds[kind] += now - started
        else:  # the driver is about to rearrange it
            stack = Axis.layout.from_address(product.batch).length
            kind = Kind(stack, product.m, product.k, product.n, product.table)
            self._running[address] = kind, time.perf_counter_ns()

    def show(self) -> None:
        from rich.console import Console
        from rich.table import Table

        with self._lock:
            calls, spent = self._calls.copy(), self._nanoseconds.copy()
        errors = Console(stderr=True, highlight=False)
        if not calls:
            errors.print("rankone: the program made no products with @ or numpy.matmul")
            return
        table = Table("product", "dtype", box=None)
        for heading in ("calls", "time (ms)"):
            table.add_column(heading, justify="right")

        def add_row(cells: tuple[str, str], kinds: list[Kind]) -> None:
            milliseconds = sum(spent[kind] for kind in kinds) / 1e6
            table.add_row(*cells, f"{sum(calls[kind] for kind in kinds):,}", f"{milliseconds:,.3f}")

        ranked = [kind for kind, _ in spent.most_common()]
        for kind in ranked[:_REPORT_ROWS]:
            add_row(kind.cells(), [kind])
        if others := ranked[_REPORT_ROWS:]:
            add_row((f"{len(others)} more", ""), others)
        add_row(("all", ""), ranked)
        errors.print("", table)
