"""A learner's own rung, run in a process of its own so that it can crash or hang."""

import ast
import inspect
import multiprocessing
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from functools import partial
from importlib.util import decode_source
from multiprocessing.connection import Connection
from pathlib import Path
from types import ModuleType
from typing import NamedTuple, TypeVar

import numpy as np

from rankone.codegen.targets import chosen_target
from rankone.ladder import advice, source, watch
from rankone.ladder.check import Shape, check, describe
from rankone.ladder.lesson import Lesson, examine
from rankone.ladder.measure import Result, measure_rung
from rankone.ladder.rung import Rung, TileError
from rankone.ladder.vocabulary import Mistake

T = TypeVar("T")
# Hears of each shape before it runs, and None before more is compiled.
Starting = Callable[[Shape | None], object]
Job = Callable[[Path, Rung, Starting], T]

# What starting Python and compiling may take on a busy machine.
_START_SECONDS = 30
# A product may take this many budgets, as a cache cliff can make it far slower than was foreseen.
_PATIENCE = 4
# The check's largest product takes a plain loop a hundredth of this.
_CHECK_SECONDS = 1
# The same mistake is often made on many lines.
_MOST_REMARKS = 3
_PARAMETERS = "m", "n", "k", "a", "b", "c"
_SIGNATURE = "Write `def multiply(m, n, k, a, b, c):`, which adds the m×k `a` times `b` to `c`."


class Failure(Exception):
    """A learner's rung is wrong, crashed, hung or can't be compiled."""


class _Progress(NamedTuple):
    shape: Shape | None
    doubts: list[str]  # sent ahead, as a process that crashes can say no more


def _failure(what: str, remarks: Sequence[str]) -> Failure:
    return Failure("\n".join([what, *remarks[:_MOST_REMARKS]]))


def _load(path: Path) -> ModuleType:
    module = sys.modules["learners_rung"] = ModuleType("learners_rung")
    module.__file__ = str(path)
    sys.path.append(str(path.parent))  # it may build on the learner's earlier rungs
    code = compile(path.read_bytes(), path, "exec")
    watch.start(path)
    exec(code, vars(module))
    place = str(path), source.definition_line(str(path), "multiply")
    if not callable(multiply := getattr(module, "multiply", None)):
        raise Mistake(f"{path.name}: A rung must define `multiply`. {_SIGNATURE}")
    signature = inspect.signature(multiply)
    try:
        signature.bind(*_PARAMETERS)
    except TypeError:
        raise Mistake(source.remark(*place, f"A rung takes six arguments. {_SIGNATURE}")) from None
    names = tuple(name.lower() for name in signature.parameters)
    if names != _PARAMETERS and set(names) == set(_PARAMETERS):
        watch.notes.doubt(*place, f"The arguments come in another order. {_SIGNATURE}")
    return module


def _work(path: Path, job: Job[object], parent: Connection) -> None:
    def starting(shape: Shape | None) -> None:
        parent.send(_Progress(shape, list(watch.notes.doubts.values())))

    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends it at once, and quietly
    try:
        with redirect_stdout(sys.stderr):  # its prints must not get into the JSON
            rung = Rung(path.name, lambda: _load(path))
            rung(*np.zeros((3, 0, 0)))  # compiles it, and runs nothing
            outcome = job(path, rung, starting)
    except Failure as wrong:
        outcome = _failure(str(wrong), list(watch.notes.doubts.values()))
    except TileError as error:
        line = source.definition_line(str(path), "TILE", "tile")
        words = f"{error} Write `TILE = 4, 4`, or `return 4, 4` in `def tile():`."
        outcome = _failure("it can't be compiled", [source.remark(str(path), line, words)])
    except MemoryError as error:
        outcome = _failure(f"it ran out of memory: {error}", [])
    except (Exception, SystemExit) as error:
        outcome = _failure("it can't be compiled", advice.remarks(error))
    parent.send(outcome)


def _isolated(path: Path, job: Job[T], budget: float) -> T:
    """The job's result for the rung in a file. Whatever goes wrong is raised as a Failure."""
    context = multiprocessing.get_context("spawn")
    messages, sender = context.Pipe(duplex=False)
    child = context.Process(target=_work, args=(path, job, sender), daemon=True)
    child.start()
    sender.close()
    last = _Progress(None, [])
    try:
        while True:
            where, patience = "while it was loaded and compiled", _START_SECONDS + budget
            if last.shape:
                where, patience = f"at {describe(last.shape)}", _PATIENCE * budget + 1
            if not messages.poll(patience):
                raise _failure(f"hung {where}: it was stopped after {patience:g} s", last.doubts)
            message: T | _Progress | Failure = messages.recv()
            if isinstance(message, Failure):
                raise message
            if not isinstance(message, _Progress):
                return message
            last = message
    except (EOFError, BrokenPipeError):  # Windows raises the second
        child.join()
        status = child.exitcode or 0
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        raise _failure(f"crashed {where}: {cause}", last.doubts) from None
    finally:
        child.kill()
        child.join()
        messages.close()


def _measure(
    sizes: Sequence[int], budget: float, path: Path, rung: Rung, starting: Starting
) -> Result:
    result = measure_rung(rung, sizes, budget, starting=starting)
    if result.failure:
        raise Failure(result.failure)
    return result


def measure_file(path: Path, sizes: Sequence[int], budget: float) -> Result:
    """Check and time the rung in a file. Whatever goes wrong becomes the result's `failure`."""
    try:
        return _isolated(path, partial(_measure, sizes, budget), budget)
    except Failure as failure:
        return Result(path.name, "", failure=str(failure))


def _explain(path: Path, rung: Rung, starting: Starting) -> Lesson:
    if wrong := check(rung, starting):
        raise Failure(wrong)
    starting(None)
    tree = source.tree(str(path))
    docstring_end = tree.body[0].end_lineno if ast.get_docstring(tree) else 0
    code = "\n".join(decode_source(path.read_bytes()).split("\n")[docstring_end:]).strip()
    return examine(rung, chosen_target(), code, unrollings=watch.notes.unrollings)


def explain_file(path: Path) -> Lesson:
    """Check the rung in a file, and then count and compile it. Raises Failure if it isn't right."""
    return _isolated(path, _explain, _CHECK_SECONDS)
