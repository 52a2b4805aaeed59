import numpy as np
import pytest

from rankone.codegen.targets import chosen_target, runnable_targets
from rankone.ladder import Matrix, buffer, rungs
from rankone.ladder.check import check
from rankone.ladder.rung import compile_product
from rankone.ladder.steps.optim13 import pack_a
from rankone.ladder.steps.optim14 import pack_b

every_rung = pytest.mark.parametrize("rung", rungs, ids=lambda rung: rung.name)


def integers(*shapes):
    random = np.random.default_rng(0)
    return [random.integers(-9, 10, shape).astype(float) for shape in shapes]


def unaligned(x):
    copy = np.zeros(x.nbytes + 1, np.uint8)[1:].view(float).reshape(x.shape, order="F")
    copy[...] = x
    return copy


LAYOUTS = [
    np.ascontiguousarray,
    np.asfortranarray,
    lambda x: np.asfortranarray(x[::-1, ::-1])[::-1, ::-1],
    lambda x: np.asfortranarray(x[:, ::-1])[:, ::-1],
    lambda x: np.asfortranarray(x.repeat(2, 0))[::2],
    unaligned,
]


@every_rung
def test_right_for_every_shape_and_leading_dimension(rung):
    assert check(rung) is None


@pytest.mark.parametrize("target", list(runnable_targets())[1:])
@pytest.mark.parametrize("number", [11, 15, 16])
def test_right_on_narrower_targets(monkeypatch, target, number):
    monkeypatch.setenv("RANKONE_TARGET", target)
    assert check(rungs[number]) is None


@every_rung
@pytest.mark.parametrize(("m", "n", "k"), [(32, 12, 8), (35, 13, 9)])
def test_every_layout_gives_the_same_bits(rung, m, n, k):
    random = np.random.default_rng(1)
    operands = [random.normal(size=shape) for shape in [(m, k), (k, n), (m, n)]]
    results = []
    for layout in LAYOUTS:
        a, b, c = (layout(x.copy()) for x in operands)
        rung(a, b, c)
        results.append(c)
    a, b, c = operands
    assert np.abs(results[0] - (c + a @ b)).max() < 1e-13
    assert all(np.array_equal(result, results[0]) for result in results)


@every_rung
def test_c_may_be_an_operand(rung):
    c = np.asfortranarray(*integers((24, 24)))
    expected = c + c @ c
    rung(c, c, c)
    assert np.array_equal(c, expected)


def test_lists_integers_and_broadcast_operands():
    c = np.ones((2, 2))
    rungs[14]([[1, 2], [3, 4]], np.broadcast_to(np.float32(2), (2, 2)), c)
    assert c.tolist() == [[7, 7], [15, 15]]


@pytest.mark.parametrize("number", [5, 16])
def test_padding_makes_no_nan_from_infinity(number):
    c = np.zeros((3, 3))
    rungs[number](np.full((3, 3), np.inf), np.ones((3, 3)), c)
    assert np.isposinf(c).all()


@pytest.mark.parametrize(
    ("a", "c", "error", "words"),
    [
        (np.ones((2, 3)), np.zeros((2, 2)), ValueError, r"cannot add \(2, 3\) @ \(2, 2\)"),
        (np.ones((2, 2)), np.zeros((2, 3)), ValueError, r"to \(2, 3\)"),
        (np.ones(2), np.zeros((2, 2)), ValueError, "a must be a matrix"),
        (np.ones((2, 2), complex), np.zeros((2, 2)), TypeError, "complex128"),
        (np.ones((2, 2)), np.zeros((2, 2), np.float32), TypeError, "float64"),
        (np.ones((2, 2)), [[0.0, 0.0], [0.0, 0.0]], TypeError, "in place"),
        (np.ones((2, 2)), np.broadcast_to(0.0, (2, 2)), ValueError, "read-only"),
        (np.ma.masked_equal(np.eye(2), 1), np.zeros((2, 2)), TypeError, "masked"),
        (np.ones((2, 2)), np.ma.zeros((2, 2)), TypeError, "masked"),
    ],
)
def test_bad_operands_are_refused_and_c_is_untouched(a, c, error, words):
    with pytest.raises(error, match=words):
        rungs[8](a, np.ones((2, 2)), c)
    assert not np.any(c)


def test_packed_layouts_follow_their_formulas():
    def pack_both(m, n, k, a, b, c):
        pack_a(k, a.at(4, 0), c.address(0, 0))
        pack_b(k, b.at(0, 4), c.address(0, 1))

    k = 7
    a, b, packed = map(np.asfortranarray, integers((9, k), (k, 9), (4 * k, 2)))
    compile_product(pack_both, chosen_target())(a, b, packed)()
    for p, r in np.ndindex(k, 4):
        assert packed[4 * p + r, 0] == a[4 + r, p]
        assert packed[4 * p + r, 1] == b[p, 4 + r]


def test_a_buffer_that_cannot_be_had_is_a_memory_error():
    def greedy(m, n, k, a, b, c):
        with buffer(k << 58) as room:
            pack_a(k, a, room, 1)
            c[0, 0] = Matrix(room, 1)[m - 1, 0]

    with pytest.raises(MemoryError):
        compile_product(greedy, chosen_target())(*np.ones((3, 1, 1)))()
