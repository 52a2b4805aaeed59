"""The IR text being written, and which function the next instruction goes into."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from rankone.codegen.targets import Target
from rankone.codegen.types import Type

# Called as observer(event, subject) where the code does a "load" or "store" (the subject is the
# address and the type), a "multiply_add" (the type) or starts a loop's "trip" (None).
Observer = Callable[[str, Any], None]


@dataclass
class Module:
    """Functions that are compiled together for one target."""

    target: Target
    observer: Observer | None = None
    definitions: list[str] = field(default_factory=list)
    declarations: dict[str, str] = field(default_factory=dict)
    symbols: dict[object, str] = field(default_factory=dict)

    @property
    def ir(self) -> str:
        return "\n".join([*self.declarations.values(), *self.definitions])


@dataclass
class Body:
    """One function's instructions so far."""

    module: Module
    returns: Type | None
    slots: list[str] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)
    numbers: Iterator[int] = field(default_factory=count)
    observing: bool = False


_body: ContextVar[Body] = ContextVar("body")


def body() -> Body:
    try:
        return _body.get()
    except LookupError:
        raise RuntimeError("generated code can be written only inside a @function") from None


@contextmanager
def writing(new_body: Body) -> Iterator[None]:
    token = _body.set(new_body)
    try:
        yield
    finally:
        _body.reset(token)


def current_target() -> Target:
    """The target of the function being written."""
    return body().module.target


def fresh(stem: str) -> str:
    return f"{stem}{next(body().numbers)}"


def emit(line: str) -> None:
    body().lines.append(line)


def assign(instruction: str) -> str:
    """Emit an instruction and return the name of its result."""
    name = fresh("%v")
    emit(f"{name} = {instruction}")
    return name


def reserve(what: str) -> str:
    """Stack space. It goes in the entry block, where LLVM can turn it into registers."""
    name = fresh("%s")
    body().slots.append(f"{name} = alloca {what}")
    return name


def observe(event: str, subject: object = None) -> None:
    """Let the module's observer add code here. What it adds is not itself observed."""
    here = body()
    if here.module.observer and not here.observing:
        here.observing = True
        here.module.observer(event, subject)
        here.observing = False
