"""All that we know of CPython's and NumPy's struct layouts and C APIs. It is checked on import."""

import ctypes
import platform
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Annotated, Any

import numpy as np
from numpy._core import _multiarray_umath  # type: ignore[attr-defined]

from rankone.codegen import jit
from rankone.codegen.control import call_through, when
from rankone.codegen.lifetime import keep
from rankone.codegen.memory import NULL, Cursor, Pointer, stack, symbol
from rankone.codegen.structs import Int32, Struct
from rankone.codegen.types import ADDRESS, I8, I32, I64, U32, Type
from rankone.codegen.values import Int, Operand, Value, Variable, constant

FREE_THREADED = "free-threading" in sys.version
SWAPPED = ord(">")
C_OR_F_CONTIGUOUS, WRITEABLE = 0x3, 0x400
_FASTCALL_WITH_KEYWORDS = 0x82


if FREE_THREADED:

    class Object(Struct):
        owner: Int
        local_references: Int
        shared_references: Int
        type: Pointer

else:

    class Object(Struct):  # type: ignore[no-redef]
        references: Int
        type: Pointer


class Tuple(Struct):
    head: Object
    length: Int


class List(Struct):
    head: Object
    length: Int
    items: Annotated[Pointer, ADDRESS]


class Descriptor(Struct):
    head: Object
    scalar_type: Pointer
    kind: Annotated[Value, I8]
    character: Annotated[Value, I8]
    byte_order: Annotated[Value, I8]
    unused: Annotated[Value, I8]
    number: Int32
    flags: Int
    item_size: Int


class Array(Struct):
    head: Object
    data: Pointer
    ndim: Int32
    shape: Annotated[Pointer, I64]
    strides: Annotated[Pointer, I64]
    base: Pointer
    dtype: Pointer
    flags: Int32


class Ufunc(Struct):
    head: Object
    inputs: Int32
    outputs: Int32
    operands: Int32
    identity: Int32
    loops: Pointer
    loop_data: Pointer
    loop_count: Int32
    reserved: Int32
    name: Pointer
    types: Pointer
    doc: Pointer
    pointer: Pointer
    owner: Pointer
    user_loops: Pointer
    has_core: Int32
    core_names: Int32
    core_ranks: Pointer
    core_indices: Pointer
    core_offsets: Pointer
    signature: Pointer
    type_resolver: Pointer
    attributes: Pointer
    vectorcall: Pointer
    reserved_too: Pointer
    operand_flags: Pointer


class DLTensor(Struct):
    data: Pointer
    device: Int32
    device_number: Int32
    ndim: Int32
    dtype: Int32
    shape: Annotated[Pointer, I64]
    strides: Annotated[Pointer, I64]  # in elements
    offset: Int


class DLExchange(Struct):
    """The functions that DLPack lets a tensor type offer to native code."""

    major: Int32
    minor: Int32
    older: Pointer
    allocate: Pointer
    export: Pointer
    adopt: Pointer
    describe: Pointer  # describe(tensor, DLTensor), which gives 0 or sets an exception


def _check_layouts() -> None:
    machine = platform.machine().lower()
    if (
        sys.implementation.name != "cpython"
        or sys.maxsize < 2**32
        or machine not in ("x86_64", "amd64", "aarch64", "arm64")
    ):
        raise ImportError("rankone needs 64-bit CPython on x86-64 or AArch64")
    this, main = (
        ctypes.PYFUNCTYPE(ctypes.c_void_p)((f"PyInterpreterState_{which}", ctypes.pythonapi))()
        for which in ("Get", "Main")
    )
    if this != main:  # native code could take the GIL only for the main one
        raise ImportError(
            "rankone can't run in a subinterpreter; with mod_wsgi, set "
            "WSGIApplicationGroup %{GLOBAL}"
        )
    sample = np.zeros((3, 10), np.float32)[:, ::2]
    array, dtype = (
        Array.layout.from_address(id(sample)),
        Descriptor.layout.from_address(id(sample.dtype)),
    )
    ufunc, pair = Ufunc.layout.from_address(id(np.matmul)), (sample, np.matmul)

    listed = list(pair)

    def words(address: int) -> tuple[int, ...]:
        return tuple((ctypes.c_int64 * 2).from_address(address))

    # A pointer is followed only after the plain fields around it have matched.
    known = (
        object.__basicsize__ == Object.size
        and (array.head.type, array.data, array.ndim) == (id(np.ndarray), sample.ctypes.data, 2)
        and (array.dtype, array.flags & WRITEABLE) == (id(sample.dtype), WRITEABLE)
        and (words(array.shape), words(array.strides)) == (sample.shape, sample.strides)
        and (dtype.number, dtype.item_size, dtype.kind) == (sample.dtype.num, 4, ord("f"))
        and Tuple.layout.from_address(id(pair)).length == 2
        and words(id(pair) + tuple.__basicsize__) == tuple(map(id, pair))
        and List.layout.from_address(id(listed)).length == 2
        and words(List.layout.from_address(id(listed)).items) == tuple(map(id, pair))
        and (ufunc.inputs, ufunc.outputs, ufunc.loop_count) == (2, 1, np.matmul.ntypes)
        and (ufunc.has_core, ufunc.core_names) == (1, 3)
        and ctypes.string_at(ufunc.signature).decode() == np.matmul.signature
    )
    if not known:
        raise ImportError(
            f"rankone doesn't know how Python {sys.version} with NumPy {np.__version__} lays out "
            "its objects; trace-refs builds are not supported"
        )


_check_layouts()


@cache  # ctypes makes a new class for each prototype, which is slow
def python_function(address: int | str, returns: Any, *parameters: Any) -> Any:
    """A C-API function for Python to call, leaving ctypes.pythonapi's shared one alone."""
    prototype = ctypes.PYFUNCTYPE(returns, *parameters)
    return (
        prototype((address, ctypes.pythonapi)) if isinstance(address, str) else prototype(address)
    )


_unwrap = python_function(
    "PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p
)


def _numpy_api(capsule: str, slot: int) -> int:
    table = _unwrap(getattr(_multiarray_umath, capsule), None)
    return ctypes.c_int64.from_address(table + 8 * slot).value


def dlpack_describer(kind: type) -> int | None:
    """`DLExchange.describe` for a tensor type, if it has one that we know."""
    if not (capsule := getattr(kind, "__dlpack_c_exchange_api__", None)):
        return None
    table = DLExchange.layout.from_address(_unwrap(capsule, b"dlpack_exchange_api"))
    return int(table.describe or 0) if table.major == 1 else None


class CFunction:
    """A C-API function for generated code to call. It is linked by name, so code can be cached."""

    def __init__(self, name: str, returns: Type | None = None, address: int | None = None) -> None:
        self.name, self.returns = f"rankone_{name}", returns
        found = address or ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value
        jit.define_symbol(self.name, found or 0)

    def __call__(self, *arguments: Operand | Struct) -> Value:
        return call_through(self.name, *arguments, returns=self.returns)


def python_object(name: str, value: object) -> Callable[[], Pointer]:
    """Lets generated code refer to an object, which then lives for ever."""
    jit.define_symbol(f"rankone_{name}", id(keep(value)))
    return lambda: symbol(f"rankone_{name}")


ndarray_type = python_object("ndarray", np.ndarray)
none = python_object("None", None)
not_implemented = python_object("NotImplemented", NotImplemented)

incref, decref = CFunction("Py_IncRef"), CFunction("Py_DecRef")
vectorcall = CFunction("PyObject_Vectorcall", ADDRESS)
new_int, int_value = CFunction("PyLong_FromLongLong", ADDRESS), CFunction("PyLong_AsLongLong", I64)
int_address = CFunction("PyLong_AsVoidPtr", ADDRESS)
pending_error, check_signals = (
    CFunction("PyErr_Occurred", ADDRESS),
    CFunction("PyErr_CheckSignals", I32),
)
error_matches, set_error, clear_error = (
    CFunction("PyErr_ExceptionMatches", I32),
    CFunction("PyErr_SetObject"),
    CFunction("PyErr_Clear"),
)
is_exiting = CFunction(
    "Py_IsFinalizing" if sys.version_info >= (3, 13) else "_Py_IsFinalizing", I32
)
attribute = CFunction("PyObject_GetAttr", ADDRESS)
call_method = CFunction("PyObject_VectorcallMethod", ADDRESS)
holds_gil = CFunction("PyGILState_Check", I32)
ensure_gil, release_gil = CFunction("PyGILState_Ensure", I32), CFunction("PyGILState_Release")
save_thread, restore_thread = (
    CFunction("PyEval_SaveThread", ADDRESS),
    CFunction("PyEval_RestoreThread"),
)

# None of these needs the GIL.
start_thread = CFunction("PyThread_start_new_thread", I32 if sys.platform == "win32" else I64)
thread_ident = CFunction("PyThread_get_thread_ident", U32 if sys.platform == "win32" else I64)
new_lock, free_lock = CFunction("PyThread_allocate_lock", ADDRESS), CFunction("PyThread_free_lock")
acquire_lock, release_lock = (
    CFunction("PyThread_acquire_lock_timed", I32),
    CFunction("PyThread_release_lock"),
)
thread_local, set_thread_local = (
    CFunction("PyThread_tss_get", I64),
    CFunction("PyThread_tss_set", I32),
)


_clock = CFunction(
    "PyTime_MonotonicRaw" if sys.version_info >= (3, 13) else "_PyTime_GetMonotonicClock", I64
)


def nanoseconds() -> Int:
    """In generated code: a monotonic clock, which needs no GIL."""
    now = stack(I64.size).of(I64)
    if sys.version_info >= (3, 13):
        _clock(now)
    else:
        now.store(_clock())
    return now.load()


new_array = CFunction("PyArray_NewFromDescr", ADDRESS, _numpy_api("_ARRAY_API", 94))
array_or_scalar = CFunction("PyArray_Return", ADDRESS, _numpy_api("_ARRAY_API", 76))
report_float_errors = CFunction(
    "PyUFunc_GiveFloatingpointErrors", I32, _numpy_api("_UFUNC_API", 46)
)


@contextmanager
def holding_gil() -> Iterator[None]:
    """In generated code, on a thread that Python knows, whether or not it has the GIL now."""
    state = ensure_gil()
    yield
    release_gil(state)


@contextmanager
def without_gil(condition: Value) -> Iterator[None]:
    """In generated code, if the condition holds. A gufunc's loop may start without the GIL."""
    thread_state, gil_state = Cursor(NULL), Variable(constant(0, I32))
    with when(condition):
        with when(holds_gil() != 0):
            gil_state.set(ensure_gil())
            thread_state.set(save_thread())
    yield
    with when(thread_state != NULL):
        restore_thread(thread_state)
        release_gil(gil_state)


def data_address(array: np.ndarray[Any, Any]) -> int:
    """`array.ctypes.data`, which is slower and imports a module, and so fails as Python exits."""
    return int(Array.layout.from_address(id(array)).data)


def tuple_item(python_tuple: Pointer, index: Operand) -> Value:
    return (python_tuple + tuple.__basicsize__).of(ADDRESS)[index]


class ThreadLocal:
    """A word for each thread, zero at first, that Python and generated code can both read."""

    _get = python_function("PyThread_tss_get", ctypes.c_int64, ctypes.c_void_p)
    _set = python_function("PyThread_tss_set", ctypes.c_int, ctypes.c_void_p, ctypes.c_int64)

    def __init__(self) -> None:
        self.key: int = python_function("PyThread_tss_alloc", ctypes.c_void_p)()
        if not self.key or python_function("PyThread_tss_create", ctypes.c_int, ctypes.c_void_p)(
            self.key
        ):
            raise MemoryError("no thread-local storage is left")

    def get(self) -> int:
        return int(self._get(self.key))

    def set(self, word: int) -> None:
        self._set(self.key, word)


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("code", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def new_builtin(name: str, code: int, self: int, doc: str = "") -> Any:
    """`rankone.name`, from code that takes (self, arguments, count, keyword names)."""
    definition = _MethodDefinition(name.encode(), code, _FASTCALL_WITH_KEYWORDS, doc.encode())
    keep(definition)
    pointer, thing = ctypes.c_void_p, ctypes.py_object
    make = python_function("PyCFunction_NewEx", thing, pointer, pointer, thing)
    return make(ctypes.addressof(definition), self, "rankone")


def loops_of(ufunc: np.ufunc) -> dict[int, int]:
    """The address of each of a product ufunc's loops, by dtype number."""
    fields = Ufunc.layout.from_address(id(ufunc))
    loops = (ctypes.c_void_p * fields.loop_count).from_address(fields.loops)
    return dict(zip(ctypes.string_at(fields.types, 3 * fields.loop_count)[::3], loops, strict=True))


def clone_matmul(loops: dict[int, int]) -> np.ufunc:
    """A gufunc that is numpy.matmul in every way but these loops, given by dtype number.

    They are called with data that isn't NULL, as numpy.matmul's never are.
    """
    original, numbers = Ufunc.layout.from_address(id(np.matmul)), loops_of(np.matmul) | loops
    code = keep((ctypes.c_void_p * len(numbers))(*numbers.values()))
    pointer, integer = ctypes.c_void_p, ctypes.c_int
    parameters = [pointer] * 3 + [integer] * 4 + [pointer, pointer, integer, pointer]
    make = python_function(_numpy_api("_UFUNC_API", 31), ctypes.py_object, *parameters)
    clone: np.ufunc = make(
        code,
        keep((ctypes.c_void_p * len(numbers))(*[number in loops or None for number in numbers])),
        original.types,
        len(numbers),
        2,
        1,
        original.identity,
        original.name,
        None,
        0,
        original.signature,
    )
    fields = Ufunc.layout.from_address(id(clone))
    fields.type_resolver = original.type_resolver
    # Without matmul's flags, NumPy would take an `out` that is also an input as safe.
    ctypes.memmove(fields.operand_flags, original.operand_flags, 3 * 4)
    return clone


def replace_loop(ufunc: np.ufunc, number: int, loop: int) -> int:
    """Put `loop` into a product ufunc for one dtype. Returns the loop that was there."""
    old, pointer = ctypes.c_int64(), ctypes.c_void_p
    swap = python_function(
        _numpy_api("_UFUNC_API", 30), ctypes.c_int, ctypes.py_object, pointer, pointer, pointer
    )
    if swap(ufunc, loop, (ctypes.c_int * 3)(number, number, number), ctypes.byref(old)):
        raise RuntimeError(f"numpy.{ufunc.__name__} has no loop for dtype number {number}")
    return old.value
