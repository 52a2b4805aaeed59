"""The ways out of native code."""

import sys
from dataclasses import replace

import numpy as np
import pytest
from support import run_python

import rankone
from rankone.codegen import jit
from rankone.codegen.targets import chosen_target
from rankone.kernels.plan import shapes

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits or signals")


@linux_only
@pytest.mark.parametrize("threads", [1, 3])
def test_ctrl_c_stops_a_product_that_would_take_days(threads):
    source = """
        import signal, rankone
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        def ones(*shape):
            return np.broadcast_to(1.0, shape)
        rows = np.broadcast_to(np.ones(10**7), (10**6, 10**7))
        for a, b, keywords in [
            (ones(900, 10**10), ones(10**10, 800), {}),
            (ones(3, 900, 10**10), ones(10**10, 8), {"order": "F"}),
            (ones(10**5, 4, 10**8), ones(10**5, 10**8, 4), {}),
            (rows, rows[0], {}),
            # NumPy calls the loop for each of the first axis, and no one call is long.
            (ones(10**6, 1, 1, 10**5), ones(1, 2, 10**5, 2), {"order": "C"}),
            (np.broadcast_to(1, (99, 10**12)), np.broadcast_to(1, (10**12, 99)), {}),
        ]:
            shallow = b[:20000] if b.ndim < 3 else b[:99, ..., :20000, :]
            rankone.matmul(a[..., :99, :20000][:99], shallow, **keywords)  # compiles the kernels
            signal.setitimer(signal.ITIMER_REAL, 0.3)
            try:
                rankone.matmul(a, b, **keywords)
            except KeyboardInterrupt:
                print((rankone.matmul(np.ones((400, 400)), np.ones((400, 400))) == 400).all())
    """
    assert run_python(source, RANKONE_NUM_THREADS=threads, timeout=60).split() == ["True"] * 6


@linux_only
def test_ctrl_c_stops_every_public_function():
    source = """
        import signal, rankone
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        a, b = np.broadcast_to(1.0, (999, 10**11)), np.broadcast_to(1.0, (10**11, 999))
        square, tall = np.ones((9000, 9000), "i1"), np.broadcast_to(np.ones(9000), (10**7, 9000))
        packed, points = rankone.pack(tall[:8].T), np.random.default_rng(0).random((10**6, 8))
        for call in [
            lambda: rankone.gemm(a, b, np.ones((999, 999)), alpha=2),
            lambda: rankone.dense(a, b, activation="relu"),
            lambda: rankone.dot(a[None], b),
            lambda: rankone.tensordot(a, b, 1),
            lambda: rankone.einsum("ij,jk", a, b),
            lambda: rankone.min_plus(a, b),
            lambda: rankone.max_plus(a, b),
            lambda: rankone.matmul_mod(square, square, 2**63 - 25),
            lambda: rankone.nearest(points, points, 1),
            lambda: tall @ packed,
            lambda: rankone.accelerate() and a @ b,
        ]:
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.3)
                call()
            except KeyboardInterrupt:
                print((rankone.matmul(tall[:99], tall[:99].T) == 9000).all())
    """
    assert run_python(source, RANKONE_NUM_THREADS=2, timeout=60).split() == ["True"] * 11


@linux_only
def test_a_signal_handler_may_multiply_during_a_product_or_a_compile(tmp_path):
    source = """
        import signal, rankone
        results = []
        def multiply(n, k):
            c = rankone.matmul(np.ones((n, k)), np.full((k, n), float(n)))
            results.append((c == k * n).all())
        def handler(*_):
            multiply(126, 300)
            signal.setitimer(signal.ITIMER_REAL, 0.01)
        signal.signal(signal.SIGALRM, handler)
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        multiply(600, 300)
        deep = np.broadcast_to(2.0, (126, 10**6))
        results.append((rankone.matmul(deep, np.broadcast_to(3.0, (10**6, 126))) == 6e6).all())
        signal.signal(signal.SIGALRM, signal.SIG_IGN)
        print(all(results), len(results) > 4)
    """
    assert run_python(source, RANKONE_NUM_THREADS=3, RANKONE_CACHE_DIR=tmp_path) == "True True"


def test_a_finalizer_may_multiply_during_a_compile_or_as_python_exits(tmp_path):
    source = """
        import gc, rankone
        from rankone.codegen import jit
        def right(a, matmul=rankone.matmul):
            return matmul(a, a).tolist() == [[len(a)] * len(a)] * len(a)
        class Garbage:
            def __init__(self, a):
                self.a, self.cycle, self.right = a, self, right
            def __del__(self):
                print(self.right(self.a))
        real, six = jit._compile, np.ones((6, 6))
        def collect_and_compile(*arguments):
            jit._compile = real
            Garbage(six), gc.collect()  # it wants the very code being compiled
            return real(*arguments)
        jit._compile = collect_and_compile
        print(right(six))
        last = Garbage(np.ones((5, 5)))  # a kernel that has yet to be compiled
    """
    assert run_python(source, RANKONE_CACHE_DIR=tmp_path).split() == ["True"] * 3


def test_a_matrix_is_packed_in_pieces(monkeypatch, rng):
    monkeypatch.setattr("rankone.api.panels._PIECE", 5000)
    for dtype in ("float32", "int8"):
        a, b = (rng.integers(2, size=shape).astype(dtype) for shape in [(7, 99), (99, 301)])
        np.testing.assert_array_equal(a @ rankone.pack(b), a @ b)


def test_neighbours_are_sorted_in_pieces(monkeypatch, rng):
    monkeypatch.setattr("rankone.api.nearest._SORTED_AT_ONCE", 20)
    distances, _ = rankone.nearest(rng.random((10, 3)), rng.random((50, 3)), 7)
    assert (np.diff(distances) > 0).all()


def accelerated(a, b):
    with rankone.accelerate():
        return a @ b


@pytest.mark.parametrize("side", [2**29, 2**40])  # beyond any memory, and beyond 64 bits
@pytest.mark.parametrize(
    "multiply",
    [
        rankone.matmul,
        lambda a, b: rankone.matmul(a, b, order="F"),
        lambda a, b: rankone.matmul(a[:, None, None], b.T[..., None]),
        accelerated,
        rankone.dot,
        lambda a, b: rankone.tensordot(a, b, 1),
        lambda a, b: rankone.einsum("ij,jk", a, b),
        rankone.dense,
        rankone.min_plus,
        rankone.max_plus,
        lambda a, b: rankone.matmul_mod(a, b, 7),
        lambda a, b: rankone.nearest(a, b.T, b.shape[1]),
        lambda a, b: rankone.pack(np.broadcast_to(a[0, 0], (len(a), 2**29))),
    ],
)
def test_an_impossible_result_is_refused(multiply, side):
    a = np.broadcast_to(1, (side, 2))
    with pytest.raises((MemoryError, ValueError), match=r"allocate|too (big|large)"):
        multiply(a, a.T)


@pytest.mark.parametrize("keywords", [{}, {"order": "C"}])
def test_a_failed_compile_raises_before_any_output(use_target, monkeypatch, keywords):
    use_target(replace(chosen_target(), name=f"never compiled {keywords}"))
    a, out = np.ones((3, 2, 5, 5))[:, ::-1], np.full((3, 2, 5, 5), 7.0)
    real = jit.load

    def fail(target, *arguments, **keywords):
        if target.name.startswith("never"):
            raise jit.CompileError("no luck")
        return real(target, *arguments, **keywords)

    with monkeypatch.context() as patch:
        patch.setattr(jit, "load", fail)
        with pytest.raises(jit.CompileError, match="no luck"):
            rankone.matmul(a, a, out=out, **keywords)
    assert (out == 7).all()
    assert (rankone.matmul(a, a, out=out, **keywords) == 5).all()


@linux_only
def test_under_a_memory_cap():
    source = """
        import resource, rankone
        a, c = np.ones((1500, 1500)), np.full((1500, 1500), 7.0)
        with rankone.threads(1):
            rankone.gemm(a[:60, :300], a[:300, :1500], c[:60].copy())
            rankone.gemm(a[:60, :300].T.copy().T, a[:300], c[:60].copy())
            rankone.matmul(a[:600, :300], a[:300])
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 3 * 2**20, -1))
        try:
            rankone.gemm(a, a, c)
        except MemoryError:
            print(c.min() == c.max() == 7)
        with rankone.threads(2):  # there is no room for a thread's stack
            rankone.matmul(a[:600, :300], a[:300], out=c[:600])
        print(c[:600].min() == c[:600].max() == 300)
    """
    # With one heap, malloc can't fall back on the room that the compiler's thread has reserved.
    assert run_python(source, MALLOC_ARENA_MAX=1).split() == ["True", "True"]


@linux_only
def test_a_first_compile_under_a_memory_cap(tmp_path):
    source = """
        import resource, rankone
        a, outcomes = np.ones((120, 120), "F"), []
        for room in [*range(0, 8 * 2**20, 2**19), 2**28]:
            used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_AS, (used + room, -1))
            try:
                outcomes.append(bool((rankone.matmul(a, a) == 120).all()))
            except MemoryError:
                outcomes.append("refused")
            resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
        print(*dict.fromkeys(outcomes))
    """
    assert run_python(source, RANKONE_CACHE_DIR=tmp_path) == "refused True"


def test_a_tiny_product_earns_a_kernel_too():
    a, b = np.arange(35, dtype="i1").reshape(5, 7), np.arange(-40, 37, dtype="i1").reshape(11, 7).T
    shapes.spent[:] = [0] * len(shapes.spent)
    assert rankone.explain(a, b).path == "blocked"
    for _ in range(200_000):
        c = rankone.matmul(a, b)
    assert rankone.explain(a, b).path == "tiny"
    np.testing.assert_array_equal(c, a @ b, strict=True)


def test_specialised_kernels_are_earned_and_bounded(monkeypatch):
    a, b = np.ones((20000, 5, 2)), np.ones((20000, 2, 9))
    shapes.spent[:] = [0] * len(shapes.spent)
    assert rankone.explain(a, b).path == "direct"
    monkeypatch.setattr(shapes.shape_table.python, "room", 1)
    for x, y in [(a, b), (b, b.transpose(0, 2, 1))] * 50:
        rankone.matmul(x, y)
    paths = {rankone.explain(x, y).path == "stack" for x, y in [(a, b), (b, b.transpose(0, 2, 1))]}
    assert paths == {True, False}
    assert shapes.shape_table.python.room == 0
