"""Matrix multiplication for Python, written in Python."""

from rankone.api.explain import explain
from rankone.api.gemm import gemm
from rankone.api.matmul import matmul
from rankone.runtime.settings import batch_invariant, get_num_threads, set_num_threads, threads

__all__ = [
    "batch_invariant",
    "explain",
    "gemm",
    "get_num_threads",
    "matmul",
    "set_num_threads",
    "threads",
]
