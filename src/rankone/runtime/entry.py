"""The generated functions that Python calls: they read arrays and hand a Product to the driver."""

import sys
from collections.abc import Callable
from functools import cache
from typing import Annotated, Any, TypeAlias

from rankone.codegen import (
    ADDRESS,
    HUGE,
    I32,
    I64,
    NULL,
    Cursor,
    Flag,
    Function,
    Int,
    Pointer,
    Struct,
    Value,
    Variable,
    constant,
    function,
    leave,
    loop,
    maximum,
    minimum,
    otherwise,
    select,
    stack,
    subroutine,
    symbol,
    when,
)
from rankone.kernels.matrix import Matrix
from rankone.kernels.plan import Plan
from rankone.kernels.product import MOST_AXES, Axis, Product
from rankone.runtime import abi, routes
from rankone.runtime.abi import Array, Descriptor
from rankone.runtime.bridge import FAILED, call_python, load_plain
from rankone.runtime.driver import drive

Arguments: TypeAlias = Annotated[Pointer, ADDRESS]

_out_keyword = abi.python_object("out", sys.intern("out"))
_dtype_keyword = abi.python_object("dtype", sys.intern("dtype"))


class Report(Struct):
    """What `multiply` fills in when it is asked only to plan."""

    product: Product
    plan: Plan


def new_matmul(fallback: Callable[..., Any], doc: str) -> Any:
    """The built-in function `matmul`. It passes what it can't serve itself to `fallback`."""
    abi.python_object("fallback", fallback)
    return abi.new_builtin("matmul", load_plain(entry_function), None, doc)


@cache
def native_multiply() -> Any:
    """multiply(table, a, b, c, d, parameters, report), for callers that have checked the dtypes.

    c is an array that overlaps nothing, or the dtype of a new one. d is a row or None. The
    parameters and a Report are addresses or 0. It gives NotImplemented if the shapes don't fit,
    or if NumPy would lay a new result out in an order other than C's. With an eighth argument it
    checks c too, and declines unless c is writable, contiguous and apart from a and b.
    """
    return abi.new_builtin("multiply", load_plain(entry_function), id(None))


def entry_function() -> Function:
    """One piece of code is both built-ins, to be compiled once. `matmul` has no `self`."""

    @function
    def entry(self: Pointer, arguments: Arguments, count: Int, keywords: Pointer) -> Pointer:
        with when(self != NULL):
            result = _multiply_as_told(arguments, count)
            with when(result == abi.not_implemented()):
                abi.incref(result)
            leave(result)
        result = _try_matmul(arguments, count, keywords)
        with when(result != abi.not_implemented()):
            leave(result)
        return Pointer(call_python(symbol("rankone_fallback"), arguments, count, keywords))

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
    product = Product.local(table=found.table, parameters=NULL)
    product.d.update(data=NULL, row=0, column=0)
    return Pointer(_multiply(product, Plan.local(), a, b, c, False))


@function
def _multiply_as_told(arguments: Arguments, count: Int) -> Pointer:
    """The arguments are those of `native_multiply`."""
    table, parameters, given_report = (abi.int_address(arguments[index]) for index in (0, 5, 6))
    only_plan = given_report != NULL
    report = Report(select(only_plan, given_report, stack(Report.size)))
    report.product.update(table=table, parameters=parameters)
    report.product.d.update(data=NULL, row=0, column=0)
    with when(arguments[4] != abi.none()):
        d = Array(arguments[4])
        report.product.d.update(data=d.data, column=d.strides[0])
    a, b = Array(arguments[1]), Array(arguments[2])
    with when(count == 8):  # the caller has not checked c
        _decline_if(~_is_safe_output(Array(arguments[3]), a, b))
    return Pointer(_multiply(report.product, report.plan, a, b, arguments[3], only_plan))


def _decline_if(condition: Value) -> None:
    with when(condition):
        leave(abi.not_implemented())  # borrowed


def _dtype_number(array: Array) -> Int:
    _decline_if(array.head.type != abi.ndarray_type())
    dtype = Descriptor(array.dtype)
    _decline_if(dtype.byte_order == abi.SWAPPED)
    return dtype.number.to(I64)


@subroutine
def _is_safe_output(out: Array, a: Array, b: Array) -> Flag:
    plain = (out.flags & abi.WRITEABLE != 0) & (out.flags & abi.C_OR_F_CONTIGUOUS != 0)
    return plain & ~_may_overlap(out, a) & ~_may_overlap(out, b)


@function
def _may_overlap(out: Array, operand: Array) -> Flag:
    bounds = []
    for array in (out, operand):
        low = Variable(array.data.number)
        high = Variable(low + Descriptor(array.dtype).item_size)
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
    product: Product, plan: Plan, a: Array, b: Array, c_or_dtype: Pointer, only_plan: Flag
) -> Pointer:
    """A new reference to the result, NULL on an error, or a borrowed NotImplemented."""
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
    _broadcast(product, a, b, Array(result), given, batch_rank, shape)
    shape[batch_rank], shape[batch_rank + has_m.to(I64)] = m, n
    with when(given):
        for index in loop(batch_rank + core):
            _decline_if(Array(result).shape[index] != shape[index])
        abi.incref(result)
    with otherwise():
        abi.incref(c_or_dtype)  # the new array takes this reference
        kind, rank, no_flags = abi.ndarray_type(), (batch_rank + core).to(I32), constant(0, I32)
        result.set(abi.new_array(kind, c_or_dtype, rank, shape, NULL, NULL, no_flags, NULL))
        with when(result == NULL):
            leave(NULL)

    c, empty = Array(result), Variable((m == 0) | (n == 0))
    c_row, c_column = _axis(c, batch_rank, has_m)[1], _axis(c, batch_rank + has_m.to(I64), has_n)[1]
    product.c.update(data=c.data, row=c_row, column=c_column)
    for index in loop(batch_rank):
        axis = product.axis(index)
        empty.set(empty | (shape[index] == 0))
        with when(shape[index] != 1):
            product.axis(product.axes).update(
                length=shape[index], a=axis.a, b=axis.b, c=c.strides[index]
            )
            product.axes += 1

    with when(~empty):
        errors = drive(product, plan, only_plan)
        with when(errors != 0):
            with when(_raises(errors)):
                abi.decref(result)
                leave(NULL)
    with when(~given & (c.ndim == 0)):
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
    product: Product, a: Array, b: Array, c: Array, given: Value, rank: Int, shape: Pointer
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
                _decline_if(~given & (abs(stride) > previous))
                previous.set(abs(stride))
        shape[index] = length
        product.axis(index).update(a=strides[0], b=strides[1])
