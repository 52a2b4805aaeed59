"""Outside peers.

For each operation that a peer can do, its module has a function of that name from a problem's
operands and options to a Contender, or to None if it lacks the dtype. The harness limits BLAS and
OpenMP threads; a peer with a pool of its own also has `limit_threads(n)`.
"""

import sys
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

import numpy as np

from rankone.bench.cases import Array, Contender, Peers, Problem

# Each peer, and the modules that it needs.
PEERS = {
    "torch": ["torch"],
    "jax": ["jax"],
    "onnx": ["onnx", "onnxruntime"],
    "sklearn": ["sklearn"],
    "faiss": ["faiss"],
    "tropical": ["tropical_gemm"],
    "flint": ["flint"],
}


def as_stored(array: Array) -> tuple[Array, list[int]]:
    """For peers without strides: a C-order array, and the axes that transpose it to this one.

    A transposed operand keeps its layout, and a slice is compacted free of charge.
    """
    in_order = array.flags.c_contiguous
    order = np.arange(array.ndim) if in_order else np.argsort(np.negative(array.strides))
    return np.ascontiguousarray(array.transpose(order)), np.argsort(order).tolist()


def _join(adapter: ModuleType, problem: Problem) -> Contender | None:
    solve = getattr(adapter, problem.operation, None)
    return solve(*problem.operands, **problem.options) if solve else None


def load(names: Sequence[str] | None, threads: int) -> Peers:
    """The peers named, or else all that are installed, each held to `threads`."""
    peers = {}
    for name in map(str.lower, PEERS if names is None else names):
        if name not in PEERS:
            raise ValueError(f"{name!r} is not one of the peers: {', '.join(PEERS)}")
        if not all(map(find_spec, PEERS[name])):
            advice = f"{name} is not installed: pip install -r benchmarks/requirements.txt"
            if names:
                raise ValueError(advice)
            print(advice, file=sys.stderr)
            continue
        adapter = import_module(f"{__name__}.with_{name}")
        if hasattr(adapter, "limit_threads"):
            adapter.limit_threads(threads)
        peers[name] = partial(_join, adapter)
    return peers
