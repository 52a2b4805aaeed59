"""Interpreters that rankone doesn't know, and libraries that share the process."""

from importlib.util import find_spec

import pytest
from support import run_python


@pytest.mark.parametrize(
    ("disguise", "words"),
    [
        ("sys.implementation.name = 'pypy'", "needs 64-bit CPython"),
        ("platform.machine = lambda: 'riscv64'", "on x86-64 or AArch64"),
        # Every field then lies a word from where it is sought, as when the header grows.
        ("builtins.id = lambda x, id=id: id(x) - 8", "doesn't know how Python"),
    ],
)
def test_an_unknown_interpreter_is_refused(disguise, words):
    source = f"""
        import builtins, platform, sys
        {disguise}
        try:
            from rankone import matmul
        except ImportError as error:
            print(error)
    """
    assert words in run_python(source)


@pytest.mark.skipif(not all(map(find_spec, ["numba", "torch"])), reason="needs Numba and PyTorch")
@pytest.mark.parametrize("order", ["rankone numba torch", "torch numba rankone"])
def test_beside_numba_and_pytorch(tmp_path, order):
    source = f"""
        def with_rankone(a):
            import rankone
            return rankone.matmul(a, a)

        def with_numba(a):
            import numba

            @numba.njit
            def square(a):
                c = np.zeros_like(a)
                for i, p, j in np.ndindex(len(a), len(a), len(a)):
                    c[i, j] += a[i, p] * a[p, j]
                return c
            return square(a)

        def with_torch(a):
            import torch
            return (torch.from_numpy(a) @ torch.from_numpy(a)).numpy()

        # Each library loads, and compiles anew, after the others have.
        for dtype in "df":
            a = np.random.default_rng(0).integers(-9, 9, (200, 200)).astype(dtype)
            for name in {order.split()}:
                print(np.array_equal(globals()["with_" + name](a), a @ a))
    """
    assert run_python(source, RANKONE_CACHE_DIR=tmp_path).split() == ["True"] * 6
