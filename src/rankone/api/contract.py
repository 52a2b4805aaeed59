"""`dot`, `tensordot` and `einsum`. Plans are kept, by the operands' shapes, strides and dtypes."""

import operator
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from string import ascii_lowercase, ascii_uppercase
from typing import Any, TypeAlias

import numpy as np
from numpy import ndarray
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import ArrayLike

from rankone.api import dtypes
from rankone.api.contraction import Layout, Path, plan
from rankone.api.matmul import matmul
from rankone.api.operands import (
    ARRAY_RULES,
    Array,
    DType,
    Rules,
    apart_from,
    as_array,
    as_output,
    for_numpy,
    has_own_rules,
    rules_for,
)
from rankone.api.packed import Packed
from rankone.api.passes import assign, copied, in_order
from rankone.locks import imported
from rankone.runtime.routes import element_of

Plan: TypeAlias = Callable[[list[Array]], Any]
Axes: TypeAlias = int | tuple[tuple[int, ...], ...]

_PLANS = 1024  # kept for each function, at a few kB each
_NUMBERED = ascii_uppercase + ascii_lowercase  # NumPy's labels for the numbers in a sublist


def dot(a: ArrayLike, b: ArrayLike, out: Any = None) -> Any:
    """numpy.dot: the sum over the last axis of a and the second to last, or only, axis of b."""
    if type(a) is ndarray and type(b) is ndarray and out is None:  # noqa: SIM102
        # Not for bfloat16, whose dot is bfloat16 and whose matmul is float32.
        if a.ndim in (1, 2) and b.ndim in (1, 2) and a.dtype.isbuiltin == 1 == b.dtype.isbuiltin:
            return matmul(a, b)
    if type(b) is Packed and out is None and (result := _with_packed(a, b)) is not None:
        return result
    if _is_for_numpy(a, b, out):
        a, b = for_numpy({"dot: a": a, "dot: b": b}, keeps_masks=out is None)
        # Dask's dot, for one, has no `out`.
        return np.dot(a, b) if out is None else np.dot(a, b, as_output(out, "dot: out"))
    arrays, dtype, rules = _operands({"dot: a": a, "dot: b": b})
    left, right = arrays
    axes = ((-1,), (-min(2, right.ndim),)) if left.ndim and right.ndim else 0
    contract = _tensordot_plan("dot", axes, dtype, _layout(left), _layout(right))
    if not contract:
        return np.dot(left, right, out)
    result = in_order(contract(arrays), "C")
    if out is None:
        return rules.wrap(result if result.ndim else result[()])
    output = _output("dot", out, result.shape)
    if output.dtype != result.dtype or not output.flags.c_contiguous:
        raise ValueError(f"dot: out must be a C-contiguous array of {result.dtype}")
    assign(output, result)
    return out


def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    """numpy.tensordot: the sum over a's last `axes` axes and b's first, or over two lists."""
    rules, dtype = ARRAY_RULES, None
    plain = type(b) is Packed and _axes(axes) in (
        1,
        ((-1,), (0,)),
        ((getattr(a, "ndim", 0) - 1,), (0,)),
    )
    if plain and (result := _with_packed(a, b)) is not None:
        return result
    if type(a) is type(b) is ndarray:
        arrays = [as_array(a, "tensordot: a"), as_array(b, "tensordot: b")]
    elif _is_for_numpy(a, b):
        a, b = for_numpy({"tensordot: a": a, "tensordot: b": b}, keeps_masks=False)
        return np.tensordot(a, b, axes)
    else:
        arrays, dtype, rules = _operands({"tensordot: a": a, "tensordot: b": b})
    contract = _tensordot_plan("tensordot", _axes(axes), dtype, *map(_layout, arrays))
    result = contract(arrays) if contract else np.tensordot(arrays[0], arrays[1], axes)
    return rules.wrap(in_order(result, "C"))


def einsum(
    *operands: Any,
    out: Any = None,
    dtype: Any = None,
    order: str | None = "K",
    casting: Any = "safe",
    optimize: Any = False,
) -> Any:
    """numpy.einsum, with each pair of operands contracted as one batched product.

    Pairs are always taken in a good order, which opt_einsum finds; `optimize` may name its method
    or give a path. With order="K" the result has whichever layout is quickest to write.
    """
    subscripts, given = _split(operands)
    if not isinstance(optimize, bool | str):
        optimize = _hashable(optimize)
    layouts = [(x.shape, x.strides, x.dtype) for x in given if type(x) is ndarray]
    if len(layouts) == len(given) and out is None and dtype is None and order == "K":
        contract = _einsum_plan(subscripts, optimize, None, casting, *layouts)
        if contract:
            result = contract(list(given))
            return result if result.ndim else result[()]

    usual = len(given) == 2 and out is None and dtype is None and order in ("K", "C")
    if usual and type(given[1]) is Packed and casting == "safe" and len(layouts) == 1:
        result = (
            _with_packed(*given) if _is_plain(subscripts, layouts[0][0], given[1].shape) else None
        )
        if result is not None:
            return result

    keywords: dict[str, Any] = {"order": order, "casting": casting, "optimize": optimize}
    named = {f"einsum: operand {place}": x for place, x in enumerate(given)}
    output = as_output(out, "einsum: out")
    # A lone operand may give a view, which a copy in native byte order would not be.
    swapped = len(given) == 1 and isinstance(given[0], ndarray) and not given[0].dtype.isnative
    if swapped or _is_for_numpy(*given, out):
        arrays = for_numpy(named, keeps_masks=False)
        result = np.einsum(subscripts, *arrays, out=output, dtype=dtype, **keywords)
        return result if out is None else out
    arrays, dtype, rules = _operands(named, dtype)
    if dtype is None and isinstance(output, ndarray):  # unlike matmul's, this `out` widens the sum
        dtype = np.result_type(*arrays, output)
    contract = _einsum_plan(subscripts, optimize, dtype, casting, *map(_layout, arrays))
    if not contract:
        result = np.einsum(subscripts, *arrays, out=output, dtype=dtype, **keywords)
    elif out is None:
        result = in_order(contract(arrays.copy()), _order(order, arrays))
        result = result if result.ndim else result[()]
    else:
        result = contract(arrays)
        assign(_output("einsum", output, result.shape), apart_from(output, result), casting)
    return rules.wrap(result) if out is None else out


def _with_packed(a: Any, b: Packed) -> Any:
    """a @ b on the panels, or None where that would differ from the contraction in any way."""
    usual = type(a) is ndarray and a.ndim and a.dtype.isbuiltin == 1 == b.dtype.isbuiltin
    return matmul(a, b) if usual and b.shape[1] > 1 and a.shape[-1] == b.shape[0] else None


@lru_cache(_PLANS)
def _is_plain(subscripts: str, a: tuple[int, ...], b: tuple[int, ...]) -> bool:
    """Whether this einsum is a @ b."""
    (left, right), output = _parsed(subscripts, [a, b], False)
    return (
        len(set(left + right)) == len(left) + 1
        and left[-1:] + output == right[0] + left[:-1] + right[1]
    )


def _parsed(
    subscripts: str, shapes: list[tuple[int, ...]], optimize: bool
) -> tuple[list[str], str]:
    """Each operand's labels, and the result's."""
    # opt_einsum lets through subscripts that NumPy refuses, so NumPy sees them first, with no data.
    np.einsum(subscripts, *(np.zeros([1] * len(s), bool) for s in shapes), optimize=optimize)
    parse = imported("opt_einsum.parser").parse_einsum_input
    inputs, output, _ = parse([subscripts, *shapes], shapes=True)
    return inputs.split(","), output


def _is_for_numpy(*operands: object) -> bool:
    """Whether NumPy would let one of these types take part, as with masked and Dask arrays."""
    kinds = list(map(type, operands))
    takes_part = any(has_own_rules(kind) and hasattr(kind, "__array_function__") for kind in kinds)
    return takes_part and rules_for(*kinds) is ARRAY_RULES


def _operands(given: dict[str, Any], dtype: Any = None) -> tuple[list[Array], DType | None, Rules]:
    """The arrays, the result's dtype if it isn't NumPy's choice, and the rules for the result."""
    rules = rules_for(*map(type, given.values()))
    arrays = [as_array(x.plain() if type(x) is Packed else x, who) for who, x in given.items()]
    return rules.promote(arrays) if dtype is None else arrays, rules.dtype(arrays, dtype), rules


def _layout(array: Array) -> Layout:
    return array.shape, array.strides, array.dtype


def _output(name: str, out: object, shape: tuple[int, ...]) -> Array:
    output = as_output(out, f"{name}: out")
    if not isinstance(output, ndarray):
        raise TypeError(f"{name}: out must be an array, not {type(out).__name__}")
    if output.shape != shape:
        raise ValueError(f"{name}: out has shape {output.shape}, and the result {shape}")
    return output


def _order(order: str | None, arrays: list[Array]) -> Any:
    if order in ("A", "a"):
        return "F" if all(array.flags.f_contiguous for array in arrays) else "C"
    return order


def _axes(axes: Any) -> Axes:
    if not hasattr(axes, "__iter__"):
        return operator.index(axes)
    return tuple([tuple(side) if hasattr(side, "__iter__") else (side,) for side in axes])


def _hashable(value: Any) -> Any:
    return tuple(map(_hashable, value)) if isinstance(value, list | tuple) else value


def _split(operands: tuple[Any, ...]) -> tuple[str, tuple[Any, ...]]:
    """The subscripts and the arrays, from either of einsum's two forms of call."""
    if operands and isinstance(operands[0], str):
        return operands[0], operands[1:]
    if len(operands) < 2:
        raise ValueError("einsum needs subscripts and operands, or operands with lists of labels")
    if isinstance(operands[0], bytes):
        return operands[0].decode(), operands[1:]
    output = "->" + _spelled(operands[-1]) if len(operands) % 2 else ""
    return ",".join(map(_spelled, operands[1::2])) + output, operands[:-1:2]


def _spelled(sublist: Iterable[Any]) -> str:
    labels = [label if label is ... else operator.index(label) for label in sublist]
    if not all(label is ... or 0 <= label < len(_NUMBERED) for label in labels):
        raise ValueError(f"einsum: the labels {labels} must be from 0 to {len(_NUMBERED) - 1}")
    return "".join("..." if label is ... else _NUMBERED[label] for label in labels)


def _result_dtype(wanted: DType | None, layouts: Sequence[Layout]) -> DType | None:
    """None if our kernels can't read one of the dtypes. NumPy uses no BLAS for those."""
    given = [dtype for _, _, dtype in layouts]
    if not all(map(element_of, given)):
        return None
    dtype = np.result_type(*given) if wanted is None else wanted
    return dtype if element_of(dtype) else None


@lru_cache(_PLANS)
def _tensordot_plan(
    name: str, axes: Axes, dtype: DType | None, a: Layout, b: Layout
) -> Plan | None:
    shapes = a[0], b[0]
    if isinstance(axes, int):
        axes = tuple(range(-axes, 0)), tuple(range(axes))
    if len(axes) != 2:
        raise ValueError(f"{name}: axes must be a number or two lists of axes, not {axes}")
    a_axes, b_axes = (normalize_axis_tuple(axes[side], len(shapes[side])) for side in (0, 1))
    if [shapes[0][axis] for axis in a_axes] != [shapes[1][axis] for axis in b_axes]:
        raise ValueError(
            f"{name}: shape mismatch between axes {a_axes} of {shapes[0]} "
            f"and axes {b_axes} of {shapes[1]}"
        )
    labels = map(chr, range(ord("a"), ord("a") + len(shapes[0] + shapes[1])))
    left, right = ([next(labels) for _ in shape] for shape in shapes)
    for a_axis, b_axis in zip(a_axes, b_axes, strict=True):
        right[b_axis] = left[a_axis]
    output = "".join(label for label in left + right if (label in left) != (label in right))
    dtype = _result_dtype(dtype, (a, b))
    inputs = "".join(left), "".join(right)
    return None if dtype is None else plan(inputs, output, (a, b), dtype, "auto")


@lru_cache(_PLANS)
def _einsum_plan(
    subscripts: str, optimize: Any, dtype: DType | None, casting: Any, *layouts: Layout
) -> Plan | None:
    """None if it is NumPy's to do, as one operand is: that is a view or a plain sum."""
    dtype = _result_dtype(dtype, layouts) if layouts else None
    if dtype is None or (len(layouts) == 1 and not dtypes.is_bfloat16(dtype)):
        return None
    inputs, output = _parsed(subscripts, [shape for shape, _, _ in layouts], bool(optimize))
    for place, (_, _, own) in enumerate(layouts):
        if not np.can_cast(own, dtype, casting):
            raise TypeError(
                f"einsum can't cast operand {place} from {own} to {dtype} by the rule {casting!r}"
            )
    if not all(np.can_cast(own, dtype) for _, _, own in layouts):
        return lambda arrays: np.asarray(
            einsum(subscripts, *(copied(x, dtype) for x in arrays), optimize=optimize)
        )
    return plan(inputs, output, layouts, dtype, _pair_order(optimize))


def _pair_order(optimize: Any) -> str | Path:
    if isinstance(optimize, tuple) and optimize:
        # The other kind of tuple is a method and a memory limit.
        return optimize[1:] if optimize[0] == "einsum_path" else _pair_order(optimize[0])
    if optimize not in (True, False, None) and not isinstance(optimize, str):
        raise TypeError(f"einsum: optimize must be a bool, a method or a path, not {optimize!r}")
    return optimize if isinstance(optimize, str) else "auto"
