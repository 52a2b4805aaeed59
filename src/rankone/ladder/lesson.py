"""All that can be said about a rung without timing it."""

import ast
import difflib
import inspect
from collections.abc import Iterable
from dataclasses import dataclass
from math import lcm

from rankone.codegen.targets import Target
from rankone.kernels.micro.tile import multiply_run
from rankone.ladder.counts import DEPTHS, Count, counts
from rankone.ladder.edges import Tile
from rankone.ladder.hot_loop import HotLoop, hot_loop
from rankone.ladder.rung import FIRST_LIBRARY_RUNG, Rung, rungs


@dataclass(frozen=True)
class Paragraph:
    text: str
    is_formula: bool


@dataclass(frozen=True)
class Lesson:
    name: str
    title: str
    paragraphs: list[Paragraph]
    source: str
    change: str
    tile: Tile
    depths: tuple[int, int]
    counts: dict[str, Count]
    hot_loop: HotLoop


def paragraphs(rung: Rung) -> list[Paragraph]:
    """The docstring after its title. The last paragraph says what gain to expect, and why."""
    _, *parts = (inspect.getdoc(rung.module) or "").split("\n\n")
    return [Paragraph(" ".join(part.strip().splitlines()), part.startswith(" ")) for part in parts]


def _definitions(number: int) -> dict[str, str]:
    """The source of each thing that a rung's file defines, by name."""
    source = inspect.getsource(rungs[number].module)
    lines, found = source.splitlines(), {}
    for node in ast.parse(source).body:
        if isinstance(node, ast.FunctionDef):
            name, first = node.name, node.lineno - len(node.decorator_list)
        elif isinstance(node, ast.Assign):
            name, first = ast.unparse(node.targets[0]), node.lineno
        else:
            continue
        found[name] = "\n".join(lines[first - 1 : node.end_lineno])
    if number >= FIRST_LIBRARY_RUNG:
        found["multiply_run"] = inspect.getsource(multiply_run).rstrip()
    return found


def _source(number: int) -> str:
    """The file's code, without the imports that don't come from other rungs."""
    lines = inspect.getsource(rungs[number].module).splitlines()
    reused = "\n".join(line for line in lines if line.startswith("from rankone.ladder.steps"))
    return "\n\n".join([reused, *_definitions(number).values()]).strip()


def _change(number: int) -> str:
    """A diff of each definition against the last one of that name on a lower rung."""
    if number == 0:
        return ""
    earlier = {name: text for below in range(number) for name, text in _definitions(below).items()}
    hunks = []
    for name, text in _definitions(number).items():
        diff = difflib.unified_diff(earlier.get(name, "").splitlines(), text.splitlines(), n=2)
        hunks.append("\n".join(" …" if line.startswith("@@") else line for line in list(diff)[3:]))
    return "\n\n".join(filter(None, hunks))


def examine(
    rung: Rung, target: Target, source: str, change: str = "", unrollings: Iterable[int] = ()
) -> Lesson:
    """Count and compile a rung. It is counted at depths that leave no steps over."""
    tile = rung.tile(target)
    depth = lcm(DEPTHS[0], tile.steps, *unrollings)
    depths = depth, 2 * depth
    return Lesson(
        rung.name,
        rung.title,
        paragraphs(rung),
        source,
        change,
        tile,
        depths,
        counts(rung, target, depths),
        hot_loop(rung.assembly(target)),
    )


def lesson(number: int, target: Target) -> Lesson:
    return examine(rungs[number], target, _source(number), _change(number))
