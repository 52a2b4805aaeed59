"""An exception from a learner's file, told as its line and what to write there instead."""

import ast
import inspect
import re
from types import FrameType, ModuleType, TracebackType

from rankone import ladder
from rankone.codegen.memory import Pointer
from rankone.codegen.module import body
from rankone.codegen.values import Value
from rankone.ladder import source
from rankone.ladder.vocabulary import ELEMENTS, Matrix, Mistake
from rankone.ladder.watch import leaves, misuse, notes

_SUM = "For a sum, make `s = Variable(0.0)` and write `s.set(s + x)` in `for p in loop(k):`."
_SIZES = "The sizes are the arguments of `multiply`: `a` is m×k, `b` is k×n and `c` is m×n."
_WHOLE = "Divide integers with `//`, and round up with `(m + 3) // 4`."
_VECTOR = "Start a vector as `Variable(constant([0.0] * w, F64))`"
_WIDTH = "A vector's width and lanes are Python integers, as in `p.load(4)` and `x.lane(3)`."
_POINTERS = "A pointer only moves, and comes first in the sum: write `p + i` or `p + -i`."
_CALLS = {
    "range": "Write `loop` in its place, as in `for p in loop(k):`.",
    "min": "Write `minimum(x, y)`.",
    "max": "Write `maximum(x, y)`.",
    "sum": _SUM,
    "len": _SIZES,
    "int": f"An `Int` is whole already, and `loop` and `a[i, j]` take it as it is. {_WHOLE}",
    "round": _WHOLE,
    "divmod": "Write `x // y` and `x % y`.",
    "pow": "Write `x * x`.",
    "any": "Join conditions with `|`, as in `with when((i < m) | (j < n)):`.",
    "all": "Join conditions with `&`, as in `with when((i < m) & (j < n)):`.",
}
_LIBRARIES = (
    "Use operators, `multiply_add`, `minimum` and `maximum` on one element at a time. For an "
    "array, write `with buffer(count) as p:`."
)
# By a pattern in the message. The first that matches is used.
_TYPE_ERRORS = {
    r"expected i1, got": "A condition is a comparison: write `with when(x != 0):`.",
    r"expected .*, got i1$": "A comparison is no number. Use it in `with when(...):`, and join "
    "two as `(i < m) & (j < n)`.",
    r"expected (ptr, got|.*, got ptr)": f"{_POINTERS} `p[i]` is the number that it points at.",
    r"expected <.*, got <": "These vectors differ in width. Give `load`, `broadcast` and "
    "`constant` the same one.",
    r"expected .*, got <": f"This puts a vector where one number goes. {_VECTOR}, store one with "
    "`c.address(i, j).store(x)`, and take a number from it with `x.lane(i)`.",
    r"expected .*, got (i64|double)": "This mixes an integer and a double. Start a sum as "
    "`Variable(0.0)`, not `Variable(0)`, and convert an `Int` with `i.to(F64)`.",
    r"^slice.* is not an integer": "A pointer has no slices. Write `(p + i).load(w)` and "
    "`(p + i).store(x)`.",
    r"float\(\) argument .* not '(Value|Variable)'": "This takes only Python's numbers. For an "
    "array of run-time values, use a list of `Variable`s or `with buffer(count) as p:`. To make a "
    "double of an `Int`, write `i.to(F64)`.",
    r"is not an integer, which": f"An index or a size takes only an `Int` or an `int`. {_WHOLE}",
    r"operator doesn't apply to i64": f"`/` is for doubles. {_WHOLE}",
    r"operator doesn't apply to": "This operator is for integers. Doubles have `+ - * /`.",
}


def _named(node: ast.AST, frame: FrameType) -> object:
    """What a name stands for, or None if that would take more than looking it up."""
    if not isinstance(node, ast.Name):
        return None
    return {**frame.f_builtins, **frame.f_globals, **frame.f_locals}.get(node.id)


def _run_time_parts(node: ast.AST, frame: FrameType) -> list[Value]:
    held = (leaf for part in ast.walk(node) for leaf in leaves(_named(part, frame)))
    return [leaf for leaf in held if isinstance(leaf, Value)]


def _call(function: ast.expr, frame: FrameType) -> str:
    name, first = ast.unparse(function), _named(ast.Name(source.root(function)), frame)
    home = first.__name__ if isinstance(first, ModuleType) else type(first).__module__
    is_library = {home.partition(".")[0], getattr(first, "__module__", "")} & {"math", "numpy"}
    if advice := _CALLS.get(name, _LIBRARIES if is_library else ""):
        return f"`{name}` runs in Python, and this value is known only at run time. {advice}"
    if name.rpartition(".")[2] in ("load", "broadcast", "lane"):
        return _WIDTH
    if isinstance(_named(function, frame), Matrix):
        return ELEMENTS
    return ""


def _condition(nodes: list[ast.AST]) -> str:
    statement = next((node for node in nodes if isinstance(node, ast.stmt)), nodes[0])
    parts = list(ast.walk(getattr(statement, "test", statement)))
    if isinstance(statement, ast.Assert):
        advice = "To get sizes that are multiples of 4, write `TILE = 4, 4, 4`."
    elif isinstance(statement, ast.While):
        advice = "For `while`, write `for p in loop(start, stop, step):`."
    elif any(isinstance(part, ast.IfExp) for part in parts):
        advice = "Make `v = Variable(y)`, and write `v.set(x)` under `with when(...):`."
    elif any(
        isinstance(part, ast.BoolOp | ast.Not | ast.In | ast.NotIn)
        or len(getattr(part, "ops", [])) > 1
        for part in parts
    ):
        advice = (
            "For `and`, `or` and `not`, write `&`, `|` and `~` on single comparisons in "
            "parentheses, as in `with when((i < m) & (j < n)):`."
        )
    else:
        advice = "For `if` and `else`, write `with when(x < y):` and `with otherwise():`."
    return f"Python can't test a value that is known only at run time. {advice}"


def _operation(error: BaseException, node: ast.AST, frame: FrameType) -> str:
    """Advice on something that Python can't do with a run-time value."""
    match node:
        case ast.For(iter=ast.Call(ast.Name(name))) if misuse(name):
            return misuse(name)
        case _ if "context manager protocol" in str(error):
            # Python blames the whole statement in some versions, and its expression in others.
            opened = node.items[0].context_expr if isinstance(node, ast.With) else node
            return misuse(source.root(opened.func if isinstance(opened, ast.Call) else opened))
        case _ if not _run_time_parts(node, frame):
            return ""
        case ast.Call(function):
            return _call(function, frame)
        case _ if "not iterable" in str(error):
            return f"Python can't step through a run-time value. Write `for p in loop(k):`. {_SUM}"
        case _ if "'Matrix'" in str(error):
            return f"A `Matrix` has no arithmetic of its own. {ELEMENTS}"
        case ast.Subscript() if re.match("'(Value|Variable)' object", str(error)):
            return (
                "This is a number or a vector, and has no `[]`. Write `x.lane(i)` for a vector's "
                "lane, and `v.set(x)` to change a `Variable`."
            )
        case ast.Subscript(whole, index) if _run_time_parts(index, frame):
            return (
                f"`{ast.unparse(whole)}` is Python's, and this index is known only at run time. "
                "Count with `range` to unroll, or keep the numbers in `with buffer(count) as p:`."
            )
        case ast.BinOp(op=ast.Pow()):
            return "Run-time values have no `**`. Write `x * x`, or `1 << i` for a power of two."
        case ast.BinOp() | ast.AugAssign() if isinstance(error, KeyError):
            return _POINTERS  # Only a null pointer can be a constant.
    return ""


def _missing(error: BaseException) -> str:
    """Advice on a name that isn't there."""
    match error:
        case NameError(name=name) if name in ladder.__all__:
            return f"`{name}` isn't imported. Write `from rankone.ladder import {name}`."
        case ImportError(name="rankone" | "rankone.ladder"):
            words = ", ".join(f"`{word}`" for word in ladder.__all__)
            return f"A rung's words come from `rankone.ladder`, which has {words}."
        case AttributeError(obj=Matrix(), name=name):
            return f"A `Matrix` has no `{name}`, only `at`, `address` and `ld`. {_SIZES} {ELEMENTS}"
        case AttributeError(obj=Pointer(), name="advance" | "set"):
            return "Only a `Cursor` moves. Make one with `Cursor(pointer)` before the loop."
        case AttributeError(obj=Value() | float() | int(), name="set"):
            return (
                "Only a `Variable` has `set`. Make one with `Variable(x)`, in the routine that "
                "changes it, and never assign to its name again. Store with `c[i, j] = x`."
            )
        case AttributeError(obj=Value(), name="load" | "store" | "prefetch"):
            return f"This is a number, not its address. Write `a.address(i, j).{error.name}(...)`."
        case AttributeError(obj=float() | int(), name="broadcast" | "type" | "name"):
            return "This takes a run-time value. Write `constant([0.0] * w, F64)`, or `p[0] = 0.0`."
    return ""


def _advice(error: BaseException, here: TracebackType, raiser: FrameType) -> str:
    frame = here.tb_frame
    nodes = source.enclosing(frame.f_code.co_filename, inspect.getframeinfo(here, 0).positions)
    if isinstance(error, Mistake):
        return str(error)
    if raiser.f_code is body.__code__:
        return (
            "This works only while code is being written: in `multiply`, which rankone calls for "
            "you, or for `lanes()` and `registers()` also in `def tile():`."
        )
    if raiser.f_code is Value.__bool__.__code__:
        in_call = _call(nodes[0].func, frame) if isinstance(nodes[0], ast.Call) else ""
        return in_call or _condition(nodes)
    match nodes[0]:
        case ast.BinOp(ast.List(), ast.Mult(), length) if _run_time_parts(length, frame):
            return "A list's length is fixed in Python. Write `with buffer(count) as p:`."
        case ast.Call(function) if _named(function, frame) is Value:
            return "`Int` and `Value` are only annotations. Write a plain number, or `Variable(0)`."
    for pattern, advice in _TYPE_ERRORS.items():
        if isinstance(error, TypeError) and re.search(pattern, str(error)):
            return advice
    if isinstance(error, TypeError | ValueError | LookupError):
        return _operation(error, nodes[0], frame)
    return _missing(error)


def _rejection(error: BaseException) -> list[str]:
    """LLVM quotes the instruction that it refuses, and we know the line that wrote each one."""
    quoted = (line.strip() for line in str(error).splitlines())
    places = [notes.origins[line] for line in quoted if line in notes.origins]
    advice = f"This makes no valid instruction. {_WIDTH} {_POINTERS}"
    if "dominate" in str(error):
        advice = (
            "This value is used after its loop or branch has ended. Make a `Variable` before "
            "that, and `set` it inside."
        )
    return [source.remark(*place, advice) for place in places[:1]]


def remarks(error: BaseException) -> list[str]:
    """What to tell the learner. A doubt goes first, as the exception may only be its effect."""
    if isinstance(error, SyntaxError) and error.filename:
        words = f"{type(error).__name__}: {error.msg}"
        return [source.remark(error.filename, error.lineno or 1, words)]
    entries, entry = [], error.__traceback__
    while entry:
        entries.append(entry)
        entry = entry.tb_next
    plain, doubts = f"{type(error).__name__}: {error}", list(notes.doubts.values())
    for here in reversed(entries):
        if notes.is_learners(here.tb_frame):
            place = here.tb_frame.f_code.co_filename, here.tb_lineno
            if advice := _advice(error, here, entries[-1].tb_frame):
                return [source.remark(*place, advice)]
            return [*doubts, source.remark(*place, plain)]
    if isinstance(error, Mistake):
        return [str(error)]
    return doubts or _rejection(error) or [plain]
