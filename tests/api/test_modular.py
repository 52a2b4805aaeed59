import numpy as np
import pytest
from support import LAYOUTS, assert_same_bits, draw, laid_out

import rankone
from rankone.api import modular

# m, k, n. Edges; several runs; a wide row; dots; two groups, which threads split; no terms.
SHAPES = [(13, 9, 37), (13, 600, 70), (1, 70, 700), (13, 77, 1), (1, 17_000, 18), (13, 0, 37)]
# The largest modulus of each arithmetic, at these shapes.
LARGEST = [2, 4095, 65535, 700_001, 2**32, 2**63 - 1]


def check(a, b, modulus):
    expected = np.matmul(a.astype(object), b.astype(object)) % modulus
    assert_same_bits(rankone.matmul_mod(a, b, modulus), np.array(expected, np.int64))


@pytest.mark.parametrize("modulus", LARGEST)
def test_each_arithmetic_on_every_path(target, rng, modulus):
    for m, k, n in SHAPES:
        with rankone.threads(2):
            check(rng.integers(modulus, size=(m, k)), rng.integers(modulus, size=(k, n)), modulus)


@pytest.mark.parametrize("modulus", [*LARGEST, 3, 4096, 65536, 2**32 + 1, 2**62, 2**63 - 2**32])
def test_the_largest_sums(target, modulus):
    """Every term of a sum is the same, and has the most that a residue, limb or byte can."""
    half = modulus // 2
    values = [half, half + 1, half - 1, -1, half - 2**31, 2**31 - half, 2**31, 2**31 - 1, 127, 128]
    rows = np.array([*values, -half, 0, 1])[:, None]
    for k in (1025, 17_001):
        expected = rows.astype(object) * rows.T.astype(object) * k % modulus
        a = rows.repeat(k, axis=1)
        assert_same_bits(rankone.matmul_mod(a, a.T.copy(), modulus), expected.astype(np.int64))
        assert_same_bits(rankone.matmul_mod(a, a[0], modulus), expected[:, 0].astype(np.int64))


@pytest.mark.parametrize("k", [511, 512, 2047])
def test_either_side_of_what_floats_hold(k):
    for modulus in (2**22 - 1, 2**22, 2**22 + 1):
        check(np.full((1, k), modulus // 2), np.full((k, 16), modulus // 2), modulus)


def test_moduli_of_every_length(rng):
    for bits in range(2, 64):
        modulus = int(rng.integers(2 ** (bits - 1), 2**bits))
        check(draw(rng, (13, 20), "i8"), draw(rng, (20, 37), "u8"), modulus)


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i2", "u2", "i4", "u4", ">i4", "i8", "u8"])
def test_any_integers(rng, dtype):
    native = np.dtype(dtype).newbyteorder("=")
    a, b = draw(rng, (13, 9), native).astype(dtype), draw(rng, (9, 37), native).astype(dtype)
    if native.kind != "b":
        a[0, :2] = np.iinfo(native).min, np.iinfo(native).max
    before = a.copy()
    for modulus in [*LARGEST, 257]:
        check(a, b, modulus)
    assert_same_bits(a, before)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("modulus", [2, 65521, 2**61 - 1])
def test_layouts_and_broadcasting(rng, layout, modulus):
    a, b = (laid_out(draw(rng, shape, "u1"), layout) for shape in [(3, 1, 13, 70), (2, 70, 13)])
    for left, right in [(a, b), (a[0, 0, 0], b), (a[0], b[0, :, 0]), (a[0, 0], a[0, 0].T)]:
        check(left, right, modulus)


def test_python_integers_of_any_size():
    assert rankone.matmul_mod([[10**30, -1]], [[3], [2**63]], 97) == (3 * 10**30 - 2**63) % 97
    assert rankone.matmul_mod([-1, 2**63 + 1], (1, 1), np.uint8(7)) == 2**63 % 7
    assert type(rankone.matmul_mod([], [], 5)) is np.int64
    assert rankone.matmul_mod(np.ones((0, 2), int), [[1], [2]], 5).shape == (0, 1)


def test_a_k_too_long_for_the_digits_is_halved(rng, monkeypatch):
    monkeypatch.setattr(modular, "LONGEST_K", 10)
    a, b = draw(rng, (13, 35), "i8"), draw(rng, (35, 37), "i8")
    for left, right in [(a, b), (a[0], b[:, 0])]:
        check(left, right, 2**63 - 25)


@pytest.mark.parametrize(
    ("a", "modulus", "error", "message"),
    [
        ([1, 2], 1, ValueError, "from 2 to 2..63 - 1, not 1"),
        ([1, 2], -7, ValueError, "not -7"),
        ([1, 2], 2**63, ValueError, "from 2 to"),
        ([1, 2], 1e9 + 7, TypeError, "modulus must be an integer, not float"),
        (np.ones(2), 7, TypeError, "takes integers, and a holds float64"),
        ([1, 2.0], 7, TypeError, "takes integers.*'float'"),
        ([1, 2, 3], 7, ValueError, "3 columns against 2 rows"),
        (1, 7, ValueError, "scalar"),
    ],
)
def test_bad_input(a, modulus, error, message):
    with pytest.raises(error, match=f"matmul_mod.*{message}"):
        rankone.matmul_mod(a, [1, 2], modulus)
