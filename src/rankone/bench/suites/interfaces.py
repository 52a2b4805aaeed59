"""Each way in to the library, on small operands and large."""

import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import opt_einsum

import rankone
from rankone.bench.cases import Array, Case, Contender, Problem, Random, Sizes
from rankone.bench.products import operand, product, spelled


def rival_calls(
    a: Array, b: Array, ours: Callable[[], Any], theirs: Callable[[], Any], peer: str = "numpy"
) -> Problem:
    """The work of a @ b by two other calls, which outside peers have no match for."""
    peers = {peer: Contender(theirs)}
    return replace(product(a, b), operation="", ours=Contender(ours), peers=peers)


def _zeros(a: Array, b: Array) -> Array:
    return np.zeros((*a.shape[:-1], b.shape[-1]), np.result_type(a, b))


def into_out(a: Array, b: Array) -> Problem:
    ours, theirs = (partial(f, a, b, out=_zeros(a, b)) for f in (rankone.matmul, np.matmul))
    return rival_calls(a, b, ours, theirs)


def _add_product(a: Array, b: Array, c: Array) -> Array:
    c += a @ b
    return c


def adding(a: Array, b: Array) -> Problem:
    ours, theirs = (partial(f, a, b, _zeros(a, b)) for f in (rankone.gemm, _add_product))
    return rival_calls(a, b, ours, theirs)


def _dot(a: Array, b: Array) -> Problem:
    return rival_calls(a, b, partial(rankone.dot, a, b), partial(np.dot, a, b))


def _tensordot(a: Array, b: Array) -> Problem:
    left, right = a.reshape(len(a), 2, -1), b.reshape(-1, 2, len(b))
    axes = (1, 2), (1, 0)
    ours, theirs = (partial(f, left, right, axes) for f in (rankone.tensordot, np.tensordot))
    return rival_calls(a, b, ours, theirs)


def _lists(a: Array, b: Array) -> Problem:
    ours, theirs = (partial(f, a.tolist(), b.tolist()) for f in (rankone.matmul, np.matmul))
    return rival_calls(a, b, ours, theirs)


def accelerated(program: Callable[[Array, Array], Array], a: Array, b: Array) -> Problem:
    call = partial(program, a, b)
    return replace(rival_calls(a, b, call, call), ours=Contender(call, within=rankone.accelerate))


def _multiply_and_solve(a: Array, b: Array) -> Array:
    """LAPACK wakes OpenBLAS's workers, which then spin while the product runs."""
    for _ in range(4):
        b = np.linalg.solve(a, a @ b)
    return b


def _alternating(a: Array, b: Array) -> Problem:
    well_conditioned = a + len(a) * np.eye(len(a))
    problem = accelerated(_multiply_and_solve, well_conditioned, b)
    # Each step is a product (2n³), a factorisation (2n³/3) and two triangular solves (2n³).
    return replace(problem, operations=4 * 14 * len(a) ** 3 // 3)


def square_case(
    group: str, note: str, n: int, dtype: str, pose: Callable[[Array, Array], Problem]
) -> Case:
    def build(random: Random) -> Problem:
        return pose(operand(random, (n, n), dtype), operand(random, (n, n), dtype))

    return Case(group, f"{spelled((n, n), (n, n))} {note}".strip(), dtype, build)


def _einsum(subscripts: str, lengths: dict[str, int], dtype: str, random: Random) -> Problem:
    inputs, output = subscripts.split("->")
    shapes = [tuple(lengths[index] for index in term) for term in inputs.split(",")]
    arrays = [operand(random, shape, dtype) for shape in shapes]
    return Problem(
        "einsum",
        (subscripts, *arrays),
        Contender(partial(rankone.einsum, subscripts, *arrays)),
        {"numpy": Contender(partial(np.einsum, subscripts, *arrays, optimize=True))},
        operations=int(opt_einsum.contract_path(subscripts, *arrays)[1].opt_cost),
        read=sum(array.nbytes for array in arrays),
        depth=math.prod(length for index, length in lengths.items() if index not in output),
        real=dtype,
    )


# A name, the subscripts, a dtype, and the indices' lengths when small and when large.
_CONTRACTIONS: list[tuple[str, str, str, dict[str, tuple[int, int]]]] = [
    ("attention scores", "bqhd,bkhd->bhqk", "float32",
     {"b": (1, 8), "h": (4, 12), "qk": (16, 128), "d": (16, 64)}),
    ("attention values", "bhqk,bkhd->bqhd", "float32",
     {"b": (1, 8), "h": (4, 12), "qk": (16, 128), "d": (16, 64)}),
    ("rotate vectors", "nij,nj->ni", "float64", {"n": (100, 100_000), "ij": (3, 3)}),
    ("rotate tensors", "nij,njk,nlk->nil", "float64", {"n": (100, 50_000), "ijkl": (3, 3)}),
    ("element stiffness", "eqia,eqab,eqjb->eij", "float64",
     {"e": (20, 3000), "q": (4, 8), "ij": (4, 8), "ab": (3, 3)}),
    ("tensor network", "ab,asc,bsd->cd", "float64", {"abcd": (8, 200), "s": (2, 4)}),
    ("change of basis", "pqrs,pi,qj->ijrs", "float64", {"pqrsij": (5, 32)}),
]  # fmt: skip


def cases(sizes: Sizes) -> Iterator[Case]:
    # Even, since tensordot cuts k in two.
    small, medium, large = (2 * sizes.near(half) for half in (2, 32, 400))
    entries: dict[str, Callable[[Array, Array], Problem]] = {
        "matmul": product,
        "out": into_out,
        "gemm": adding,
        "dot": _dot,
        "tensordot": _tensordot,
        "accelerate": partial(accelerated, operator.matmul),
    }
    for group, pose in entries.items():
        for n in (small, medium, large):
            yield square_case(group, "", n, "float64", pose)
    for n in (medium, large // 2):
        yield square_case("accelerate", "and solve, in turn", n, "float64", _alternating)
    for n in (small, medium):
        yield square_case("lists", "", n, "float64", _lists)
    for name, subscripts, dtype, choices in _CONTRACTIONS:
        for column, scale in enumerate(["small", "large"]):
            drawn = {indices: sizes.near(usual[column]) for indices, usual in choices.items()}
            lengths = {index: length for indices, length in drawn.items() for index in indices}
            build = partial(_einsum, subscripts, lengths, dtype)
            yield Case("einsum", f"{name}, {scale}", dtype, build)
