"""Matrix multiplication for Python, written in Python."""

from rankone.api import threadpools as _threadpools  # noqa: F401 (registers with threadpoolctl)
from rankone.api.accelerate import accelerate
from rankone.api.contract import dot, einsum, tensordot
from rankone.api.dense import dense
from rankone.api.explain import explain
from rankone.api.gemm import gemm
from rankone.api.matmul import matmul
from rankone.api.modular import matmul_mod
from rankone.api.nearest import nearest
from rankone.api.packed import Packed, pack
from rankone.api.tropical import max_plus, min_plus
from rankone.runtime.settings import batch_invariant, get_num_threads, set_num_threads, threads

__all__ = [
    "Packed",
    "accelerate",
    "batch_invariant",
    "dense",
    "dot",
    "einsum",
    "explain",
    "gemm",
    "get_num_threads",
    "matmul",
    "matmul_mod",
    "max_plus",
    "min_plus",
    "nearest",
    "pack",
    "set_num_threads",
    "tensordot",
    "threads",
]
