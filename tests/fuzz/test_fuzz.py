import numpy as np
import pytest
from fuzz.case import Case
from fuzz.checks import CHECKS
from fuzz.run import STRETCH, fuzz


def test_a_few_cases_of_each_check():
    """The first stretches all differ. Compiling takes the time, so matmul and gemm get the most."""
    counts = [300, 300] + [10] * (len({check for check, _ in CHECKS}) - 2)
    assert fuzz(0, [s * STRETCH + n for s, count in enumerate(counts) for n in range(count)]) == 0


@pytest.mark.slow
def test_many_cases():
    assert fuzz(1, range(0, 4 * len(CHECKS) * STRETCH, 2)) == 0


def test_a_write_between_the_elements_of_an_output_is_seen():
    def spill(out):
        np.lib.stride_tricks.as_strided(out, (2,), (out.strides[0] // 2,))[1] = 0
        return out

    case = Case(0)
    out = case.place(np.ones(9), output=True)[::2]
    with pytest.raises(AssertionError, match="wrote where it shouldn't"):
        case.call(spill, out, writes=out)
