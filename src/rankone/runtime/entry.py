"""The generated functions that Python calls: they read arrays and hand a Product to the driver."""

import sys
from collections.abc import Callable
from enum import IntEnum
from typing import Annotated, Any, TypeAlias

from rankone.codegen.control import Function, function, leave, loop, otherwise, subroutine, when
from rankone.codegen.lifetime import keep
from rankone.codegen.memory import NULL, Cursor, Pointer, stack
from rankone.codegen.sharing import Shared, load_plain
from rankone.codegen.structs import Flag, Struct
from rankone.codegen.types import ADDRESS, HUGE, I32, I64
from rankone.codegen.values import Int, Value, Variable, constant, maximum, minimum, select
from rankone.kernels.matrix import Matrix
from rankone.kernels.plan.plan import Plan
from rankone.kernels.product import MOST_AXES, Axis, Product
from rankone.runtime import abi, routes
from rankone.runtime.abi import Array, Descriptor
from rankone.runtime.bridge import FAILED, call_python
from rankone.runtime.driver import drive
from rankone.runtime.shortcuts import try_shortcut

Arguments: TypeAlias = Annotated[Pointer, ADDRESS]

_out_keyword = abi.python_object("out", sys.intern("out"))
_dtype_keyword = abi.python_object("dtype", sys.intern("dtype"))


class Report(Struct):
    """What an entry fills in when it is asked only to plan."""

    product: Product
    plan: Plan


class Mode(IntEnum):
    """One piece of code is all the built-ins, so that it is compiled once."""

    MATMUL = 0  # NumPy's arguments
    MULTIPLY = 1  # (operation, a, b, c, parameters), where the operation begins (table, dtype)
    TRUSTING = 2  # the same, for a c that is known to be safe to write
    PLAN = 3  # the same, with a Report as its parameters; nothing is multiplied


class Entries(Struct):
    matmul: Pointer  # its `self`, which it can't have in Python and still be pickled by name


_entries = Shared(Entries)
_modes = [abi.python_object(f"mode_{mode.name}", mode) for mode in Mode]


def new_entry(name: str, mode: Mode, fallback: Callable[..., Any], doc: str = "") -> Any:
    """A built-in function that passes the calls that it can't serve itself to `fallback`."""
    self = id(keep((mode, fallback)))
    if mode == Mode.MATMUL:
        _entries.python.matmul, self = self, 0
    return abi.new_builtin(name, load_plain(entry_function), self, doc)


def entry_function() -> Function:
    @function
    def entry(self: Pointer, arguments: Arguments, count: Int, keywords: Pointer) -> Pointer:
        result = Cursor(NULL)
        with when(self == NULL):
            result.set(_try_matmul(arguments, count, keywords))
            with when((result == abi.not_implemented()) & (count == 2) & (keywords == NULL)):
                result.set(
                    try_shortcut(entry.address, Pointer(arguments[0]), Pointer(arguments[1]))
                )
        with otherwise():
            result.set(_try_multiply(abi.tuple_item(self, 0), arguments, count, keywords))
        with when(result != abi.not_implemented()):
            leave(result)
        fallback = abi.tuple_item(Pointer(select(self == NULL, _entries.native.matmul, self)), 1)
        return Pointer(call_python(fallback, arguments, count, keywords))

    return entry


@function
def _try_matmul(arguments: Arguments, count: Int, keywords: Pointer) -> Pointer:
    """Serve plain arrays whose dtypes have a route, with no keyword but `out` and `dtype`."""
    _decline_if((count < 2) | (count > 3))
    given_out, wanted = Cursor(abi.none()), Cursor(abi.none())
    with when(count == 3):
        given_out.set(arguments[2])
    with when(keywords != NULL):
        for index in loop(abi.Tuple(keywords).length):
            name = abi.tuple_item(keywords, index)
            with when((name == _out_keyword()) & (count == 2)):
                given_out.set(arguments[count + index])
            with otherwise():
                _decline_if(name != _dtype_keyword())
                wanted.set(arguments[count + index])
    a, b = Array(arguments[0]), Array(arguments[1])
    found = routes.Route(routes.find(_dtype_number(a), _dtype_number(b), wanted))
    _decline_if(found.address == NULL)
    c = Cursor(found.dtype)
    with when(given_out != abi.none()):
        out = Array(given_out)
        _decline_if(_dtype_number(out) != Descriptor(found.dtype).number.to(I64))
        dropped = (a.ndim == 1).to(I32) + (b.ndim == 1).to(I32)
        _decline_if(out.ndim != maximum(a.ndim, b.ndim, 2) - dropped)
        _decline_if(~_is_safe_output(out, a, b))
        c.set(out.address)
    product = Product.local(table=found.table)
    return Pointer(_multiply(product, Plan.local(only_plan=False), a, b, c, NULL, True))


@function
def _try_multiply(mode: Pointer, arguments: Arguments, count: Int, keywords: Pointer) -> Pointer:
    _decline_if((count != 5) | (keywords != NULL))
    operation, c = Pointer(arguments[0]), arguments[3]
    a, b = Array(arguments[1]), Array(arguments[2])
    parameters = Cursor(NULL)
    with when(arguments[4] != abi.none()):
        parameters.set(Array(arguments[4]).data)
    with when((c != abi.none()) & (mode == _modes[Mode.MULTIPLY]())):
        _decline_if(~_is_safe_output(Array(c), a, b))
    only_plan = mode == _modes[Mode.PLAN]()
    report = Report(select(only_plan, parameters, stack(Report.size)))
    report.product.table, report.plan.only_plan = (
        Pointer(abi.int_address(abi.tuple_item(operation, 0))),
        only_plan,
    )
    kernels = report.product.kernels
    _decline_if((_item_size(a) != kernels.a_size) | (_item_size(b) != kernels.b_size))
    with when(c != abi.none()):
        _decline_if(_item_size(Array(c)) != kernels.c_size)
    c_or_dtype = select(c == abi.none(), abi.tuple_item(operation, 1), c)
    return Pointer(_multiply(report.product, report.plan, a, b, c_or_dtype, parameters, False))


def _decline_if(condition: Value) -> None:
    with when(condition):
        leave(abi.not_implemented())  # borrowed


def _item_size(array: Array) -> Int:
    return Descriptor(array.dtype).item_size


def _dtype_number(array: Array) -> Int:
    _decline_if(array.head.type != abi.ndarray_type())
    dtype = Descriptor(array.dtype)
    _decline_if(dtype.byte_order == abi.SWAPPED)
    return dtype.number.to(I64)


@subroutine
def _is_safe_output(out: Array, a: Array, b: Array) -> Flag:
    """Whether it is writable, and clearly overlaps neither itself nor an operand."""
    with when(out.flags & abi.C_OR_F_CONTIGUOUS == 0):
        # Each axis must step over all that the axes with smaller strides span.
        for axis in loop(out.ndim.to(I64)):
            stride, inside = abs(out.strides[axis]), Variable(_item_size(out))
            for other in loop(out.ndim.to(I64)):
                smaller = (other != axis) & (abs(out.strides[other]) <= stride)
                inside.set(
                    inside + select(smaller, (out.shape[other] - 1) * abs(out.strides[other]), 0)
                )
            with when((out.shape[axis] > 1) & (stride < inside)):
                leave(False)
    return (out.flags & abi.WRITEABLE != 0) & ~_may_overlap(out, a) & ~_may_overlap(out, b)


@function
def _may_overlap(out: Array, operand: Array) -> Flag:
    bounds = []
    for array in (out, operand):
        low = Variable(array.data.number)
        high = Variable(low + _item_size(array))
        for axis in loop(array.ndim.to(I64)):
            reach = (array.shape[axis] - 1) * array.strides[axis]
            low.set(low + minimum(reach, 0))
            high.set(high + maximum(reach, 0))
        bounds.append((low, high))
    (out_low, out_high), (low, high) = bounds
    return (out_low < high) & (low < out_high)


def _axis(array: Array, index: Int, exists: Value) -> tuple[Int, Int]:
    """An axis's length and stride. One that is missing has length 1 and stride 0."""
    length, stride = Variable(1), Variable(0)
    with when(exists):
        length.set(array.shape[index])
        stride.set(array.strides[index])
    return length.get(), stride.get()


@subroutine
def _multiply(
    product: Product,
    plan: Plan,
    a: Array,
    b: Array,
    c_or_dtype: Pointer,
    parameters: Pointer,
    as_numpy: Flag,
) -> Pointer:
    """A new reference to the result, NULL on an error, or a borrowed NotImplemented.

    A dtype of None asks for no result. A new one is in C order, and declined if it is to be laid
    out `as_numpy` would and that is another.
    """
    a_rank, b_rank = a.ndim.to(I64), b.ndim.to(I64)
    _decline_if((a_rank == 0) | (b_rank == 0))
    has_m, has_n = a_rank > 1, b_rank > 1
    (m, a_row), (n, b_column) = _axis(a, a_rank - 2, has_m), _axis(b, b_rank - 1, has_n)
    k, b_k = a.shape[a_rank - 1], maximum(b_rank - 2, 0)
    _decline_if(b.shape[b_k] != k)
    product.update(
        m=m,
        n=n,
        k=k,
        axes=0,
        batch=stack(MOST_AXES * Axis.size),
        a=Matrix.local(data=a.data, row=a_row, column=a.strides[a_rank - 1]),
        b=Matrix.local(data=b.data, row=b.strides[b_k], column=b_column),
    )

    given, core = Array(c_or_dtype).head.type == abi.ndarray_type(), has_m.to(I64) + has_n.to(I64)
    batch_rank, result = Variable(maximum(a_rank, b_rank, 2) - 2), Cursor(c_or_dtype)
    with when(given):
        _decline_if(Array(result).ndim.to(I64) - core < batch_rank)
        batch_rank.set(Array(result).ndim.to(I64) - core)
    shape = stack(I64.size * (MOST_AXES + 2)).of(I64)
    _broadcast(product, a, b, Array(result), given, as_numpy & ~given, batch_rank, shape)
    shape[batch_rank], shape[batch_rank + has_m.to(I64)] = m, n
    stores = c_or_dtype != abi.none()
    with when(given):
        for index in loop(batch_rank + core):
            _decline_if(Array(result).shape[index] != shape[index])
    abi.incref(c_or_dtype)  # if it is a dtype, the new array takes this reference
    with when(stores & ~given):
        kind, rank, no_flags = abi.ndarray_type(), (batch_rank + core).to(I32), constant(0, I32)
        result.set(abi.new_array(kind, c_or_dtype, rank, shape, NULL, NULL, no_flags, NULL))
        with when(result == NULL):
            leave(NULL)

    c, empty, step = Array(result), Variable((m == 0) | (n == 0)), product.kernels.located.to(I64)
    product.out.locate(step, m, parameters)
    product.c.row = _axis(c, batch_rank, has_m & stores)[1]
    product.c.column = _axis(c, batch_rank + has_m.to(I64), has_n & stores)[1]
    with when(stores):
        product.c.data = c.data
    for index in loop(batch_rank):
        axis = product.axis(index)
        empty.set(empty | (shape[index] == 0))
        with when(shape[index] != 1):
            stride = _axis(c, index, stores)[1]
            product.axis(product.axes).update(length=shape[index], a=axis.a, b=axis.b, c=stride)
            product.axes += 1
    rows = Variable(m * step)
    for from_end in loop(product.axes):
        axis = product.axis(product.axes - 1 - from_end)
        axis.rows = rows
        rows.set(rows * axis.length)

    with when(~empty):
        errors = drive(product, plan)
        with when(errors != 0):
            with when(_raises(errors)):
                abi.decref(result)
                leave(NULL)
    with when(stores & ~given & (batch_rank + core == 0)):
        leave(abi.array_or_scalar(result))
    return result


@function
def _raises(errors: Int) -> Flag:
    """Whether the driver's outcome ends in an exception, once numpy.errstate has had its say."""
    with when(errors == FAILED):
        leave(True)
    name = stack(8).of(I64)  # a C string
    name.store(constant(int.from_bytes(b"matmul", "little"), I64))
    return abi.report_float_errors(name, errors.to(I32)) != 0


def _broadcast(
    product: Product,
    a: Array,
    b: Array,
    c: Array,
    given: Value,
    as_numpy: Value,
    rank: Int,
    shape: Pointer,
) -> None:
    """Write the batch shape, and the strides of A and B along it.

    Where an operand's strides grow from one axis to the next, NumPy would give a new result the
    same order. That is left to NumPy.
    """

    def batch_axis(array: Array, index: Int) -> tuple[Int, Int]:
        place = index - rank + array.ndim.to(I64) - 2
        return _axis(array, place, place >= 0)

    last_strides = [Variable(HUGE), Variable(HUGE)]
    for index in loop(rank):
        (a_length, _), (b_length, _) = axes = batch_axis(a, index), batch_axis(b, index)
        length = Variable(select(a_length == 1, b_length, a_length))
        with when(given):
            length.set(c.shape[index])
        strides = []
        for (own, stride), previous in zip(axes, last_strides, strict=True):
            _decline_if((own != length) & (own != 1))
            strides.append(select(own == 1, 0, stride))
            with when(strides[-1] != 0):
                _decline_if(as_numpy & (abs(stride) > previous))
                previous.set(abs(stride))
        shape[index] = length
        product.axis(index).update(a=strides[0], b=strides[1])
