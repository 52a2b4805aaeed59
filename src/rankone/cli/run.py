"""Run a Python script or module as `python` would, with NumPy's `@` on rankone."""

import argparse
import atexit
import builtins
import io
import os
import pkgutil
import runpy
import sys
from collections.abc import Callable
from functools import partial
from importlib.machinery import BuiltinImporter, PathFinder, SourceFileLoader, SourcelessFileLoader
from pathlib import Path
from types import ModuleType, TracebackType
from typing import NoReturn

from rankone.cli.import_hook import after_import
from rankone.cli.report import Report
from rankone.runtime import environment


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
    """What the program raises goes on to the interpreter, which then ends as `python` does."""
    argv = arguments.program[arguments.program[:1] == ["--"] :]
    if not argv:
        _refuse("run needs a script, or -m and a module")
    main = _new_main()
    try:
        environment.check()
        folder, start = _module(argv[0]) if arguments.is_module else _script(argv[0], main)
    except (ValueError, OSError) as error:
        _refuse(error)
    report = Report() if arguments.report else None
    if report:
        atexit.register(report.show)  # after the program's own threads and exit handlers
    # NumPy's BLAS reads the environment as it loads, and the program may set that first.
    after_import("numpy", partial(_switch_on, report))
    sys.argv = ["-m", *argv[1:]] if arguments.is_module else argv
    sys.modules["__main__"] = main
    if not sys.flags.safe_path:
        del sys.path[0]
    if folder:
        sys.path.insert(0, folder)
        _forget_modules_shadowed_by(folder)
    try:
        start()
    except SystemExit:
        raise
    except BaseException as error:
        _hide_our_frames(error.__traceback__)
        raise
    return 0


def _refuse(cause: object) -> NoReturn:
    print(f"rankone: error: {cause}", file=sys.stderr)
    raise SystemExit(2)  # as `python` does for a bad option or a missing script


def _switch_on(report: Report | None) -> None:
    try:
        # Not through `locks.imported`: a thread that holds its lock may be waiting for NumPy.
        from rankone.adapters.accelerate import accelerate

        accelerate()
        if report:
            report.start()
    except Exception as error:  # the program's `import numpy` must not fail on our account
        print(f"rankone: the program runs on NumPy alone: {error}", file=sys.stderr)


def _new_main() -> ModuleType:
    main = ModuleType("__main__")
    vars(main).update(__builtins__=builtins, __loader__=BuiltinImporter)
    if sys.version_info < (3, 14):
        main.__annotations__ = {}
    return main


def _forget_modules_shadowed_by(folder: str) -> None:
    """A program's own `random.py` must win over the one that we imported, as under `python`."""
    names = list(sys.modules)
    since_start_up = names[names.index("__main__") + 1 :]
    shadowed = set()
    for name in since_start_up:
        ours = getattr(sys.modules[name], "__spec__", None)
        if "." not in name and ours and ours.has_location:  # nothing shadows a built-in module
            theirs = PathFinder.find_spec(name, [folder])
            if theirs and theirs.has_location and theirs.origin != ours.origin:
                shadowed.add(name)
    for name in since_start_up:
        if name.partition(".")[0] in shadowed - {"rankone"}:
            del sys.modules[name]


def _hide_our_frames(trace: TracebackType | None) -> None:
    """Have the exception that is about to end the process shown from the program's first frame."""
    while trace and trace.tb_frame.f_globals is globals():
        trace = trace.tb_next
    hook = sys.excepthook

    def show(kind: type[BaseException], error: BaseException, _: object) -> None:
        sys.excepthook, sys.last_traceback = hook, trace
        hook(kind, error.with_traceback(trace), trace)

    sys.excepthook = show


# What CPython itself calls. The public `run_module` takes `__main__` away again when it returns,
# while the program's threads and exit handlers may still need it.
_run_as_main = runpy._run_module_as_main  # type: ignore[attr-defined]


def _module(name: str) -> tuple[str, Callable[[], None]]:
    """The folder that `python` would put first on the path, if any, and the call that runs it."""
    return "" if sys.flags.safe_path else os.getcwd(), partial(_run_as_main, name)


def _script(name: str, main: ModuleType) -> tuple[str, Callable[[], None]]:
    """As `_module`, for a file, or a folder or zip file that has a `__main__.py`."""
    path = os.getcwd() if name == "." else os.path.join(os.getcwd(), name)  # it keeps any "./"
    if pkgutil.get_importer(path):
        return path, partial(_run_as_main, "__main__", alter_argv=False)
    source = Path(name).read_bytes()
    compiled = pkgutil.read_code(io.BytesIO(source))
    loader = SourcelessFileLoader if compiled else SourceFileLoader
    vars(main).update(__file__=path, __loader__=loader("__main__", path))
    if sys.version_info < (3, 15):
        vars(main).update(__cached__=None)
    folder = "" if sys.flags.safe_path else os.path.dirname(os.path.realpath(path))
    return folder, lambda: exec(compiled or compile(source, path, "exec"), vars(main))
