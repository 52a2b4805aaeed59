"""Ctrl-C finds the main thread, whoever loads rankone and whatever `threading` says."""

import sys

import pytest
from support import run_python

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs a timer's signal")

PATCH = "import gevent.monkey; gevent.monkey.patch_all()"
LOAD = "rankone.matmul(a[:, :20000], a[:, :20000].T)"
ON_A_THREAD = f"ThreadPoolExecutor(1).submit(lambda: {LOAD}).result()"
FORK = "if child := os.fork(): os._exit(os.waitpid(child, 0)[1] != 0)"


@pytest.mark.parametrize(
    "steps",
    [(PATCH, LOAD), (LOAD, PATCH), (PATCH, LOAD, FORK), (ON_A_THREAD,), (FORK, ON_A_THREAD)],
    ids=["gevent first", "gevent last", "gevent and a fork", "a thread", "a child's thread"],
)
def test_ctrl_c_stops_a_product(steps):
    if PATCH in steps:
        pytest.importorskip("gevent")
    preparation = "\n        ".join(steps)
    source = f"""
        import faulthandler, os, signal, rankone
        from concurrent.futures import ThreadPoolExecutor
        a = np.broadcast_to(1.0, (99, 10**12))
        {preparation}
        faulthandler.dump_traceback_later(60, exit=True)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.5)
        try:
            rankone.matmul(a, a.T)
        except KeyboardInterrupt:
            print("stopped")
    """
    assert run_python(source) == "stopped"
