"""`explain`: the plan that the native driver makes for a product."""

import ctypes
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from rankone.api import dtypes
from rankone.api.operands import as_array, product_shape, rules_for
from rankone.api.packed import Packed
from rankone.kernels.arithmetic import RUN
from rankone.kernels.catalogue import recipes
from rankone.kernels.dots import dot_lanes
from rankone.kernels.plan import Path
from rankone.kernels.tile import main_tile
from rankone.runtime.entry import Report, native_multiply

_PATHS = {
    "direct": "register tiles on the operands as they lie",
    "blocked": "register tiles within cache blocks",
    "streamed": "register tiles while B is read once, row by row",
    "triangle": "the lower triangle in cache blocks, then its mirror image",
    "dots": "vectors along k",
    "stack": "a kernel compiled for this shape, down the stack",
    "tall": "a kernel compiled for one row's shape, down the rows",
}


@dataclass(frozen=True)
class Explanation:
    """A plan. Its m, n, A and B are those after any folding of the batch and transposing."""

    path: str
    target: str
    arithmetic: str
    shape: tuple[int, int, int]  # m, n, k
    batch: int
    transposed: bool
    tile: tuple[int, int]  # mr, nr; for dots, rows and chains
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
            "path": f"{self.path}: {_PATHS[self.path]}",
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
    factors = [as_array(a, "explain: a"), b if isinstance(b, Packed) else as_array(b, "explain: b")]
    left, right = rules.promote(factors) if dtype is None else factors
    dtype = rules.dtype(factors, dtype)
    shape = product_shape("explain", left.shape, right.shape)
    if 0 in shape:
        raise ValueError(f"explain: the product has shape {shape}, so there is nothing to compute")
    choice, report = dtypes.required("explain", left.dtype, right.dtype, dtype), Report.layout()
    if isinstance(right, Packed):
        right, choice = right.panels(left.dtype, dtype)
    c = np.empty(shape, choice.dtype)  # never touched, so it takes no memory
    native_multiply()(choice.table, left, right, c, None, 0, ctypes.addressof(report))
    return _read(report.product, report.plan, math.prod(shape))


def _read(product: Any, plan: Any, results: int) -> Explanation:
    recipe, m, n, k = recipes[product.table], product.m, product.n, product.k
    path, arithmetic = Path(plan.path), recipe.arithmetic
    name, blocks = path.name.lower(), (plan.mc, n, k)
    tile = (plan.mr, main_tile(arithmetic, recipe.target).columns)
    if path == Path.BLOCKED:
        name = "triangle" if plan.triangle else "streamed" if plan.slice < RUN else name
        blocks = (plan.mc, plan.nc, min(k, plan.kc))
    elif path == Path.DOTS:
        arithmetic = arithmetic.lanewise
        tile = (plan.mr, dot_lanes(arithmetic))
    elif path != Path.DIRECT:
        arithmetic, tile = arithmetic.lanewise, (plan.shape.m, n)
    return Explanation(
        path=name,
        target=recipe.target.name,
        arithmetic=f"{type(arithmetic).__name__}({arithmetic.total})",
        shape=(m, n, k),
        batch=results // (m * n),
        transposed=plan.transposed,
        tile=tile,
        blocks=blocks,
        packing="A" * plan.packs_a + "B" * plan.packs_b,
        threads=plan.threads,
        tasks=plan.tasks,
        splits_k=plan.k_blocks > 1,
    )
