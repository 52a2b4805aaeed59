"""PyTorch tensors and other libraries' arrays as NumPy arrays, and back, sharing their memory."""

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache, reduce
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import DTypeLike, NDArray

from rankone.locks import imported
from rankone.runtime.shortcuts import meet_torch

# DLPack's device types for memory that a CPU reads: plain, and pinned by CUDA or ROCm.
_HOST_DEVICES = (1, 3, 11)

_Function = TypeVar("_Function", bound=Callable[..., Any])


def per_type(function: _Function) -> _Function:
    """Cache a function of types, which mypy doesn't know to be hashable."""
    return cast(_Function, lru_cache(function))


@per_type
def is_tensor_type(kind: type) -> bool:
    """No type can be PyTorch's until the user has imported it."""
    torch = sys.modules.get("torch")
    if torch is not None and kind is torch.Tensor:
        meet_torch(torch)
    return torch is not None and issubclass(kind, torch.Tensor)


def from_tensor(tensor: Any, who: str) -> NDArray[Any]:
    forward = sys.modules["torch.autograd.forward_ad"]
    # Tangents exist only within a dual level, and reading the level is far quicker than unpacking.
    if forward._current_level >= 0 and forward.unpack_dual(tensor).tangent is not None:
        raise ValueError(
            f"{who} has a forward-mode tangent, which rankone doesn't compute: pass tensor.detach()"
        )
    try:
        array: NDArray[Any] = tensor.numpy()
    except (TypeError, RuntimeError):  # it refuses every other case that needs more thought
        try:
            array = _from_odd_tensor(tensor, who)
        except (TypeError, RuntimeError) as error:  # sparse, quantised, masked, nested and so on
            raise TypeError(f"{who} is not a plain dense tensor. PyTorch says: {error}") from None
    return array


def _from_odd_tensor(tensor: Any, who: str) -> NDArray[Any]:
    torch = sys.modules["torch"]
    if not tensor.is_cpu:
        raise ValueError(f"{who} is on {tensor.device}, and rankone needs it on the CPU")
    if tensor.requires_grad and torch.is_grad_enabled():
        raise ValueError(
            f"{who} needs gradients, which rankone doesn't compute: "
            "pass tensor.detach(), or work under torch.no_grad()"
        )
    if tensor.is_conj() or tensor.is_neg():  # its memory doesn't hold its values yet
        tensor = tensor.resolve_conj().resolve_neg()
    array: NDArray[Any] = (
        tensor.view(torch.int16).numpy().view(_bfloat16())
        if tensor.dtype is torch.bfloat16
        else tensor.numpy()
    )
    return array


def for_writing(tensor: Any, who: str) -> NDArray[Any]:
    """The memory of a tensor that is about to be overwritten."""
    if tensor.is_conj() or tensor.is_neg():
        raise ValueError(f"{who} is a lazily conjugated or negated view, which can't be written")
    array = from_tensor(tensor, who)
    if not tensor.is_inference():  # autograd must notice, if it has saved the old values
        sys.modules["torch"].autograd.graph.increment_version(tensor)
    return array


def to_tensor(result: Any) -> Any:
    torch, array = sys.modules["torch"], np.asarray(result)
    if array.dtype.kind == "V" and array.dtype == _bfloat16():
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


@cache
def promoted(*dtypes: np.dtype[Any]) -> np.dtype[Any]:
    """The dtype that PyTorch's promotion gives. Unlike NumPy's, int64 with float32 is float32."""
    kinds = (to_tensor(np.empty(0, dtype.name)).dtype for dtype in dtypes)
    return numpy_dtype(reduce(sys.modules["torch"].promote_types, kinds))


def numpy_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    """NumPy's dtype for one of its own or of PyTorch's."""
    torch = sys.modules["torch"]
    sample: NDArray[Any] = (
        from_tensor(torch.empty(0, dtype=dtype, device="cpu"), "dtype")
        if isinstance(dtype, torch.dtype)
        else np.empty(0, dtype)
    )
    return sample.dtype


def from_other(operand: Any, who: str) -> Any:
    """Anything else as an array, which is a masked one if that is what the operand holds."""
    if hasattr(operand, "__dask_graph__"):  # its own conversion would drop its chunks' masks
        operand = operand.compute()
    if hasattr(operand, "__dlpack_device__"):
        with suppress(BufferError):  # a sharded array has no one device, and gathers itself
            if (device := operand.__dlpack_device__()[0]) not in _HOST_DEVICES:
                raise ValueError(
                    f"{who} is on DLPack device type {int(device)}, and rankone needs it on the CPU"
                )
        # NumPy's own protocol carries dtypes that its DLPack reader refuses, such as bfloat16.
        if not hasattr(operand, "__array__"):
            return np.from_dlpack(operand)
    return np.asanyarray(operand)


@cache
def _bfloat16() -> np.dtype[Any]:
    try:
        ml_dtypes = imported("ml_dtypes")
    except ImportError:
        raise ImportError("bfloat16 tensors need ml_dtypes: pip install ml_dtypes") from None

    dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
    return dtype
