"""Watching a learner's Python as it writes code, for the mistakes that raise no exception.

Python passes through a run-time loop or branch once, so what it does there doesn't happen at run
time. A right rung may rely on that, and so these are doubts: they are shown only if it fails.
"""

import ast
import inspect
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType
from typing import TypeVar

from rankone.codegen.memory import Cursor, Pointer
from rankone.codegen.module import body
from rankone.codegen.values import Value, Variable
from rankone.ladder import source

T = TypeVar("T")
Place = tuple[str, int]  # a file and a line

# Enough for an object that holds a list of lists, and it ends any cycle.
_DEEPEST = 4
_PURE = "multiply_add", "minimum", "maximum", "broadcast", "lane", "load", "at", "address"
_USAGE = {
    "loop": "Write it directly in a statement, as `for p in loop(k):`, with one such statement for "
    "each loop. For a sum, make `s = Variable(0.0)` before it and write `s.set(s + x)` inside.",
    "blocks": "Write it directly in a statement, as `for start, length in blocks(k, 256):`.",
    "when": "Write `with when(x < y):`.",
    "otherwise": "Write `with otherwise():`.",
    "buffer": "Write `with buffer(count) as p:`.",
}


@dataclass
class Notes:
    """What has been seen of a learner's rung. A process watches at most one."""

    folder: Path | None = None
    doubts: dict[Place, str] = field(default_factory=dict)
    origins: dict[str, Place] = field(default_factory=dict)  # of each line of IR
    unrollings: set[int] = field(default_factory=set)

    def is_learners(self, frame: FrameType) -> bool:
        """Whether it runs the rung's file or one beside it."""
        return Path(frame.f_code.co_filename).parent == self.folder

    def doubt(self, filename: str, line: int, words: str) -> None:
        self.doubts.setdefault((filename, line), source.remark(filename, line, words))


notes = Notes()


def start(path: Path) -> None:
    """Watch this file and those beside it from now on."""
    notes.folder = path.parent
    for node in ast.walk(source.tree(str(path))):
        match node:
            case ast.Expr(ast.Call(ast.Name(name) | ast.Attribute(_, name))) if name not in _PURE:
                pass
            case ast.Expr(ast.Call(ast.Name() | ast.Attribute()) | ast.BinOp() | ast.Compare()):
                words = "This makes a new value and drops it. Keep it with `v.set(...)` in a "
                notes.doubt(str(path), node.lineno, words + "`Variable`, or with `c[i, j] = ...`.")


class _TracedLines(list[str]):
    def append(self, line: str) -> None:
        frame: FrameType | None = sys._getframe(1)
        while frame and not notes.is_learners(frame):
            frame = frame.f_back
        if frame:
            notes.origins[line] = frame.f_code.co_filename, frame.f_lineno
        super().append(line)


def trace_function() -> None:
    """Note which of the learner's lines writes each instruction of the function being written."""
    if notes.folder:
        body().lines = _TracedLines(body().lines)


def leaves(thing: object, depth: int = _DEEPEST) -> list[object]:
    """What a thing holds, through lists, dictionaries and attributes."""
    if not depth or isinstance(thing, Value) or callable(thing) or inspect.ismodule(thing):
        return [thing]
    held = getattr(thing, "__dict__", thing)
    parts = list(held.values()) if isinstance(held, dict) else held
    if isinstance(parts, list | tuple):
        return [leaf for part in parts for leaf in leaves(part, depth - 1)]
    return [thing]


def _state(frame: FrameType) -> dict[str, list[object]]:
    used = {name: frame.f_globals.get(name) for name in frame.f_code.co_names}
    return {name: leaves(thing) for name, thing in {**used, **frame.f_locals}.items()}


def _is_replaced(old: object, new: object) -> bool:
    if isinstance(old, int | float | str) and not isinstance(new, Value):
        return repr(old) != repr(new)
    return old is not None and old is not new


def _reassigned(block: ast.For | ast.With, kind: str, name: str, old: object) -> tuple[int, str]:
    """The line in the block that changes a name, and what to write there instead."""
    line, target, value = block.lineno, name, "..."
    for node in reversed(list(ast.walk(block))):
        match node:
            case ast.Assign([place], new) if source.root(place) == name:
                line, target, value = node.lineno, ast.unparse(place), ast.unparse(new)
            case ast.AugAssign(place, operator, new) if source.root(place) == name:
                whole = ast.BinOp(place, operator, new)
                line, target, value = node.lineno, ast.unparse(place), ast.unparse(whole)
    holder = "Cursor" if isinstance(old, Pointer) else "Variable"
    change = f"`{target}.advance(count)`" if holder == "Cursor" else f"`{target}.set({value})`"
    first = repr(old) if isinstance(old, int | float) else "..."
    advice = f"Start it as `{holder}({first})` before the {kind}, and write {change} here."
    if isinstance(old, Variable | Cursor):
        advice = f"Write {change}."
    elif ".at(" in value:
        advice = "Make each submatrix from the loop's index, as `a.at(i, p)`, under another name."
    return line, f"This changes `{target}` once, in Python, and not as the {kind} runs. {advice}"


@contextmanager
def _control(frame: FrameType, block: ast.For | ast.With, after: list[ast.AST]) -> Iterator[None]:
    """Doubt whatever Python carries out of a loop or a branch, or from one trip to the next."""
    filename = frame.f_code.co_filename
    kind = "loop" if isinstance(block, ast.For) else "branch"
    next_trip = [block.target, *block.body] if isinstance(block, ast.For) else []
    jumps = (ast.Break, ast.Return) if next_trip else (ast.Break, ast.Return, ast.Continue)
    for jump in source.exits(block.body, jumps):
        words = (
            f"`{type(jump).__name__.lower()}` acts once, in Python, and can't leave a run-time "
            f"{kind}. Put what it should skip under `with when(...):`, or shorten the loop, as in "
            "`loop(minimum(k, 256))`."
        )
        notes.doubt(filename, jump.lineno, words)
    before = _state(frame)
    yield
    outer = {id(leaf) for held in before.values() for leaf in held}
    for name, held in _state(frame).items():
        pairs = zip(before.get(name, []), held, strict=False)
        replaced = [old for old, new in pairs if _is_replaced(old, new)]
        made = [x for x in held if type(x) in (Value, Pointer) and id(x) not in outer]
        later = source.first_read(after, name)
        if replaced and (later or source.first_read(next_trip, name)):
            notes.doubt(filename, *_reassigned(block, kind, name, replaced[0]))
        elif made and later:
            words = (
                f"`{name}` gets its value in the {kind} on line {block.lineno}, and that value "
                f"ends with the {kind}. Make a `Variable` before it, and `set` that inside."
            )
            notes.doubt(filename, later, words)


@contextmanager
def _lifetime(frame: FrameType, block: ast.With, after: list[ast.AST]) -> Iterator[None]:
    """Doubt any use of a buffer after its block."""
    for name in (source.root(item.optional_vars) for item in block.items if item.optional_vars):
        if later := source.first_read(after, name):
            words = f"`{name}` is freed by now. Indent this under the `with buffer(...)` above."
            notes.doubt(frame.f_code.co_filename, later, words)
    yield


def _watcher(word: str) -> AbstractContextManager[None]:
    """What watches the block that a learner has just opened with this word."""
    frame = sys._getframe(3)  # above `watched_…` and the word itself
    if not notes.is_learners(frame):
        return nullcontext()
    filename = frame.f_code.co_filename
    call, *around = source.enclosing(filename, inspect.getframeinfo(frame, 0).positions)
    after = list(source.following(around))
    match around:
        case [ast.For() as block, *_] if block.iter is call:
            return _control(frame, block, after)
        case [ast.With() as block, *_] if any(x.context_expr is call for x in block.items):
            return (_lifetime if word == "buffer" else _control)(frame, block, after)
    notes.doubt(filename, frame.f_lineno, misuse(word))
    return nullcontext()


def misuse(name: str) -> str:
    """What to say of a word that opens a block, when it stands elsewhere. Empty for other names."""
    return f"`{name}` doesn't work this way. {_USAGE[name]}" if name in _USAGE else ""


def watched_loop(word: str, trips: Iterator[T]) -> Iterator[T]:
    def run(watcher: AbstractContextManager[None]) -> Iterator[T]:
        with watcher:
            yield from trips

    return run(_watcher(word))


def watched_block(word: str, block: AbstractContextManager[T]) -> AbstractContextManager[T]:
    @contextmanager
    def run(watcher: AbstractContextManager[None]) -> Iterator[T]:
        with watcher, block as given:
            yield given

    return run(_watcher(word))
