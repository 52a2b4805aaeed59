"""PyTorch tensors and DLPack objects as NumPy arrays, and back, sharing their memory."""

import sys
from functools import cache, lru_cache, reduce
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

# DLPack's device types for memory that a CPU reads: plain, and pinned by CUDA or ROCm.
_HOST_DEVICES = (1, 3, 11)


@lru_cache
def is_tensor_type(kind: type) -> bool:
    """No type can be PyTorch's until the user has imported it."""
    torch = sys.modules.get("torch")
    return torch is not None and issubclass(kind, torch.Tensor)


def any_tensor(*operands: object) -> bool:
    return True in map(is_tensor_type, map(type, operands))


def from_tensor(tensor: Any) -> NDArray[Any]:
    try:
        array: NDArray[Any] = tensor.numpy()
    except (TypeError, RuntimeError):  # it refuses every case that needs more thought
        array = _from_odd_tensor(tensor)
    return array


def _from_odd_tensor(tensor: Any) -> NDArray[Any]:
    torch = sys.modules["torch"]
    if not tensor.is_cpu:
        raise ValueError(f"the tensor is on {tensor.device}, and rankone needs it on the CPU")
    if tensor.requires_grad and torch.is_grad_enabled():
        raise ValueError(
            "the tensor needs gradients, which rankone doesn't compute: "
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


def for_writing(tensor: Any) -> NDArray[Any]:
    """The memory of a tensor that is about to be overwritten."""
    if tensor.is_conj() or tensor.is_neg():
        raise ValueError("can't write to a lazily conjugated or negated view of a tensor")
    array = from_tensor(tensor)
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
        from_tensor(torch.empty(0, dtype=dtype, device="cpu"))
        if isinstance(dtype, torch.dtype)
        else np.empty(0, dtype)
    )
    return sample.dtype


def from_dlpack(operand: Any) -> NDArray[Any]:
    device, _ = operand.__dlpack_device__()
    if device not in _HOST_DEVICES:
        raise ValueError(
            f"the {type(operand).__name__} is on DLPack device type {int(device)}, "
            "and rankone needs it on the CPU"
        )
    # NumPy's own protocol carries dtypes that its DLPack reader refuses, such as JAX's bfloat16.
    return np.asarray(operand) if hasattr(operand, "__array__") else np.from_dlpack(operand)


@cache
def _bfloat16() -> np.dtype[Any]:
    try:
        import ml_dtypes
    except ImportError:
        raise ImportError("bfloat16 tensors need ml_dtypes: pip install ml_dtypes") from None

    dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
    return dtype
