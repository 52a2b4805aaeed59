"""Every path hands an epilogue each element once, with its place as the caller sees it."""

from dataclasses import dataclass

import numpy as np
import pytest
from support import laid_out

import rankone
from rankone.api.product import Operation, multiply, plan_only
from rankone.codegen import atomics
from rankone.codegen.types import F64, I64
from rankone.kernels.epilogues.epilogue import Epilogue
from rankone.kernels.numbers.elements import FLOAT16, FLOAT64, convert
from rankone.kernels.paths import PATHS
from rankone.kernels.recipe import Recipe
from rankone.runtime import routes
from rankone.runtime.entry import Report


@dataclass(frozen=True)
class Stamp(Epilogue):
    """Adds the old C and the place to each sum, and counts the visits to each element."""

    def apply(self, sums, total, site):
        batch, i, j = site.place()
        words, sums = site.parameters.of(I64), convert(sums, total, FLOAT64)
        for row, column, _ in site.each(sums == sums, sums):
            atomics.fetch_add(words + 1 + row * words[0] + column, 1)
        return sums + site.old(self.c) + (batch * 10**10 + i * 10**6 + j * 10**3).to(F64) * 1024.0


def stamped(a, b, layout):
    """Check the result, and return the path that gave it."""
    element = routes.element_of(a.dtype)
    arithmetics = routes.plain_recipe(element, element, element).arithmetics
    recipe = Recipe(routes.target(), element, element, arithmetics, Stamp(FLOAT64))
    operation, expected = Operation.of("stamp", recipe), a @ b + 7.0
    c, report = laid_out(np.full(expected.shape, 7.0), layout), Report.layout()
    batch, i, j = np.indices(expected.reshape(-1, *expected.shape[-2:]).shape)
    expected += (batch * 10**10 + i * 10**6 + j * 10**3).reshape(c.shape) * 1024.0
    counts = np.array([c.shape[-1], *[0] * c.size])
    plan_only(operation, a, b, c, np.frombuffer(report, np.uint8))
    multiply(operation, a, b, c, counts)
    np.testing.assert_array_equal(c, expected)
    assert (counts[1:] == 1).all()
    return PATHS[report.plan.path].name


# The shapes of A and B, B's layout, and the path. B is A's transpose if it has no shape.
CASES = [
    ((23, 40), (40, 37), "C", "direct"),
    ((4, 23, 40), (40, 37), "C", "direct"),
    ((23, 40), (2, 3, 40, 37), "C", "direct"),
    ((131, 300), (300, 145), "F", "blocked"),
    ((40, 17000), (17000, 45), "C", "blocked"),
    ((2, 700), (700, 2100), "C", "streamed"),
    ((3, 40000), (40000, 2), "C", "thin"),
    ((2, 1300), (1300, 3), "F", "thin"),
    ((301, 90), None, "C", "triangle"),
    ((70, 17000), None, "C", "triangle"),
    ((50, 333), (333, 1), "C", "dots"),
    ((3, 21, 70), (11, 3, 70, 1), "C", "dots"),
    ((37, 3, 3), (37, 3, 3), "C", "stack"),
    ((5, 7, 5, 4), (7, 4, 13), "C", "stack"),
    ((1001, 3), (3, 3), "C", "tall"),
    ((5, 4), (4, 7), "F", "tiny"),
]


@pytest.mark.parametrize(("a_shape", "b_shape", "b_layout", "path"), CASES, ids=str)
def test_on_every_path(target, rng, eager_stacks, a_shape, b_shape, b_layout, path):
    a = rng.integers(2, size=a_shape).astype(float)
    b = laid_out(rng.integers(2, size=b_shape).astype(float), b_layout) if b_shape else a.T
    assert stamped(a, b, "C") == path
    for threads, layout in [(3, "C"), (1, "F"), (2, "stepped")]:
        eager_stacks()
        with rankone.threads(threads):
            stamped(a, b, layout)


def test_on_booleans(target, rng):
    for share in (0.5, 0.03):
        a, b = rng.random((2, 150, 150)) < share
        assert stamped(a, b, "C") == "saturating"
    assert stamped(np.ones((3, 99), bool), np.ones((99, 5), bool), "F") == "certain"


def test_on_the_general_kernel(only_general, rng):
    a, b = rng.integers(2, size=(2, 3, 5, 9)).astype(float), rng.integers(2, size=(3, 9, 4)) * 1.0
    stamped(a, b, "F")


def test_no_path_is_left_out():
    assert {case[-1] for case in CASES} | {"saturating", "certain"} == {path.name for path in PATHS}


@dataclass(frozen=True)
class Unconverted(Epilogue):
    def apply(self, sums, total, site):
        return sums


@dataclass(frozen=True)
class Lost(Stamp):
    located = False


@pytest.mark.parametrize(
    ("epilogue", "dtype", "words"),
    [
        (Unconverted(FLOAT16), float, "must return float16"),
        (Lost(FLOAT64), float, "must be `located`"),
        (Stamp(FLOAT64), "f4", "made for float64, and is given float32"),
    ],
)
def test_a_contributors_mistake_is_named_before_any_output(epilogue, dtype, words):
    a = np.ones((20, 20), dtype)
    operation = Operation.of("toy", routes.plain_recipe(*[FLOAT64] * 3)).but(epilogue=epilogue)
    with pytest.raises(TypeError, match=words):
        multiply(operation, a, a, None, None)


def test_the_workspace_of_a_shallow_wide_product_is_bounded():
    a, b = np.ones((48, 2), "e"), np.ones((2, 2_000_000), "e")
    operation, report = Operation.of("wide", routes.plain_recipe(*[FLOAT16] * 3)), Report.layout()
    with rankone.threads(16):
        plan_only(operation, a, b, None, np.frombuffer(report, np.uint8))
    assert 0 < report.plan.scratch < 2 << 20
