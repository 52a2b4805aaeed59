"""Matrix multiplication for Python, written in Python."""

import sys
from typing import TYPE_CHECKING

from rankone.adapters import threadpools  # noqa: F401 (registers with threadpoolctl)
from rankone.locks import imported as _imported

__version__ = "0.1.0"


# Each loads on first use, so that `rankone run` can leave importing NumPy to the program.
_HOMES = {
    "Packed": "api.packed",
    "accelerate": "adapters.accelerate",
    "batch_invariant": "runtime.settings",
    "dense": "api.dense",
    "dot": "api.contract",
    "einsum": "api.contract",
    "explain": "api.explain",
    "gemm": "api.gemm",
    "get_num_threads": "runtime.settings",
    "matmul": "api.matmul",
    "matmul_mod": "api.modular",
    "max_plus": "api.tropical",
    "min_plus": "api.tropical",
    "nearest": "api.nearest",
    "pack": "api.packed",
    "set_num_threads": "runtime.settings",
    "tensordot": "api.contract",
    "threads": "runtime.settings",
}
if TYPE_CHECKING:
    from rankone.adapters.accelerate import accelerate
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
else:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'rankone' has no attribute {name!r}")
        # `rankone run` loads our modules when NumPy arrives, and must find none of them half run.
        _imported("numpy")
        found = globals()[name] = getattr(_imported(f"rankone.{_HOMES[name]}"), name)
        return found

    # A signal handler or a finalizer is a bad place for an import, so load the core now if we may.
    if "numpy" in sys.modules:
        for _name, _home in _HOMES.items():
            if _home in ("api.gemm", "api.matmul", "api.packed", "runtime.settings"):
                __getattr__(_name)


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
