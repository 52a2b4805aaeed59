import pytest
from support import run_python

from rankone.cli import main

PRODUCTS = """
    import os, rankone
    from rankone.codegen import jit
    compiled, real = set(), jit._compile
    jit._compile = lambda code, *rest: compiled.add(code.write.__name__) or real(code, *rest)
    rng = np.random.default_rng(0)
    rankone.accelerate()
    for _ in range(300):
        m, k, n = (int(2 ** rng.uniform(0, top)) for top in (8, rng.choice([6, 11, 15]), 8))
        a, b = (np.ones(x, *map(rng.choice, (["f", "d"], ["C", "F"]))) for x in [(m, k), (k, n)])
        c, w = a @ b, rankone.pack(b)
        assert (c == k).all() and (rankone.matmul(a, b) == k).all() and (a @ w == k).all()
        assert (rankone.gemm(a, b, c, alpha=2, beta=-1) == k).all() and (a @ a.T == k).all()
        assert (rankone.dense(a, w, c[0], "relu") == 2 * k).all()
    rankone.matmul([[1.0]], [[2.0]])
    if hasattr(os, "fork"):
        os.fork() or os._exit(0)
    print(compiled - {"multiply_stack"})
"""


@pytest.mark.slow
def test_afterwards_only_kernels_for_one_shape_are_compiled(tmp_path):
    warm = "from rankone.cli import main; raise SystemExit(main(['warm']))"
    assert "float32, float64 are ready" in run_python(warm, RANKONE_CACHE_DIR=tmp_path, timeout=600)
    assert run_python(PRODUCTS, RANKONE_CACHE_DIR=tmp_path, timeout=600) == "set()"


def test_it_takes_dtypes_as_people_write_them():
    warm = "from rankone.cli import main; raise SystemExit(main(['warm', '--dtypes', ' Bool,']))"
    assert "kernels for bool are ready" in run_python(warm)


def test_an_unknown_dtype_is_named(capsys):
    assert main(["warm", "--dtypes", "float32", "float128"]) == 1
    assert "unknown dtype 'float128'" in capsys.readouterr().err


def test_a_cache_that_cannot_be_written_is_an_error(tmp_path):
    (tmp_path / "file").touch()
    warm = (
        "import sys; from rankone.cli import main; sys.stderr = sys.stdout; print(main(['warm']))"
    )
    printed = run_python(warm, RANKONE_CACHE_DIR=tmp_path / "file" / "cache")
    assert "is not writable" in printed
    assert printed.endswith("1")


def test_a_cold_start_compiles_one_small_kernel_for_each_dtype(tmp_path):
    source = """
        import rankone
        from rankone.codegen import jit
        rankone.accelerate(), np.ones((2, 2), "i1") @ np.ones(2, "i1")
        compiled, real = [], jit._compile
        jit._compile = lambda code, *rest: compiled.append(code.write.__name__) or real(code, *rest)
        def multiply(dtype):
            for m, k, n in [(3, 3, 3), (10, 20, 5), (50, 50, 50), (64, 100, 1), (2, 300, 40)]:
                assert (np.ones((m, k), dtype) @ np.ones((n, k), dtype).T == k).all()
        for dtype in "dfqD":
            multiply(dtype)
        print(*compiled)
        for _ in range(1000):
            multiply("d")
        print("strips" in compiled)
    """
    assert run_python(source, RANKONE_CACHE_DIR=tmp_path).split() == ["general"] * 4 + ["True"]
