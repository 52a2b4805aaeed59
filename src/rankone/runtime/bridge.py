"""What generated code and Python share: named structs, and calls from one to the other."""

import ctypes
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from rankone.codegen import (
    ADDRESS,
    I64,
    NULL,
    Function,
    Int,
    Operand,
    Pointer,
    Struct,
    Variable,
    atomics,
    call_through,
    function,
    jit,
    stack,
    subroutine,
    symbol,
    when,
)
from rankone.codegen.lifetime import immortal
from rankone.codegen.machine import FloatMode
from rankone.codegen.publishing import publish
from rankone.codegen.stage import CompileError
from rankone.codegen.targets import runnable_targets
from rankone.runtime import abi

FAILED = -1  # what native code returns with a Python exception set

Fields = TypeVar("Fields", bound=Struct)


class Shared(Generic[Fields]):
    """One struct for the process: `python` is its ctypes view, and `native` its generated one."""

    def __init__(self, struct: type[Fields]) -> None:
        self._struct, self._name = struct, f"rankone_{struct.__name__}"
        self.python: Any = immortal(struct.layout)
        jit.define_symbol(self._name, ctypes.addressof(self.python))

    @property
    def native(self) -> Fields:
        return self._struct(symbol(self._name))


def load_plain(generate: Callable[..., Function], *descriptors: object) -> int:
    """Load code that does no arithmetic, and so is the same whatever the target."""
    return jit.load(runnable_targets()["baseline"], generate, *descriptors, quick=True)


class Callback:
    """Lets generated code call a Python function of two integers, with or without the GIL.

    The call gives the function's integer, or 0 for None, or FAILED with the exception left set.
    """

    def __init__(self, python: Callable[[int, int], int | None]) -> None:
        self._object = abi.python_object(python.__name__, lambda x, y: python(x, y) or 0)

    def __call__(self, first: Operand, second: Operand) -> Int:
        return _call_back(self._object(), first, second)


_compile_error = abi.python_object("CompileError", CompileError)
_too_late = abi.python_object(
    "too_late", "rankone can't make a new kernel this late in Python's exit"
)
_signs_of_teardown = abi.python_object("teardown", (TypeError, AttributeError, ImportError))


@function
def call_python(callee: Pointer, arguments: Pointer, count: Int, keywords: Pointer) -> Pointer:
    """A vectorcall of our own Python, whose global names all become None at the very end."""
    result = Pointer(abi.vectorcall(callee, arguments, count, keywords))
    with when(result == NULL):
        with when((abi.is_exiting() != 0) & (abi.error_matches(_signs_of_teardown()) != 0)):
            abi.set_error(_compile_error(), _too_late())
    return result


@subroutine
def _call_back(callee: Pointer, first: Int, second: Int) -> Int:
    answer, arguments = Variable(FAILED), stack(16).of(ADDRESS)
    mode = FloatMode()  # what Python does to the flags is not the product's doing
    with abi.holding_gil():
        boxes = [abi.new_int(number) for number in (first, second)]
        with when((boxes[0] != NULL) & (boxes[1] != NULL)):
            arguments[0], arguments[1] = boxes
            result = call_python(callee, arguments, 2, NULL)
            with when(result != NULL):
                answer.set(abi.int_value(result))
                abi.decref(result)
        for box in boxes:
            abi.decref(box)
    mode.restore()
    return answer


class Deferred:
    """A generated function that is loaded when generated code first calls it.

    It returns an integer, which is FAILED if it can't be loaded. So that first call must come
    before any output is written.
    """

    def __init__(self, write: Callable[..., Int]) -> None:
        self.name, self.function = write.__name__, Function(write)
        self.code = immortal(ctypes.c_void_p)
        jit.define_symbol(f"rankone_deferred_{self.name}", ctypes.addressof(self.code))
        _deferred[self.name] = self

    def __call__(self, *arguments: Operand | Struct) -> Int:
        slot, outcome = symbol(f"rankone_deferred_{self.name}").of(ADDRESS), Variable(0)
        with when(atomics.read(slot) == NULL):
            with when(_load(slot.number, 0) == FAILED):
                outcome.set(FAILED)
        with when(outcome != FAILED):
            outcome.set(call_through(slot.load(), *arguments, returns=I64))
        return outcome.get()


_deferred: dict[str, Deferred] = {}


def _deferred_function(name: str) -> Function:
    return _deferred[name].function


def _load_deferred(slot: int, _: int) -> None:
    (wanted,) = (each for each in _deferred.values() if ctypes.addressof(each.code) == slot)
    publish(wanted.code, 0, load_plain(_deferred_function, wanted.name))


_load = Callback(_load_deferred)
