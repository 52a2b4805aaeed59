"""`matmul` of two plain lists or two plain tensors, which Python would take too long to check."""

import operator
import sys
from functools import reduce
from typing import Any

import numpy as np

from rankone.codegen import atomics
from rankone.codegen.control import call_through, leave, loop, otherwise, subroutine, when
from rankone.codegen.lifetime import keep
from rankone.codegen.memory import NULL, Cursor, Pointer, stack
from rankone.codegen.sharing import Shared, publish
from rankone.codegen.structs import Flag, Struct
from rankone.codegen.types import ADDRESS, I32, I64
from rankone.codegen.values import Int, Value, Variable, as_value, constant, select
from rankone.kernels.product import MOST_AXES
from rankone.runtime import abi
from rankone.runtime.bridge import FAILED, Deferred

_CPU, _ONE_LANE = 1, 1 << 16  # in DLPack's device, and in its dtype, after a type code and the bits
_DTYPES = {
    code + 256 * 8 * size + _ONE_LANE: abi.python_object(f"{kind}{size}", np.dtype(f"{kind}{size}"))
    for code, kind, sizes in [(0, "i", (1, 2, 4, 8)), (1, "u", (1,)), (2, "f", (2, 4, 8))]
    for size in sizes
}
_NUMBERS = [abi.python_object(kind.__name__, kind) for kind in (float, int, bool, complex)]
_list, _false = abi.python_object("list", list), abi.python_object("False", False)
_asarray = abi.python_object("asarray", np.asarray)
_needs_gradients, _is_negated, _level = (
    abi.python_object(name, sys.intern(name))
    for name in ("requires_grad", "is_neg", "_current_level")
)


class Torch(Struct):
    describe: Pointer
    from_numpy: Pointer
    forward_mode: Pointer
    tensor: Pointer  # the type, once the rest is set


_torch = Shared(Torch)


def meet_torch(torch: Any) -> None:
    """Take PyTorch's tensors from now on, if they offer DLPack's functions for native code."""
    if describe := abi.dlpack_describer(torch.Tensor):
        wrap, forward, tensor = keep((torch.from_numpy, torch.autograd.forward_ad, torch.Tensor))
        _torch.python.__init__(describe, id(wrap), id(forward))
        publish(_torch.python, "tensor", id(tensor))


def try_shortcut(matmul: Pointer, a: Pointer, b: Pointer) -> Value:
    """The product, NULL on an error, or a borrowed NotImplemented. `matmul` is its native code."""
    kind, answer = abi.Object(a).type, stack(ADDRESS.size).of(ADDRESS)
    # Without a GIL, another thread could change a list while it is read.
    known = (kind == _list()) & (not abi.FREE_THREADED) | (
        kind == atomics.read(_torch.native.field("tensor"))
    )
    answer.store(abi.not_implemented())
    with when(known & (kind == abi.Object(b).type)):
        with when(_take_shortcut(matmul, a, b, answer) == FAILED):
            answer.store(NULL)
    return answer.load()


@Deferred
def _take_shortcut(matmul: Pointer, a: Pointer, b: Pointer, answer: Pointer) -> Int:
    """It changes `answer` only if both are plain."""
    arrays, are_lists = stack(2 * ADDRESS.size).of(ADDRESS), abi.Object(a).type == _list()
    with when(are_lists):
        with when(~_holds_only_numbers(a, 0) | ~_holds_only_numbers(b, 0)):
            leave(0)
        arrays[0] = _call(_asarray(), a)
        with when(arrays[0] == NULL):
            leave(FAILED)
        arrays[1] = _call(_asarray(), b)
        with when(arrays[1] == NULL):
            abi.decref(arrays[0])
            leave(FAILED)
    with otherwise():
        arrays[0], arrays[1] = _view(a), _view(b)
    result, usable = Cursor(abi.not_implemented()), Variable(are_lists)
    with when(~are_lists & (arrays[0] != NULL) & (arrays[1] != NULL)):
        left, right = abi.Array(arrays[0]), abi.Array(arrays[1])
        usable.set((left.dtype == right.dtype) & (left.ndim + right.ndim > 2) & _has_no_tangents())
    with when(usable):
        result.set(call_through(matmul, NULL, arrays, 2, NULL, returns=ADDRESS))
        with when(~are_lists & (result != NULL)):
            array = Pointer(result)
            result.set(_call(_torch.native.from_numpy, array))
            abi.decref(array)
    abi.decref(arrays[0]), abi.decref(arrays[1])
    answer.of(ADDRESS).store(result)
    return as_value(0)


def _call(callee: Pointer, argument: Pointer) -> Value:
    return abi.vectorcall(callee, _listed(argument), 1, NULL)


def _listed(argument: Pointer) -> Pointer:
    arguments = stack(ADDRESS.size)
    arguments.store(argument)
    return arguments


@subroutine
def _holds_only_numbers(thing: Pointer, depth: Int) -> Flag:
    """Anything else in a list might have a mask."""
    with when((abi.Object(thing).type != _list()) | (depth > MOST_AXES)):
        leave(False)
    for index in loop(abi.List(thing).length):
        item = Pointer(abi.List(thing).items[index])
        with when(~reduce(operator.or_, (abi.Object(item).type == kind() for kind in _NUMBERS))):
            with when(~_holds_only_numbers(item, depth + 1)):
                leave(False)
    return as_value(True)


def _has_no_tangents() -> Value:
    level = abi.attribute(_torch.native.forward_mode, _level())
    outside = Variable(False)
    with when(level != NULL):
        outside.set(abi.int_value(level) < 0)
    abi.decref(level), abi.clear_error()
    return outside


@subroutine
def _view(tensor: Pointer) -> Pointer:
    """An array on the tensor's memory, which must outlive it, or NULL if Python is to decide."""

    def decline_if(condition: Value) -> None:
        with when(condition):
            abi.clear_error()
            leave(NULL)

    def require_false(answer: Value) -> None:
        abi.decref(answer)
        decline_if(answer != _false())

    require_false(abi.attribute(tensor, _needs_gradients()))
    require_false(abi.call_method(_is_negated(), _listed(tensor), 1, NULL))
    found, dtype = abi.DLTensor.local(), Cursor(NULL)
    decline_if(call_through(_torch.native.describe, tensor, found, returns=I32) != 0)
    for number, known in _DTYPES.items():
        dtype.set(select(found.dtype == number, known(), dtype))
    ndim, strides = found.ndim.to(I64), stack(MOST_AXES * I64.size).of(I64)
    decline_if((dtype == NULL) | (found.device != _CPU) | (found.data == NULL) | (ndim > MOST_AXES))
    for axis in loop(ndim):
        strides[axis] = found.strides[axis] * abi.Descriptor(dtype).item_size
    abi.incref(dtype)  # the new array takes this reference
    layout = found.ndim, found.shape, strides, found.data + found.offset
    view = Pointer(abi.new_array(abi.ndarray_type(), dtype, *layout, constant(0, I32), NULL))
    decline_if(view == NULL)
    return view
