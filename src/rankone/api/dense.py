"""`dense`: a neural network's layer, in one pass over its result."""

from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rankone.api import dtypes
from rankone.api.operands import Array, DType, as_array, rules_for
from rankone.api.packed import Packed
from rankone.api.product import Operation, multiply
from rankone.kernels.catalogue import recipes
from rankone.kernels.epilogues.activations import ACTIVATIONS, Layer
from rankone.kernels.numbers.elements import Element


def dense(
    x: ArrayLike,
    w: ArrayLike | Packed,
    bias: ArrayLike | None = None,
    activation: str | None = None,
) -> Any:
    """activation(x @ w + bias), for x of shape (..., k), w of (k, n) and bias of (n,).

    The activation is None, "relu", "gelu" (the erf one), "silu", "tanh" or "sigmoid". The result
    has the dtype of x @ w, or float64 if that isn't floating point. With w from `pack`, a row has
    the same bits at every batch size.
    """
    if not (activation is None or isinstance(activation, str)):
        raise TypeError(_unknown(activation))
    rules, packed = rules_for(type(x), type(w)), isinstance(w, Packed)
    factors = rules.promote([as_array(x, "dense: x"), w if packed else as_array(w, "dense: w")])
    left, right = factors
    if right.ndim != 2:
        raise ValueError(f"dense: w must have shape (k, n), not {right.shape}")
    row = None if bias is None else _row(as_array(bias, "dense: bias"), right.shape[1])
    wanted = _result_dtype(left.dtype, right.dtype, rules.dtype(factors))
    if packed:
        product, right = right.operands(left.dtype, wanted)
    else:
        product = _product(left.dtype, right.dtype, wanted)
    layer = _layer(product.table, product.dtype, None if row is None else row.dtype, activation)
    return rules.wrap(multiply(layer, left, right, None, row))


def _row(bias: Array, n: int) -> Array:
    if bias.shape == (n,):
        return np.ascontiguousarray(bias)
    if bias.shape not in ((), (1,), (1, n)):
        raise ValueError(f"dense: w has {n} columns, so bias needs shape ({n},), not {bias.shape}")
    return np.full(n, bias)


def _unknown(activation: object) -> str:
    return f"dense: activation must be None or one of {', '.join(ACTIVATIONS)}, not {activation!r}"


def _real(name: str, dtype: DType) -> Element:
    element = dtypes.required_element("dense", dtype)
    if element.kind == "complex":
        raise TypeError(f"dense takes real numbers, and {name} is {dtype}")
    return element


@cache
def _result_dtype(x: DType, w: DType, promoted: DType | None) -> DType | None:
    return promoted if "real" in (_real("x", x).kind, _real("w", w).kind) else np.dtype(np.float64)


_product = cache(partial(dtypes.required, "dense"))


@cache
def _layer(table: int, dtype: DType, bias: DType | None, activation: str | None) -> Operation:
    """`table` is that of x @ w."""
    recipe, name = recipes[table], None if activation is None else activation.strip().lower()
    if name is not None and name not in ACTIVATIONS:
        raise ValueError(_unknown(activation))
    if name or bias is not None:
        layer = Layer(recipe.epilogue.c, None if bias is None else _real("bias", bias), name)
        recipe = replace(recipe, epilogue=layer)
    return Operation.of("dense", recipe, dtype)
