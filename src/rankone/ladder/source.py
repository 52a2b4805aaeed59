"""Questions about the text of a learner's file: where an instruction is, and what follows it."""

import ast
import linecache
from collections.abc import Iterable, Iterator
from dis import Positions
from functools import cache
from itertools import pairwise
from pathlib import Path

_COMPREHENSIONS = ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp


def remark(filename: str, line: int, words: str) -> str:
    """The file, the line and the words, and under them the line itself."""
    quoted = linecache.getline(filename, line).strip()
    return f"{Path(filename).name}:{line}: {words}\n    {quoted}".rstrip()


@cache
def tree(filename: str) -> ast.Module:
    return ast.parse(Path(filename).read_bytes())


def _span(place: ast.stmt | ast.expr | Positions) -> tuple[tuple[int, int], tuple[int, int]]:
    start = place.lineno or 0, place.col_offset or 0
    return start, (place.end_lineno or 0, place.end_col_offset or 0)


def enclosing(filename: str, place: Positions | None) -> list[ast.AST]:
    """The expressions and statements around a place, from the innermost to the whole file."""
    start, end = _span(place or Positions())
    nodes = (node for node in ast.walk(tree(filename)) if isinstance(node, ast.stmt | ast.expr))
    around = [node for node in nodes if _span(node)[0] <= start and end <= _span(node)[1]]
    return [*reversed(around), tree(filename)]


def definition_line(filename: str, *names: str) -> int:
    """Where the file last binds one of these names at its top level, or else its first line."""
    lines = [1]
    for node in tree(filename).body:
        targets = map(ast.unparse, getattr(node, "targets", []))
        if {getattr(node, "name", ""), *targets} & set(names):
            lines.append(node.lineno)
    return lines[-1]


def root(target: ast.AST) -> str:
    """The `x` of `x`, `x[i]` or `x.y[i]`."""
    while isinstance(target, ast.Subscript | ast.Attribute):
        target = target.value
    return target.id if isinstance(target, ast.Name) else ""


def _uses(node: ast.AST, name: str) -> Iterator[tuple[ast.AST, bool]]:
    """Each mention of a name as Python comes to it, and whether that reads it."""
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.Assign | ast.AnnAssign | ast.NamedExpr | ast.comprehension):
        children.sort(key=lambda child: isinstance(getattr(child, "ctx", None), ast.Store))
    elif isinstance(node, _COMPREHENSIONS):
        children.sort(key=lambda child: not isinstance(child, ast.comprehension))
    elif isinstance(node, ast.AugAssign) and root(node.target) == name:
        yield node, True
    elif isinstance(node, ast.arg) and node.arg == name:
        yield node, False
    elif isinstance(node, ast.Name | ast.Subscript | ast.Attribute) and root(node) == name:
        yield node, isinstance(node.ctx, ast.Load)
    for child in children:
        yield from _uses(child, name)


def first_read(nodes: Iterable[ast.AST], name: str) -> int | None:
    """The line on which this code reads the name, if it does so before it assigns to it."""
    node, is_read = next((use for node in nodes for use in _uses(node, name)), (None, False))
    return getattr(node, "lineno", None) if is_read else None


def following(nodes: list[ast.AST]) -> Iterator[ast.AST]:
    """The statements after the first of some enclosing nodes, to the end of its function."""
    for inner, outer in pairwise(nodes):
        for _, suite in ast.iter_fields(outer):
            if isinstance(suite, list) and inner in suite:
                yield from suite[suite.index(inner) + 1 :]
        if isinstance(outer, ast.FunctionDef):
            return


def exits(nodes: Iterable[ast.AST], kinds: tuple[type[ast.stmt], ...]) -> Iterator[ast.stmt]:
    """The jumps of these kinds that leave this code."""
    for node in nodes:
        if isinstance(node, kinds):
            yield node
        elif not isinstance(node, ast.FunctionDef):
            is_loop = isinstance(node, ast.For | ast.While)
            yield from exits(ast.iter_child_nodes(node), (ast.Return,) if is_loop else kinds)
