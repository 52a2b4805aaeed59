"""`dense`: a neural network's layer, in one pass over its result."""

from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rankone.api import dtypes
from rankone.api.operands import Array, DType, as_array, rules_for
from rankone.api.packed import Packed, multiply, packed_choice
from rankone.kernels.activations import ACTIVATIONS, Layer
from rankone.kernels.elements import Element
from rankone.runtime import routes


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
    table, dtype, wanted = _kernels(
        left.dtype,
        right.dtype,
        None if row is None else row.dtype,
        rules.dtype(factors),
        activation,
        packed,
    )
    if packed:
        right = right.panels(left.dtype, wanted)[0]
    return rules.wrap(multiply("dense", table, left, right, dtype, row))


def _row(bias: Array, n: int) -> Array:
    if bias.shape == (n,):
        return bias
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
def _kernels(
    x: DType,
    w: DType,
    bias: DType | None,
    wanted: DType | None,
    activation: str | None,
    packed: bool,
) -> tuple[int, DType, DType | None]:
    """The table, the result's dtype, and that dtype again unless NumPy's promotion gives it."""
    name = None if activation is None else activation.strip().lower()
    if name is not None and name not in ACTIVATIONS:
        raise ValueError(_unknown(activation))
    if "real" not in (_real("x", x).kind, _real("w", w).kind):
        wanted = np.dtype(np.float64)
    choice = dtypes.required("dense", x, w, wanted)
    dtype, recipe, table = packed_choice(choice) if packed else choice
    if name or bias is not None:
        layer = Layer(recipe.epilogue.c, None if bias is None else _real("bias", bias), name)
        table = routes.open_table(replace(recipe, epilogue=layer))
    return table, dtype, wanted
