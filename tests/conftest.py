import ctypes
import os
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from rankone.codegen import caches, jit
from rankone.codegen.targets import runnable_targets
from rankone.codegen.types import I16, I32
from rankone.kernels.numbers import integers
from rankone.kernels.plan import shapes
from rankone.runtime import patience, routes

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

TARGETS = dict(runnable_targets())
if "avx2" in TARGETS and "avx512" not in TARGETS:
    # AVX-512's tiles and blocks, with LLVM splitting each vector in two.
    TARGETS["wide"] = replace(TARGETS["avx2"], name="wide", vector_bytes=64, registers=32)

# Plans depend on the caches and tests name the plans they expect, so all machines claim the same.
caches.listed_caches = lambda: [(1, 32 << 10), (2, 512 << 10), (3, 32 << 20)]
caches.host_caches.cache_clear()
# Tests are mostly small, and would otherwise never get past the general kernel.
patience.limit.python.cycles = 0


def pytest_configure(config):
    """Tests keep their kernels out of the user's own cache."""
    folder = config.rootpath / ".kernel_cache"
    os.environ.setdefault("RANKONE_CACHE_DIR", str(folder))


def forget_routes():
    ctypes.memset(routes._lists, 0, ctypes.sizeof(routes._lists))
    routes._known.clear()
    modules = [routes, *(m for name, m in sys.modules.items() if name.startswith("rankone.api."))]
    for module in modules:
        for value in vars(module).values():
            if hasattr(value, "cache_clear") and value.__module__ == module.__name__:
                value.cache_clear()


def portable_pair_products(sums, a, b):
    products = a.view(I16).to(I32) * b.view(I16).to(I32)
    even, odd = (products.pick(range(first, products.type.lanes, 2)) for first in (0, 1))
    return sums + even + odd


@pytest.fixture
def use_target(monkeypatch):
    def use(chosen):
        monkeypatch.setattr(routes, "chosen_target", lambda: chosen)
        if chosen.name == "wide":
            monkeypatch.setattr(integers, "add_pair_products", portable_pair_products)
        forget_routes()
        return chosen

    yield use
    forget_routes()


@pytest.fixture(params=TARGETS)
def target(request, use_target):
    """Runs a test on each target that this machine can run."""
    return use_target(TARGETS[request.param])


@pytest.fixture
def rng():
    return np.random.default_rng(2027)


@pytest.fixture
def eager_stacks():
    """Every tiny stack gets its own kernel at once, as if it had earned it."""

    def earn(cycles):
        shapes.spent[:] = [cycles] * shapes.SLOTS

    table = shapes.shape_table.python
    room, table.room = table.room, 1000
    earn(1 << 40)
    yield lambda: earn(1 << 40)
    earn(0)
    table.room = room


@pytest.fixture
def only_general(use_target, monkeypatch):
    """Every product runs on the general kernel, as in a process whose cache is empty."""
    monkeypatch.setattr(patience.limit.python, "cycles", 1 << 60)
    monkeypatch.setattr(jit, "is_stored", lambda *_: False)
    return use_target(replace(next(iter(TARGETS.values())), name="only general"))
