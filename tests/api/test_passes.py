"""Large arrays are handled in pieces, which changes no result and lets Ctrl-C in."""

import sys

import numpy as np
import oracles
import pytest
from support import LAYOUTS, assert_same_bits, laid_out, run_python

import rankone
from rankone.api.passes import PIECE, pieces


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(0, 9), (3 * PIECE + 1,), (2, PIECE + 1), (70, 1, 90, 110)])
def test_pieces_are_small_and_cover_an_array_once(layout, shape):
    counts = laid_out(np.zeros(shape, np.int8), layout)
    for index in pieces(counts):
        assert counts[index].size <= PIECE
        counts[index] += 1
    assert (counts == 1).all()


@pytest.mark.parametrize("layout", ["C", "F"])
def test_the_last_piece_counts(rng, layout):
    a, b = laid_out(rng.integers(99, size=(PIECE // 2, 3)), layout), rng.integers(99, size=(3, 3))
    a[-1] = 2**55 + 1
    assert_same_bits(rankone.min_plus(a, b), (a[..., None] + b).min(1))
    assert_same_bits(rankone.matmul_mod(a, b, 1001), a % 1001 @ b % 1001)
    assert_same_bits(rankone.matmul(a.astype(">i8"), b), a @ b)
    assert_same_bits(rankone.einsum("ij,j->ij", a, b[0], order="F"), a * b[0])
    cube = a.reshape(256, -1, 3)
    assert_same_bits(rankone.einsum("ijk,kji", cube, cube.T.copy()), (cube * cube).sum())
    x, y = a.astype(float), b.astype(float)
    x[-1, -1] = y[0, 1] = np.nan
    assert_same_bits(rankone.max_plus(x, y), oracles.tropical(x, y, True))


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's signals and memory counts")
def test_ctrl_c_stops_the_passes_around_a_product():
    """The scan would take days, and each copy would fill 2 GiB."""
    source = """
        import signal, rankone
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        def ones(dtype, *shape):
            return np.broadcast_to(np.ones((), dtype), shape)
        for call in [
            lambda n: rankone.min_plus(ones("i8", n**3), ones("i8", n**3)),
            lambda n: rankone.max_plus(ones("i8", n**3), ones("i8", n**3)),
            lambda n: rankone.matmul_mod(ones("i1", n, n), ones("i1", n), 7),
            lambda n: rankone.matmul_mod(ones("?", 2 * n, n), ones("?", n), 2),
            lambda n: rankone.matmul(ones(">f2", n, n), ones("f2", n)),
            lambda n: rankone.einsum("ij,j->ij", ones("i2", n, n), ones("i2", n)),
        ]:
            call(2)  # compiles the kernels
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.02)
                call(2**15)
            except KeyboardInterrupt:
                peak = open("/proc/self/status").read().split("VmHWM:")[1].split()[0]
                print(int(peak) < 2**20)
    """
    assert run_python(source).split() == ["True"] * 6
