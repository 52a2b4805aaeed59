"""PyTorch, on tensors that share the operands' memory and strides."""

from functools import partial
from typing import Any

import numpy as np
import torch

from rankone.bench.cases import Array, Contender
from rankone.bench.suites.fused import forward

_UNSUPPORTED = ("bool", "uint16", "uint32", "uint64")


def limit_threads(threads: int) -> None:
    torch.set_num_threads(threads)


def _tensor(array: Array) -> torch.Tensor:
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def matmul(a: Array, b: Array, dtype: type | None = None) -> Contender | None:
    if dtype is np.int32 and a.dtype == np.int8 and a.ndim == b.ndim == 2:
        return Contender(partial(torch._int_mm, _tensor(a), _tensor(b)))
    if dtype or a.dtype.name in _UNSUPPORTED:
        return None
    call = partial(torch.matmul, _tensor(a), _tensor(b))
    if a.dtype.name == "bfloat16":
        return Contender(call, lambda result: result.view(torch.int16).numpy().view(a.dtype))
    return Contender(call, torch.Tensor.numpy)


packed = matmul


def einsum(subscripts: str, *arrays: Array) -> Contender:
    return Contender(partial(torch.einsum, subscripts, *map(_tensor, arrays)), torch.Tensor.numpy)


def _dense(x: torch.Tensor, weights: torch.Tensor, bias: torch.Tensor, activate: Any) -> Any:
    y = torch.addmm(bias, x, weights)
    return activate(y, inplace=True) if activate else y


def mlp(x: Array, layers: list[tuple[Array, Array, str | None]]) -> Contender:
    converted = [
        (_tensor(weights), _tensor(bias), name and getattr(torch.nn.functional, name))
        for weights, bias, name in layers
    ]
    call = partial(forward, _dense, _tensor(x), converted)
    return Contender(call, torch.Tensor.numpy, torch.inference_mode)
