"""`import rankone` loads little, so each public name must load all that it needs."""

import pickle
import subprocess
import sys

import numpy as np
import pytest

import rankone


def printed_by(source):
    """Not `run_python`, which imports NumPy first."""
    return subprocess.check_output([sys.executable, "-c", source], text=True).strip()


def test_numpy_is_not_imported():
    source = "import sys, rankone, rankone.cli.run; print('numpy' in sys.modules)"
    assert printed_by(source) == "False"


def test_every_public_name_is_there():
    assert [getattr(rankone, name).__name__ for name in rankone.__all__] == rankone.__all__


@pytest.mark.parametrize(
    "product",
    [
        "rankone.gemm(a, a, 0 * a)",
        "rankone.einsum('ij,jk', a, a)",
        "rankone.min_plus(a, a)",
        "a @ rankone.pack(a)",
        "a @ pickle.loads(pickled)",
    ],
)
def test_any_function_may_come_before_matmul(product):
    source = f"""if True:
        import pickle, rankone
        import numpy as np
        a, pickled = np.ones((2, 2)), {pickle.dumps(rankone.pack(np.ones((2, 2))))}
        print(np.sum({product}), rankone.matmul([1, 2], [3, 4]))
    """
    assert printed_by(source) == "8.0 11"
