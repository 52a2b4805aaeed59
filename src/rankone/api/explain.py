"""`explain`: the plan that the native driver makes for a product."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from rankone.api import dtypes
from rankone.api.operands import as_array, product_shape, rules_for
from rankone.api.packed import Packed
from rankone.api.product import plan_only
from rankone.kernels.catalogue import recipes
from rankone.kernels.paths import PATHS
from rankone.runtime.entry import Report

_SUMMARIES = {path.name: path.summary for path in PATHS}


@dataclass(frozen=True)
class Explanation:
    """A plan. Its m, n, A and B are those after any folding of the batch and transposing."""

    path: str
    target: str
    arithmetic: str
    shape: tuple[int, int, int]  # m, n, k
    batch: int
    transposed: bool
    tile: tuple[int, int]  # mr, nr
    blocks: tuple[int, int, int]  # mc, nc, kc
    packing: str  # "", "A", "B" or "AB"
    threads: int
    tasks: int
    splits_k: bool

    def __str__(self) -> str:
        m, n, k = self.shape
        lines = {
            "product": f"{self.batch} x ({m} x {k}) @ ({k} x {n})"
            + ", transposed" * self.transposed,
            "path": f"{self.path}: {_SUMMARIES[self.path]}",
            "kernel": f"{self.arithmetic} on {self.target}",
            "tile": "{} x {}".format(*self.tile),
            "blocks": "mc={} nc={} kc={}".format(*self.blocks),
            "packing": " and ".join(self.packing) or "none",
            "threads": f"{self.threads}, tasks: {self.tasks}" + ", splitting k" * self.splits_k,
        }
        return "\n".join(f"{name:8} {text}" for name, text in lines.items())


def explain(a: ArrayLike, b: ArrayLike, *, dtype: DTypeLike | None = None) -> Explanation:
    """How `matmul(a, b, dtype=dtype)` would be computed now. Print the answer to read it."""
    rules = rules_for(type(a), type(b))
    factors: list[Any] = [
        as_array(a, "explain: a"),
        b if isinstance(b, Packed) else as_array(b, "explain: b"),
    ]
    left, right = rules.promote(factors) if dtype is None else factors
    dtype = rules.dtype(factors, dtype)
    shape = product_shape("explain", left.shape, right.shape)
    if 0 in shape:
        raise ValueError(f"explain: the product has shape {shape}, so there is nothing to compute")
    if isinstance(right, Packed):
        operation, right = right.operands(left.dtype, dtype)
    else:
        operation = dtypes.required("explain", left.dtype, right.dtype, dtype)
    report, c = Report.layout(), np.empty(shape, operation.dtype)  # untouched, it takes no memory
    plan_only(operation, left, right, c, np.frombuffer(report, np.uint8))
    product, plan = report.product, report.plan
    recipe, path, m, n, k = (
        recipes[product.table],
        PATHS[plan.path],
        product.m,
        product.n,
        product.k,
    )
    arithmetic = recipe.arithmetic.lanewise if path.lanewise else recipe.arithmetic
    return Explanation(
        path=path.name,
        target=recipe.target.name,
        arithmetic=f"{type(arithmetic).__name__}({arithmetic.total})",
        shape=(m, n, k),
        batch=c.size // (m * n),
        transposed=plan.transposed,
        tile=(plan.mr, plan.nr),
        blocks=(plan.mc, plan.nc, min(k, plan.kc)),
        packing="A" * plan.packs_a + "B" * plan.packs_b,
        threads=plan.threads,
        tasks=plan.tasks,
        splits_k=plan.k_blocks > 1,
    )
