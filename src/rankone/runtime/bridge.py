"""Calls from generated code to Python, which is also how it gets more code."""

import ctypes
from collections.abc import Callable

from rankone.codegen import atomics, jit
from rankone.codegen.control import Function, call_through, function, leave, subroutine, when
from rankone.codegen.lifetime import immortal
from rankone.codegen.machine import FloatMode
from rankone.codegen.memory import NULL, Pointer, stack, symbol
from rankone.codegen.sharing import load_plain, publish
from rankone.codegen.stage import CompileError
from rankone.codegen.structs import Struct
from rankone.codegen.types import ADDRESS, I64
from rankone.codegen.values import Int, Operand, Variable
from rankone.runtime import abi

FAILED = -1  # what native code returns with a Python exception set


def fail_if(outcome: Int) -> None:
    """Leave the generated function with FAILED, if that is the outcome."""
    with when(outcome == FAILED):
        leave(FAILED)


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
        all_deferred[self.name] = self

    @property
    def slot(self) -> Pointer:
        return symbol(f"rankone_deferred_{self.name}")

    def __call__(self, *arguments: Operand | Struct) -> Int:
        return call_deferred(self.slot, *arguments)

    def load(self) -> None:
        publish(self.code, 0, load_plain(_deferred_function, self.name))


def call_deferred(slot: Pointer, *arguments: Operand | Struct) -> Int:
    outcome = Variable(0)
    with when(atomics.read(slot.of(ADDRESS)) == NULL):
        outcome.set(_load(slot.number, 0))
    with when(outcome != FAILED):
        outcome.set(call_through(slot.of(ADDRESS).load(), *arguments, returns=I64))
    return outcome.get()


all_deferred: dict[str, Deferred] = {}


def _deferred_function(name: str) -> Function:
    return all_deferred[name].function


@Callback
def _load(slot: int, _: int) -> None:
    next(each for each in all_deferred.values() if ctypes.addressof(each.code) == slot).load()
