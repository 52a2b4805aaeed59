"""Every path gives the reference's bits, on every target and thread count."""

from dataclasses import replace
from fractions import Fraction
from itertools import product

import numpy as np
import pytest
import reference
from support import LAYOUTS, assert_same_bits, draw, expected_product, laid_out, runs_along_k

import rankone
from rankone.api import dtypes
from rankone.codegen.targets import runnable_targets
from rankone.kernels.plan import shapes
from rankone.kernels.recipe import GENERAL, Kernels

FLOATS = ["float32", "float64", "complex64", "complex128"]
THREADS = (1, 2, 3, 7)


def check(a, b, rng):
    """Compare some rows and columns with the reference, and all of them across thread counts."""
    with rankone.threads(1):
        result = rankone.matmul(a, b)
    np.testing.assert_allclose(
        result,
        a @ b,
        rtol=99 * np.finfo(a.dtype).eps,
        atol=300 * np.finfo(a.dtype).eps * a.shape[-1] ** 0.5,
        equal_nan=False,
    )
    rows, columns = (np.unique([0, n - 1, *rng.integers(n, size=4)]) for n in result.shape[-2:])
    expected = reference.matmul(a[..., rows, :], b[..., columns], along_k=runs_along_k(a, b))
    assert_same_bits(result[..., rows, :][..., columns], expected)
    for count in THREADS[1:]:
        with rankone.threads(count):
            assert rankone.matmul(a, b).tobytes() == result.tobytes()


def test_the_reference_rounds_once(rng):
    x, y = rng.standard_normal((2, 2000))
    z = np.where(np.arange(2000) % 2, -x * y, rng.standard_normal(2000))
    exact = [
        float(Fraction(p) * Fraction(q) + Fraction(r)) for p, q, r in zip(x, y, z, strict=True)
    ]
    assert_same_bits(reference.fma(x, y, z), np.array(exact))


# m, k, n and the layouts of A and B; then the path, the packing and whether threads split k.
PATHS = [
    ((5, 7, 3, "C", "C"), ("direct", "", False)),
    ((23, 40, 37, "sliced", "sliced"), ("direct", "", False)),
    ((31, 300, 45, "C", "F"), ("blocked", "B", False)),
    ((700, 600, 1100, "stepped", "C"), ("blocked", None, False)),
    ((500, 530, 900, "F", "reversed"), ("blocked", "AB", False)),
    ((2, 700, 2100, "C", "C"), ("streamed", "", False)),
    ((1, 300, 4099, "C", "C"), ("streamed", "", False)),
    ((3, 50000, 2, "C", "C"), ("thin", "", True)),
    ((3, 1500, 2, "F", "sliced"), ("thin", "", False)),
    ((15, 50000, 14, "C", "C"), ("blocked", None, True)),
    ((290, 17000, 270, "C", "C"), ("blocked", None, False)),
    ((1100, 333, 1, "C", "C"), ("dots", "", False)),
    ((1, 20001, 9, "stepped", "F"), ("dots", "A", True)),
    ((1, 200003, 1, "C", "C"), ("dots", "", True)),
]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("case", "plan"), PATHS, ids=lambda x: "-".join(map(str, x)))
def test_each_path_is_reached_and_keeps_the_order(target, rng, dtype, case, plan):
    m, k, n, a_layout, b_layout = case
    if dtype != "float64" and m * k * n > 1e8:
        m = m // 4
        plan = (plan[0], None, None)
    a, b = (
        laid_out(draw(rng, (m, k), dtype), a_layout),
        laid_out(draw(rng, (k, n), dtype), b_layout),
    )
    with rankone.threads(2):
        found = rankone.explain(a, b)
    assert found.target == target.name
    for wanted, actual in zip(plan, (found.path, found.packing, found.splits_k), strict=True):
        assert wanted in (None, actual)
    check(a, b, rng)


@pytest.mark.parametrize("dtype", [*FLOATS, "float16", "int32"])
def test_a_b_that_is_contiguous_along_k_is_transposed_as_it_is_read(target, rng, dtype):
    for m, k, n in [(1, 300, 77), (2, 1111, 37), (5, 43, 100), (3, 2000, 3)]:
        a, b = draw(rng, (m, k), dtype), laid_out(draw(rng, (k, n), dtype), "F")
        with rankone.batch_invariant():
            assert (
                m > 1
                or target.vector_bytes < 8 * max(4, a.itemsize)
                or rankone.explain(a, b).path == "thin"
            )
            assert_same_bits(rankone.matmul(a, b), expected_product(a, b, invariant=True))


@pytest.mark.parametrize("dtype", FLOATS)
def test_every_edge_of_the_tile(target, rng, dtype):
    a, b = draw(rng, (17, 9), dtype), draw(rng, (9, 140), dtype)
    expected = reference.matmul(a, b)
    for m, n in product(range(1, 18), [*range(1, 70), 129, 140]):
        assert rankone.matmul(a[:m], b[:, :n]).tobytes() == expected[:m, :n].tobytes(), (m, n)


@pytest.mark.parametrize("dtype", FLOATS)
def test_every_tail_of_a_dot(target, rng, dtype):
    for k in range(30, 70):
        a, b = draw(rng, (5, k), dtype), draw(rng, (k, 1), dtype)
        assert_same_bits(rankone.matmul(a, b), expected_product(a, b))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("n", "k"), [(32, 5), (101, 300), (411, 130), (40, 40000)])
@pytest.mark.parametrize("layout", ["C", "F"])
def test_a_triangle_is_mirrored(target, rng, dtype, n, k, layout):
    a = laid_out(draw(rng, (n, k), dtype), layout)
    assert rankone.explain(a, a.T).path == "triangle"
    check(a, a.T, rng)
    assert_same_bits(rankone.matmul(a, a.T), rankone.matmul(a, a.T.copy()))


@pytest.mark.parametrize("dtype", [*FLOATS, "float16", "int8", "int64", "bool"])
def test_the_general_kernel_keeps_both_orders(only_general, rng, dtype):
    for m, k, n in [(3, 0, 2), (5, 7, 3), (2, 700, 3), (3, 777, 1), (2, 40000, 2), (1, 40000, 1)]:
        a, b = draw(rng, (2, m, k), dtype), draw(rng, (k, n), dtype)
        expected = expected_product(a, b) if k else np.zeros((2, m, n), dtype)
        assert_same_bits(rankone.matmul(a, b), expected)
    table = Kernels.layout.from_address(dtypes.choose(a.dtype, b.dtype).table)
    assert table.ready == 1 << GENERAL.first


def test_a_gram_matrix_is_exactly_hermitian(target, rng):
    a = draw(rng, (50, 700), "complex128")
    gram = rankone.matmul(a, a.conj().T)
    assert np.array_equal(gram, gram.conj().T)


@pytest.mark.parametrize(
    "dtype", ["float32", "float64", "complex64", "float16", "int8", "int64", "bool"]
)
def test_stacks_have_the_same_bits_before_and_after_they_are_specialised(
    target, rng, dtype, eager_stacks
):
    for index, (m, k, n) in enumerate([(2, 2, 2), (3, 3, 3), (4, 4, 1), (7, 5, 6), (11, 12, 13)]):
        a, b = draw(rng, (5000, m, k), dtype), draw(rng, (5000, k, n), dtype)
        a, b = laid_out(a, LAYOUTS[index % 2]), laid_out(b, LAYOUTS[index // 2])
        expected = expected_product(a[:300], b[:300])
        shapes.shape_table.python.room = 0
        assert rankone.explain(a[0], b[0]).path != "stack"
        first, last = rankone.matmul(a[0], b[0]), rankone.matmul(a[-1], b[-1])
        shapes.shape_table.python.room = 1
        eager_stacks()
        assert rankone.explain(a, b).path == "stack"
        assert_same_bits(first, expected[0])
        assert_same_bits(rankone.matmul(a, b)[:300], expected)
        assert_same_bits(rankone.matmul(a, b)[-1], last)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("a_shape", "b_shape", "path"),
    [
        ((100001, 3), (3, 3), "tall"),
        ((40, 3), (3, 5), "tall"),
        ((1, 30000, 4), (1, 4, 13), "tall"),
        ((9000, 2, 3, 3), (1, 2, 3, 3), "stack"),
        ((3, 5, 40, 30), (3, 5, 30, 50), "direct"),
        ((40, 50, 100), (1, 100, 200), "direct"),
        ((7, 1, 50, 300), (1, 3, 300, 70), "blocked"),
        ((50, 20, 90), (50, 90, 1), "dots"),
        ((1, 3, 21, 70), (41, 3, 70, 1), "dots"),
        ((40, 1, 70), (1, 70, 1), "dots"),
    ],
)
def test_batches(target, rng, eager_stacks, dtype, a_shape, b_shape, path):
    a, b = draw(rng, a_shape, dtype), draw(rng, b_shape, dtype)
    assert rankone.explain(a, b).path == path
    check(a, b, rng)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_row_has_the_same_bits_in_any_company(target, rng, dtype):
    a, b = draw(rng, (130, 600), dtype), draw(rng, (600, 300), dtype)
    row = reference.matmul(a[:1], b)[0]
    for m, a_layout, b_layout in product((2, 7, 130), LAYOUTS, LAYOUTS):
        assert_same_bits(rankone.matmul(laid_out(a[:m], a_layout), laid_out(b, b_layout))[0], row)
    assert_same_bits(rankone.matmul(a.reshape(13, 10, 600), b)[0, 0], row)
    transposed = laid_out(b, "F")
    assert rankone.explain(a[0], transposed).path == "dots"
    with rankone.batch_invariant():
        assert rankone.explain(a[0], transposed).path != "dots"
        for layout in LAYOUTS:
            assert_same_bits(rankone.matmul(a[0], laid_out(b, layout)), row)
            assert_same_bits(rankone.matmul(a[0], laid_out(b, layout)[:, 5]), row[5])


def test_without_fma_the_order_is_the_same(use_target, rng):
    baseline = runnable_targets()["baseline"]
    if not baseline.is_x86:
        pytest.skip("only x86 can lack FMA")
    use_target(replace(baseline, features=()))
    for dtype, n in product(FLOATS, (1, 21)):
        a, b = draw(rng, (13, 600), dtype), draw(rng, (600, n), dtype)
        assert_same_bits(rankone.matmul(a, b), expected_product(a, b, step=reference.unfused))


def test_explain_reads_well():
    with rankone.threads(1):
        text = str(rankone.explain(np.ones((900, 700)), np.ones((700, 800))))
    for words in (
        "(900 x 700) @ (700 x 800)",
        "blocked",
        "kc=256",
        "tile",
        "packing",
        "threads  1",
    ):
        assert words in text
