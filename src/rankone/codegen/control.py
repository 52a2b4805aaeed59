"""Loops, branches and functions in generated code. Python's own loops and ifs unroll."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from inspect import signature
from typing import Any

from rankone.codegen.memory import Pointer
from rankone.codegen.module import Body, Module, body, emit, fresh, observe, writing
from rankone.codegen.structs import Struct, machine_type, wrap
from rankone.codegen.types import ADDRESS, BOOL, Type
from rankone.codegen.values import Operand, Value, Variable, as_value, call


def _enter(label: str) -> None:
    emit(f"br label %{label}")
    emit(f"{label}:")


def _branch(condition: Operand, if_false: str) -> None:
    if_true = fresh("then")
    emit(f"br {as_value(condition, BOOL).typed}, label %{if_true}, label %{if_false}")
    emit(f"{if_true}:")


@contextmanager
def when(condition: Operand) -> Iterator[None]:
    """Run the block only if the condition holds."""
    other, end = fresh("else"), fresh("end")
    _branch(condition, other)
    yield
    emit(f"br label %{end}")
    emit(f"{other}:")
    _enter(end)


@contextmanager
def otherwise() -> Iterator[None]:
    """The other branch of the `when` just before."""
    lines = body().lines
    if len(lines) < 3 or not lines[-3].startswith("else"):
        raise SyntaxError("`otherwise` must come right after a `when` block")
    end = lines[-1].removesuffix(":")
    del lines[-2:]
    yield
    _enter(end)


@contextmanager
def repeat(condition: Callable[[], Operand] = lambda: True) -> Iterator[None]:
    """Run the block again and again while the condition holds."""
    head, end = fresh("head"), fresh("end")
    _enter(head)
    _branch(condition(), end)
    observe("trip")
    yield
    emit(f"br label %{head}")
    emit(f"{end}:")


def loop(
    start: Operand, stop: Operand | None = None, step: Operand = 1, *, unroll: int = 1
) -> Iterator[Value]:
    """A run-time `range` with a positive step.

    With `unroll`, a trip makes that many steps, and a second loop makes those left over.
    """
    if stop is None:
        start, stop = 0, start
    index, end = Variable(start), as_value(stop) + 0
    for steps in dict.fromkeys([unroll, 1]):
        limit = end - (steps - 1) * step
        with repeat(lambda: index < limit):  # noqa: B023 (called at once)
            first = index.get()
            for ahead in range(steps):
                yield first + ahead * step
            index.set(first + steps * step)


def leave(result: Operand | None = None) -> None:
    """Return from the generated function here."""
    returns = body().returns
    emit("ret void" if result is None else f"ret {as_value(result, returns).typed}")
    emit(f"{fresh('unreached')}:")


class Function:
    """A Python function that is compiled, once in each module that calls it.

    Its annotations give the machine types (see `structs.machine_type`). An undecorated helper is
    written out again at each call instead.
    """

    def __init__(self, write: Callable[..., Any], *, separate: bool = False) -> None:
        self.write, self.separate = write, separate
        declared = signature(write, eval_str=True)
        self.annotations = [parameter.annotation for parameter in declared.parameters.values()]
        self.types = [machine_type(annotation) for annotation in self.annotations]
        result = declared.return_annotation
        self.returns: Type | None = (
            None if result in (None, declared.empty) else machine_type(result)
        )

    def __call__(self, *arguments: Operand | Struct) -> Value:
        values = [
            argument.address if isinstance(argument, Struct) else as_value(argument, type)
            for argument, type in zip(arguments, self.types, strict=True)
        ]
        return call(self.define(body().module), self.returns, *values)

    @property
    def address(self) -> Pointer:
        return Pointer(Value(ADDRESS, f"@{self.define(body().module)}"))

    def define(self, module: Module, export_as: str | None = None) -> str:
        """Write it into `module` unless it is there, and return its symbol."""
        if self in module.symbols:
            return module.symbols[self]
        name = export_as or f"{self.write.__name__}.{len(module.symbols)}"
        module.symbols[self] = name
        parameters = [Value(type, f"%p{index}") for index, type in enumerate(self.types)]
        written = Body(module, self.returns)
        with writing(written):
            leave(self.write(*map(wrap, self.annotations, parameters)))
        linkage = "" if export_as else "internal"
        result = self.returns.ir if self.returns else "void"
        listed = ", ".join(parameter.typed for parameter in parameters)
        # "no-builtins" keeps LLVM from turning a loop into a call to memset or memcpy.
        attributes = f'nounwind "no-builtins" {"noinline" if self.separate else "alwaysinline"}'
        head = f"define {linkage} {result} @{name}({listed}) {attributes} {{"
        module.definitions.append(
            "\n".join([head, *written.slots, *written.lines, "unreachable\n}"])
        )
        return name


def function(write: Callable[..., Any]) -> Function:
    """Compile this function, inline wherever it is called."""
    return Function(write)


def subroutine(write: Callable[..., Any]) -> Function:
    """Compile this function and never inline it, which keeps compile time down."""
    return Function(write, separate=True)


def call_through(
    code: str | Value, *arguments: Operand | Struct, returns: Type | None = None
) -> Value:
    """Call the function at an address, or one that the loader knows by name."""
    return call(code, returns, *(x.address if isinstance(x, Struct) else x for x in arguments))
