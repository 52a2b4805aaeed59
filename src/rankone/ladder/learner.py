"""A learner's own rung, run in a process of its own so that it can crash or hang."""

import multiprocessing
import signal
import sys
import traceback
from collections.abc import Sequence
from contextlib import redirect_stdout
from multiprocessing.connection import Connection
from pathlib import Path
from types import ModuleType

import numpy as np

from rankone.ladder.check import describe
from rankone.ladder.measure import Result, measure_rung
from rankone.ladder.rung import Rung

# What starting Python and compiling may take on a busy machine.
_START_SECONDS = 30
# A product may take this many budgets, as a cache cliff can make it far slower than was foreseen.
_PATIENCE = 4


def _load(path: Path) -> ModuleType:
    module = sys.modules["learners_rung"] = ModuleType("learners_rung")
    module.__file__ = str(path)
    sys.path.append(str(path.parent))  # it may build on the learner's earlier rungs
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    if not callable(getattr(module, "multiply", None)):
        raise ValueError("it must define multiply(m, n, k, a, b, c)")
    return module


def _explained(error: BaseException, path: Path) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    lines = [f"line {frame.lineno}: " for frame in frames if frame.filename == str(path)]
    return f"{''.join(lines[-1:])}{type(error).__name__}: {' '.join(str(error).split())}"


def _work(path: Path, sizes: Sequence[int], budget: float, parent: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends it at once, and quietly
    try:
        with redirect_stdout(sys.stderr):  # its prints must not get into the JSON
            rung = Rung(path.name, lambda: _load(path))
            rung(*np.zeros((3, 0, 0)))  # compiles it, and runs nothing
            result = measure_rung(rung, sizes, budget, starting=parent.send)
    except (Exception, SystemExit) as error:
        result = Result(path.name, "", failure=_explained(error, path))
    parent.send(result)


def measure_file(path: Path, sizes: Sequence[int], budget: float) -> Result:
    """Check and time the rung in a file. Whatever goes wrong becomes the result's `failure`."""
    context = multiprocessing.get_context("spawn")
    messages, sender = context.Pipe(duplex=False)
    child = context.Process(target=_work, args=(path, sizes, budget, sender), daemon=True)
    child.start()
    sender.close()
    where, patience = "while it was loaded and compiled", _START_SECONDS + budget
    try:
        while messages.poll(patience):
            message = messages.recv()
            if isinstance(message, Result):
                return message
            where, patience = f"at {describe(message)}", _PATIENCE * budget + 1
        failure = f"hung {where}: it was stopped after {patience:g} s"
    except (EOFError, BrokenPipeError):  # Windows raises the second
        child.join()
        status = child.exitcode or 0
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        failure = f"crashed {where}: {cause}"
    finally:
        child.kill()
        child.join()
        messages.close()
    return Result(path.name, "", failure=failure)
