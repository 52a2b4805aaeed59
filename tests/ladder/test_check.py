import numpy as np
from numpy.lib.stride_tricks import as_strided

from rankone.ladder.check import check


def test_a_missed_block_is_shrunk_to_its_first_element():
    def first_block_only(a, b, c):
        c[:256] += a[:256] @ b

    assert check(first_block_only).startswith("wrong at m=257, n=1, k=1: C[256, 0] is ")


def test_overwriting_c_is_wrong():
    assert check(lambda a, b, c: np.matmul(a, b, out=c)).startswith("wrong at m=1, n=1, k=0")


def test_nan_is_wrong():
    assert "C[0, 0] is nan" in check(lambda a, b, c: c.fill(np.nan))


def test_writing_outside_the_result_is_wrong():
    def one_row_too_many(a, b, c):
        c += a @ b
        if c.size:
            as_strided(c, (len(c) + 1, 1))[-1] += 1

    def scribbles(a, b, c):
        c += a @ b
        b *= 2

    assert "it wrote to C[1, 0]" in check(one_row_too_many)
    assert "it wrote to B[0, 0]" in check(scribbles)
