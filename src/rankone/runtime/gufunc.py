"""Inner loops for NumPy's gufuncs: our own, and numpy.matmul's under `accelerate`."""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Annotated, Any, TypeAlias

import numpy as np

from rankone.codegen import jit
from rankone.codegen.control import (
    Function,
    call_through,
    function,
    leave,
    repeat,
    subroutine,
    when,
)
from rankone.codegen.machine import raise_flags
from rankone.codegen.memory import NULL, Cursor, Pointer, stack, symbol
from rankone.codegen.sharing import Shared, load_plain
from rankone.codegen.stage import CompileError, staged
from rankone.codegen.structs import Struct
from rankone.codegen.types import ADDRESS, I64
from rankone.codegen.values import Int, Operand, Variable, select
from rankone.kernels.plan.plan import Plan
from rankone.kernels.product import Axis, Product
from rankone.kernels.worker import CYCLES_A_LOOK
from rankone.runtime import abi, routes
from rankone.runtime.bridge import FAILED, Callback, fail_if
from rankone.runtime.driver import drive
from rankone.runtime.signals import interrupted

Words: TypeAlias = Annotated[Pointer, I64]
Addresses: TypeAlias = Annotated[Pointer, ADDRESS]

# Each product ufunc's core axes: in the order that NumPy lists their lengths, then for a, b and c.
_CORES = {
    "matmul": ("mkn", "mk", "kn", "mn"),
    "matvec": ("mk", "mk", "k", "m"),
    "vecmat": ("kn", "k", "kn", "n"),
    "vecdot": ("k", "k", "k", ""),
}
DTYPES: dict[int, np.dtype[Any]] = {
    np.dtype(code).num: np.dtype(code) for code in "?bBhHiIlLqQefdFD"
}


class Loops(Struct):
    # A thread-local word: cycles since the last poll, or FAILED if a loop left an exception set.
    progress: Pointer
    watched: Int


_loops, _progress = Shared(Loops), abi.ThreadLocal()
_loops.python.progress = _progress.key
_no_kernel = abi.python_object("no_kernel", (CompileError, MemoryError, RecursionError))
_watchers: list[Callable[[Any, bool], None]] = []


def watch(watcher: Callable[[Any, bool], None]) -> None:
    """Have every loop call watcher(product, finished) before and after its work."""
    _watchers.append(watcher)
    _loops.python.watched = 1


def _tell_watchers(product: int, finished: int) -> None:
    for watcher in _watchers:
        watcher(Product.layout.from_address(product), bool(finished))


@staged
def _open_route(number: int, _: int) -> None:
    dtype = DTYPES[number]
    element = routes.element_of(dtype)
    assert element
    table = routes.open_table(routes.plain_recipe(element, element, element))
    routes.add_route(dtype, dtype, None, dtype, table)


_tell, _open = Callback(_tell_watchers), Callback(_open_route)


@cache
@staged
def loops_for(name: str) -> dict[int, int]:
    """The addresses of our loops for the ufunc `name`, by dtype number."""
    for number, loop in abi.loops_of(getattr(np, name)).items():
        jit.define_symbol(f"rankone_numpy_{name}_{number}", loop)
    address_of = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(load_plain(loops_function, name))
    return {number: address_of(number) for number in DTYPES}


@cache
def own_gufunc() -> np.ufunc:
    return abi.clone_matmul(loops_for("matmul"))


def loops_function(name: str) -> Function:
    """Code that gives the loop for a dtype number. NumPy tells a loop nothing of its dtype."""
    lengths, *cores = _CORES[name]

    @subroutine
    def any_loop(
        data: Addresses, dimensions: Words, steps: Words, number: Int, numpy: Pointer
    ) -> None:
        sizes: dict[str, Operand] = {"m": 1, "n": 1}
        sizes |= {axis: dimensions[1 + index] for index, axis in enumerate(lengths)}
        count = dimensions[0]
        with when((count == 0) | (sizes["m"] == 0) | (sizes["n"] == 0)):
            leave()
        product = Product.local(**sizes, axes=(count > 1).to(I64), batch=stack(Axis.size))
        product.axis(0).update(length=count, a=steps[0], b=steps[1], c=steps[2], rows=0)
        product.out.locate(0, sizes["m"], NULL)
        core_steps = iter(range(3, 9))
        matrices = [(product.a, "mk"), (product.b, "kn"), (product.c, "mn")]
        for index, (matrix, axes) in enumerate(matrices):
            row, column = (steps[next(core_steps)] if axis in cores[index] else 0 for axis in axes)
            matrix.update(data=data[index], row=row, column=column)
        progress = abi.thread_local(_loops.native.progress)
        with when(progress == FAILED):  # NumPy goes on calling a loop after it has failed
            with abi.holding_gil():
                pending = abi.pending_error()
            with when(pending != NULL):
                leave()
        outcome = Variable(_multiply(product, number, progress))
        with when((outcome == FAILED) & (numpy != NULL)):
            with abi.holding_gil():
                with when(abi.error_matches(_no_kernel()) != 0):
                    abi.clear_error()
                    outcome.set(0)
            with when(outcome == 0):
                call_through(numpy, data, dimensions, steps, NULL)
        abi.set_thread_local(_loops.native.progress, outcome)

    def typed_loop(number: int) -> Function:
        @function
        def loop(data: Addresses, dimensions: Words, steps: Words, ufunc: Pointer) -> None:
            # Our own gufunc gives its loops data, and never leaves a product to NumPy.
            numpy = select(ufunc == NULL, symbol(f"rankone_numpy_{name}_{number}"), NULL)
            any_loop(data, dimensions, steps, number, numpy)

        return loop

    @function
    def address_of(wanted: Int) -> Pointer:
        for number in DTYPES:
            with when(wanted == number):
                leave(typed_loop(number).address)
        return NULL

    return address_of


@function
def _multiply(product: Product, number: Int, progress: Int) -> Int:
    """Multiply, and raise the flags that NumPy will look at. Returns the new `Loops.progress`."""

    route, watched = Cursor(NULL), _loops.native.watched != 0
    with repeat(lambda: route == NULL):
        route.set(routes.find(number, number, abi.none()))
        with when(route == NULL):
            fail_if(_open(number, 0))
    product.table = routes.Route(route).table
    with when(watched):
        fail_if(_tell(product.address.number, 0))
    plan = Plan.local(only_plan=False)
    errors = drive(product, plan)
    fail_if(errors)
    with when(watched):
        fail_if(_tell(product.address.number, 1))
    with when(errors != 0):
        raise_flags(errors)
    # NumPy may call a loop a million times for one product, each too briefly to look for Ctrl-C.
    with when(progress + plan.cycles > CYCLES_A_LOOK):
        leave(select(interrupted(), FAILED, 0))
    return progress + plan.cycles
