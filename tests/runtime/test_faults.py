"""The ways out of native code."""

import sys

import numpy as np
import pytest
from support import run_python

import rankone
from rankone.codegen import jit
from rankone.codegen.targets import chosen_target
from rankone.kernels import catalogue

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
            (np.broadcast_to(1, (99, 10**12)), np.broadcast_to(1, (10**12, 99)), {}),
        ]:
            rankone.matmul(a[..., :99, :20000][:99], b[:20000] if b.ndim < 3 else b[:99, :20000])
            signal.setitimer(signal.ITIMER_REAL, 0.3)
            try:
                rankone.matmul(a, b, **keywords)
            except KeyboardInterrupt:
                print((rankone.matmul(np.ones((400, 400)), np.ones((400, 400))) == 400).all())
    """
    assert run_python(source, RANKONE_NUM_THREADS=threads, timeout=60).split() == ["True"] * 5


@pytest.mark.parametrize("keywords", [{}, {"order": "C"}])
def test_a_failed_compile_raises_before_any_output(use_target, monkeypatch, keywords):
    from dataclasses import replace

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
    assert run_python(source).split() == ["True", "True"]


def test_specialised_kernels_are_earned_and_bounded(monkeypatch):
    a, b = np.ones((20000, 5, 2)), np.ones((20000, 2, 9))
    catalogue._spent[:] = [0] * len(catalogue._spent)
    assert rankone.explain(a, b).path == "direct"
    monkeypatch.setattr(catalogue.shape_table, "room", 1)
    for x, y in [(a, b), (b, b.transpose(0, 2, 1))] * 50:
        rankone.matmul(x, y)
    paths = {rankone.explain(x, y).path == "stack" for x, y in [(a, b), (b, b.transpose(0, 2, 1))]}
    assert paths == {True, False}
    assert catalogue.shape_table.room == 0
