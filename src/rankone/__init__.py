"""Matrix multiplication for Python, written in Python."""

from importlib import import_module
from typing import TYPE_CHECKING

from rankone.api import threadpools  # noqa: F401 (registers with threadpoolctl)
from rankone.api.gemm import gemm
from rankone.api.matmul import matmul
from rankone.api.packed import Packed, pack
from rankone.runtime.settings import batch_invariant, get_num_threads, set_num_threads, threads

# These load on first use, which takes a fifth off the time of `import rankone`.
_HOMES = {
    "accelerate": "accelerate",
    "dense": "dense",
    "dot": "contract",
    "einsum": "contract",
    "explain": "explain",
    "matmul_mod": "modular",
    "max_plus": "tropical",
    "min_plus": "tropical",
    "nearest": "nearest",
    "tensordot": "contract",
}
if TYPE_CHECKING:
    from rankone.api.accelerate import accelerate
    from rankone.api.contract import dot, einsum, tensordot
    from rankone.api.dense import dense
    from rankone.api.explain import explain
    from rankone.api.modular import matmul_mod
    from rankone.api.nearest import nearest
    from rankone.api.tropical import max_plus, min_plus
else:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'rankone' has no attribute {name!r}")
        found = globals()[name] = getattr(import_module(f"rankone.api.{_HOMES[name]}"), name)
        return found


def __dir__() -> list[str]:
    return __all__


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
