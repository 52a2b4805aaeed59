"""A check draws one call of a public function, makes it, and compares it with an oracle.

Each takes a case and three dtypes: a's, b's, and one for `dtype=`, an output or a bias.
"""

import math
from contextlib import nullcontext
from functools import partial

import ml_dtypes
import numpy as np
import oracles
import pytest
import reference
from fuzz.case import BFLOAT16, FLAVOURS, is_float, noting
from scipy import special
from support import assert_same_bits, expected_product

import rankone
from rankone.api.matmul import _has_c_order
from rankone.runtime import routes

_SLOW = 30_000  # the most terms for an oracle that works in Python's own numbers
_ACTIVATIONS = {
    None: lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "gelu": lambda x: np.where(x == -np.inf, 0, x * special.ndtr(x)),
    "silu": lambda x: np.where(x == -np.inf, 0, x * special.expit(x)),
    "tanh": np.tanh,
    "sigmoid": special.expit,
}


def same(actual, expected):
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if actual.tobytes() != expected.tobytes():
        assert actual.dtype != bool, "booleans differ, or aren't all 0 and 1"
        assert_same_bits(*(x.astype("f") if x.dtype == BFLOAT16 else x for x in (actual, expected)))


def same_flags(case, flags, *operands):
    """Whether inf - inf is reached before a NaN depends on the order."""
    differences = case.flags ^ flags
    if differences and any(np.isnan(x).any() for x in operands):
        differences -= {"invalid value"}
    assert not differences, f"it reported {case.flags}, and NumPy {flags}"


def product_dtype(a, b):
    return np.matmul.resolve_dtypes((a, b, None))[2]


def summed_in(dtype):
    return np.promote_types(dtype, "f") if is_float(dtype) else dtype


def on_matrices(product, a, b):
    """Apply a product of matrices to operands that may be vectors."""
    c = product(a if a.ndim > 1 else a[None], b if b.ndim > 1 else b[:, None])
    return c.squeeze((-2,) * (a.ndim == 1) + (-1,) * (b.ndim == 1))


def product_shape(a, b):
    return on_matrices(lambda a, b: a[..., :0] @ b[..., :0, :], a, b).shape


def sums(a, b, dtype, flavour):
    """a @ b before any narrowing. A BLAS raises false flags, and loses those of its threads."""
    a, b = a.astype(summed_in(dtype)), b.astype(summed_in(dtype))
    if dtype.kind == "b":
        return np.asarray(a.astype("f") @ b.astype("f") > 0)
    if flavour == "whole" or not is_float(dtype):
        return np.asarray(a @ b + a.dtype.type(0))
    return on_matrices(lambda a, b: (a[..., None] * b[..., None, :, :]).sum(-2) + 0, a, b)


def maybe_packed(case, b):
    return case.call(rankone.pack, b) if b.ndim == 2 and case.chance(0.25) else b


def output(case, shape, dtype, a, b, *, odd=True):
    """Now and then it is an operand, or lies across one."""
    twins = [x for x in (a, b, a.T) if x.shape == shape and x.dtype == dtype and 0 not in x.strides]
    if twins and case.chance(0.3):
        return case.choice(twins)
    over = case.randrange(2) if case.chance(0.15) else None
    return case.place(np.ones(shape, dtype), output=True, over=over, odd=odd)


def matmul(case, a_dtype, b_dtype, other):
    """With its keywords and packed weights, or as numpy.matmul under `accelerate`."""
    keywords, dtype = {}, product_dtype(a_dtype, b_dtype)
    if other != BFLOAT16 and np.can_cast(dtype, other, "same_kind") and case.chance(0.4):
        keywords["dtype"], dtype = case.choice((other, other.type, other.name)), other
    flavour = case.choice(FLAVOURS) if is_float(dtype) else "wide"
    if flavour == "random" and dtype == "e" and not a_dtype == b_dtype == dtype:
        flavour = "whole"  # the reference doesn't round operands
    shapes = case.shapes({"whole": 20_000_000, "random": 300_000}.get(flavour, 3_000_000))
    a, b = case.operands(shapes, (a_dtype, b_dtype), flavour)
    if flavour == "random":
        return _bit_for_bit(case, a, b, dtype, keywords)
    with noting(flags := set()):
        x, y = a.astype(dtype), b.astype(dtype)
        expected = sums(x, y, dtype, flavour).astype(dtype)
    if not expected.size or not np.can_cast(product_dtype(a_dtype, b_dtype), dtype):
        flags = None  # NumPy's casts alone raise flags, and may make infinities

    out = None
    if case.chance(0.4):
        if flavour in ("whole", "wide") and np.can_cast(dtype, other) and case.chance(0.2):
            expected = expected.astype(other)
        out = keywords["out"] = output(case, expected.shape, expected.dtype, a, b)
    if case.chance(0.1):
        keywords |= case.choice(({"order": "F"}, {"order": "A"}, {"casting": "unsafe"}))
    elif min(a.ndim, b.ndim) > 1 and case.chance(0.05):
        a, keywords["axes"] = np.moveaxis(a, -1, 0), [(-1, 0), (-2, -1), (-2, -1)]
    if case.chance(0.02):
        with rankone.accelerate():
            result = case.call(np.matmul, a, b, writes=out, **keywords)
    else:
        result = case.call(rankone.matmul, a, maybe_packed(case, b), writes=out, **keywords)
    same(result, expected)
    if flags is not None:
        same_flags(case, flags, x, y)


def _bit_for_bit(case, a, b, dtype, keywords):
    right = maybe_packed(case, b)
    # Where an operand is copied, the copy's layout chooses the order.
    copied = not all(x.dtype.isnative and np.can_cast(x.dtype, dtype) for x in (a, b))
    copied |= not ((_has_c_order(a) and _has_c_order(b)) or a.dtype == b.dtype == dtype)
    invariant = case.invariant or copied or right is not b
    step = reference.fma if routes.target().fma else reference.unfused
    with rankone.batch_invariant() if copied else nullcontext():
        result = case.call(rankone.matmul, a, right, **keywords)
    if result.size:
        expected = partial(expected_product, dtype=dtype, invariant=invariant, step=step)
        same(result, on_matrices(expected, a, b))


def explain(case, a_dtype, b_dtype, _):
    a, b = case.operands(case.shapes(), (a_dtype, b_dtype), "whole")
    results = math.prod(product_shape(a, b))
    if not results:
        with pytest.raises(ValueError, match="nothing to compute"):
            case.call(rankone.explain, a, b)
        return
    plan = case.call(rankone.explain, a, b)
    m, n, k = plan.shape
    assert (plan.batch * m * n, k) == (results, a.shape[-1])
    assert 1 <= plan.threads <= case.threads and routes.target().name in str(plan)


def gemm(case, a_dtype, b_dtype, other):
    dtype = product_dtype(a_dtype, b_dtype)
    castable = np.can_cast(dtype, "f" if other == BFLOAT16 else other, "same_kind")
    stored = other if castable and case.chance(0.5) else dtype
    flavours = {"c": ["whole"], "f": ["whole", "special"], "V": ["whole", "special"]}
    flavour = case.choice(flavours.get(stored.kind, ["wide"]))
    aliased = a_dtype == b_dtype == stored and case.chance(0.25)  # c then reads their elements
    a, b = case.operands(case.shapes(3_000_000), (a_dtype, b_dtype), flavour, odd=not aliased)
    shape = (2,) * case.chance(0.05) + product_shape(a, b)
    old = case.values(shape, stored, flavour)
    c = output(case, shape, stored, a, b, odd=False) if aliased else case.place(old, output=True)
    c[...] = old
    # Powers of two scale exactly, so no FMA is needed to follow them.
    scalars = [0, 1, 1, -1, 2] + [0.5] * is_float(stored) + [1j] * (stored.kind == "c")
    alpha, beta = case.choices(scalars, k=2)
    work = np.result_type(summed_in(dtype), summed_in(stored)) if is_float(stored) else stored
    expected = np.zeros(shape, work)
    with noting(flags := set()):
        if alpha:
            expected += np.array(alpha).astype(work) * sums(a, b, dtype, flavour).astype(work)
        if beta:
            expected += np.array(beta).astype(work) * old.astype(work)
        expected = expected.astype(stored)
    nans = [x.copy() for x in (a, b, c)]
    result = case.call(rankone.gemm, a, maybe_packed(case, b), c, alpha=alpha, beta=beta, writes=c)
    zero = np.zeros((), stored)  # the sign of a zero isn't promised here
    same(result + zero, expected + zero)
    same_flags(case, flags if c.size else set(), *nans)


def dense(case, x_dtype, w_dtype, other):
    floats = is_float(x_dtype) or is_float(w_dtype)
    dtype = product_dtype(x_dtype, w_dtype) if floats else np.dtype(float)
    flavour, activation = case.choice(("whole", "special")), case.choice(list(_ACTIVATIONS))
    x, w = case.operands(case.shapes(3_000_000, matrix_b=True), (x_dtype, w_dtype), flavour)
    total, bias = sums(x, w, dtype, flavour), None
    if case.chance(0.7):
        shape = case.choice([w.shape[1:]] * 3 + [(), (1, w.shape[1])])
        bias = case.place(case.values(shape, other, flavour))
        total = total + bias.astype(total.dtype).ravel()
    expected = _ACTIVATIONS[activation](total.astype(float)).astype(dtype)
    result = case.call(rankone.dense, x, maybe_packed(case, w), bias, activation)
    if activation not in (None, "relu"):
        limits = ml_dtypes.finfo(dtype)
        slack = (
            max(8 * limits.eps, 1e-12) * abs(expected)
            + 1000 * limits.smallest_normal * (dtype != "e")
            + limits.smallest_subnormal
        )
        expected = np.where(
            np.isfinite(expected) & (abs(result - expected) <= slack), result, expected
        )
    same(result + 0, expected + 0)


def tropical(case, a_dtype, b_dtype, _):
    largest, operands = case.chance(0.5), []
    whole = np.result_type(*map(summed_in, (a_dtype, b_dtype))).kind in "iu"
    for shape, dtype in zip(case.shapes(_SLOW * 3), (a_dtype, b_dtype), strict=True):
        flavours = (
            ("random", "special", "tiny") if is_float(dtype) else ("whole", "wide")[: 1 + whole]
        )
        values = case.values(shape, dtype, case.choice(flavours))
        values[case.rng.random(shape) < case.choice((0, 0.5, 0.9))] = oracles.no_edge(
            dtype, largest
        )
        operands.append(case.place(values))
    function = rankone.max_plus if largest else rankone.min_plus
    try:
        expected = on_matrices(partial(oracles.tropical, largest=largest), *operands)
    except OverflowError:
        with pytest.raises(OverflowError):
            case.call(function, *operands)
    else:
        same(case.call(function, *operands), expected)
        same_flags(case, set())


def matmul_mod(case, a_dtype, b_dtype, _):
    power = 2 ** case.choice((1, 12, 16, 22, 32, 63, case.randint(2, 63)))
    modulus = min(
        max(2, case.choice((power - 1, power, power + 1, case.randrange(power)))), 2**63 - 1
    )
    a, b = case.operands(case.shapes(_SLOW), (a_dtype, b_dtype), "wide")
    x, y = ((x != 0).astype(int) if x.dtype == bool else x for x in (a, b))
    expected = np.array(np.matmul(x.astype(object), y.astype(object)) % modulus, np.int64)
    same(case.call(rankone.matmul_mod, a, b, modulus), expected)
    same_flags(case, set())


def nearest(case, x_dtype, y_dtype, _):
    metrics = ["euclidean", "cosine", "dot"] + ["hamming"] * 3 * (x_dtype == y_dtype == "?")
    metric, flavour = case.choice(metrics), case.choice(("whole", "random"))
    shape, (d, n) = case.shapes(1_000_000, matrix_b=True)
    x, y = case.operands((shape, (n + 1, d)), (x_dtype, y_dtype), flavour)
    k = min(n + 1, case.choice((1, 2, 5, 70)))
    distances, indices = case.call(rankone.nearest, x, y, k, metric)
    every = oracles.all_distances(x, y, metric)
    order = np.argsort(-every if metric == "dot" else every, kind="stable")[..., :k]
    expected = np.take_along_axis(every, order, -1)
    if flavour == "whole" and metric != "cosine":  # exact, so that ties are ties
        same(indices, order)
        same(distances + 0, expected + 0)
    else:
        scale = (
            oracles.all_distances(abs(x * 1.0), abs(y * 1.0), "dot") if metric == "dot" else every
        )
        for found in (distances, np.take_along_axis(every, indices, -1)):
            assert (abs(found - expected) <= 1e-11 * scale.max(initial=1)).all()
        assert np.diff(np.sort(indices)).all(), "a point is listed twice"
    same_flags(case, set())


def contract(case, *dtypes):
    """dot, tensordot and einsum."""
    name = case.choice(("dot", "tensordot", "einsum", "einsum"))
    lengths = dict(zip("abcde", case.choices((0, *[1, 2, 2, 3, 4, 5, 9] * 5), k=5), strict=True))
    lengths[case.choice("abcde")] = case.choice((2, 3, 8, 17, 33, 70))
    count = case.choice((1, 2, 2, 2, 3)) if name == "einsum" else 2
    pick = case.choices if name == "einsum" and case.chance(0.2) else case.sample
    terms = [pick("abcde", k=case.choice((0, 1, 2, 2, 3, 3))) for _ in range(count)]
    if name == "dot" and all(terms):
        terms[1][-min(2, len(terms[1]))] = terms[0][-1]
    try:
        dtype = np.result_type(*dtypes[:count])
    except TypeError:  # bfloat16 has no common dtype with some others
        dtype, dtypes = dtypes[0], dtypes[:1] * 3
    flavour = "whole" if is_float(dtype) else "wide"
    arrays = [
        case.place(case.values([lengths[label] for label in term], own, flavour))
        for term, own in zip(terms, dtypes, strict=False)
    ]
    before, after, keywords = [], [], {}
    if name == "tensordot":
        shared = [label for label in terms[0] if label in terms[1] and case.chance(0.9)]
        after = [[[term.index(label) for label in shared] for term in terms]]
    elif name == "einsum":
        labels = sorted(set().union(*terms))
        kept = "->" + "".join(case.sample(labels, case.randint(0, len(labels))))
        before = [",".join(map("".join, terms)) + kept * case.chance(0.8)]
        keywords = case.choice(({}, {}, {"order": "C"}, {"order": "F"}, {"optimize": "greedy"}))
    wide = (x.astype(summed_in(dtype)) if dtype.kind != "b" else (x != 0) * 1 for x in arrays)
    expected = np.asarray(getattr(np, name)(*before, *wide, *after)).astype(dtype)
    if name == "einsum" and case.chance(0.2):
        keywords["out"] = (
            output(case, expected.shape, dtype, arrays[0], arrays[-1]) if count > 1 else None
        )
    function = getattr(rankone, name)
    result = case.call(function, *before, *arrays, *after, writes=keywords.get("out"), **keywords)
    zero = np.zeros((), dtype)  # an elementwise product may be -0
    same(result + zero, expected + zero)


_INTEGERS = [np.dtype(code) for code in "bBhHiIlQ"]
_WEIGHTS = [*_INTEGERS, *map(np.dtype, "effddd"), BFLOAT16]
_REALS = [*_WEIGHTS, np.dtype(bool), np.dtype(bool)]
_ALL = [*_REALS, *map(np.dtype, "FFDD")]
# The checks in the order that stretches of cases take them, and the dtypes of each.
CHECKS = [
    (matmul, _ALL),
    (gemm, _ALL),
    (dense, _REALS),
    (tropical, _WEIGHTS),
    (matmul_mod, [*_INTEGERS, np.dtype(bool)]),
    (nearest, _REALS),
    (contract, _ALL),
    (explain, _ALL),
    *[(matmul, _ALL)] * 7,
    (gemm, _ALL),
]
