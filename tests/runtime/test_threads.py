import multiprocessing
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import run_python

import rankone

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc, or forks")


def test_threads_applies_to_the_calling_thread_alone():
    default = rankone.get_num_threads()
    a = np.ones((900, 900))
    with rankone.threads(5), ThreadPoolExecutor(1) as other:
        with rankone.threads(np.int64(3)):
            assert rankone.get_num_threads() == rankone.explain(a, a).threads == 3
        assert rankone.get_num_threads() == 5
        assert other.submit(rankone.get_num_threads).result() == default
    assert rankone.get_num_threads() == default


@pytest.mark.parametrize(
    ("count", "error"),
    [
        (0, ValueError),
        (-1, ValueError),
        (10**6, ValueError),
        (2.0, TypeError),
        ("2", TypeError),
        (True, TypeError),
    ],
)
@pytest.mark.parametrize("setter", [rankone.set_num_threads, rankone.threads])
def test_bad_counts(setter, count, error):
    before = rankone.get_num_threads()
    with pytest.raises(error, match="number of threads"):
        setter(count)
    assert rankone.get_num_threads() == before


@pytest.mark.parametrize(
    "shapes",
    [
        ((4000, 4000), (4000, 4000)),
        ((64, 10**7), (10**7, 64)),
        ((999, 64, 64), (999, 64, 64)),
        ((20, 900), (900, 50000)),
    ],
)
def test_work_spreads_evenly_over_64_threads(shapes):
    a, b = (np.empty(shape, np.float32) for shape in shapes)
    with rankone.threads(64):
        plan = rankone.explain(a, b)
    assert plan.threads >= 58
    assert plan.tasks / (-(-plan.tasks // 64) * 64) > 0.9


def test_many_callers_at_once_while_the_count_changes():
    def multiply(seed):
        rng = np.random.default_rng(seed)
        a, b = (rng.integers(9, size=(150 + seed, 150 + seed)).astype("df"[seed % 2]) for _ in "ab")
        expected = a @ b.T
        for turn in range(40):
            rankone.set_num_threads([1, 2, 7, 64][turn % 4])
            np.testing.assert_array_equal(rankone.matmul(a, b.T), expected)

    before = rankone.get_num_threads()
    try:
        with ThreadPoolExecutor(6) as pool:
            list(pool.map(multiply, range(12)))
    finally:
        rankone.set_num_threads(before)


@pytest.mark.parametrize("keywords", [{}, {"order": "C"}])
def test_the_gil_is_released(keywords):
    """The result is tiny, so NumPy itself would keep the GIL."""
    a, ran, go = np.broadcast_to(1.0, (4, 2 * 10**7)), [], threading.Event()
    rankone.matmul(a[:, :99999], a[:, :99999].T, **keywords)
    other = threading.Thread(target=lambda: go.wait() and ran.append(True))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(100)  # only a release lets the other thread in
    try:
        other.start()
        go.set()
        for _ in range(100):  # a busy system may not wake the other thread within one product
            rankone.matmul(a, a.T, **keywords)
            if ran:
                break
        assert ran
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_first_calls_race_to_compile(tmp_path):
    source = """
        import rankone
        from concurrent.futures import ThreadPoolExecutor
        def multiply(n):
            a = np.ones((n, n), "df"[n % 2])
            return (rankone.matmul(a, a.copy().T) == n).all()
        print(all(ThreadPoolExecutor(8).map(multiply, [120, 121, 126, 127] * 2)))
    """
    assert run_python(source, RANKONE_CACHE_DIR=tmp_path) == "True"


@linux_only
def test_fork_at_any_moment():
    source = """
        import os, threading, rankone
        a, failures, done = np.ones((300, 300)), [], threading.Event()
        def right(dtype=float):
            x = a.astype(dtype)
            return (rankone.matmul(x, x) == 300).all()
        def multiply():
            for dtype in "fiqFDe":  # each starts with a load or a compile
                failures.append(not right(dtype))
            while not done.is_set():
                failures.append(not right())
        def fork():
            for _ in range(10):
                if not (child := os.fork()):
                    os._exit(0 if right() and right() else 1)
                failures.append(os.waitpid(child, 0)[1])
        right()
        threads = [threading.Thread(target=job) for job in (multiply, fork, fork)]
        for thread in threads:
            thread.start()
        threads[1].join(), threads[2].join(), done.set(), threads[0].join()
        print(any(failures), len(failures) > 25)
    """
    assert run_python(source, RANKONE_NUM_THREADS=3) == "False True"


@linux_only
def test_a_child_forked_by_a_signal_handler_gets_no_half_made_product():
    source = """
        import os, signal, rankone
        a, b = np.broadcast_to(1.0, (900, 10**10)), np.broadcast_to(1.0, (10**10, 800))
        def right():
            return (rankone.matmul(a[:, :20000], b[:20000]) == 20000).all()
        def fork(*_):
            if child := os.fork():
                raise SystemExit(os.waitpid(child, 0)[1] != 0)
            signal.signal(signal.SIGALRM, signal.SIG_DFL), signal.alarm(30)
        right()
        signal.signal(signal.SIGALRM, fork)
        signal.setitimer(signal.ITIMER_REAL, 0.3)
        try:
            rankone.matmul(a, b)
        except RuntimeError as error:
            print(right(), error)
    """
    assert run_python(source, RANKONE_NUM_THREADS=3).startswith("True a signal handler forked")


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_multiprocessing(method):
    source = f"""
        import multiprocessing, rankone
        a = np.ones((300, 300))
        rankone.matmul(a, a)
        with multiprocessing.get_context("{method}").Pool(2) as pool:
            print({{c.sum() for c in pool.starmap(rankone.matmul, [(a, a)] * 4)}} == {{300.0**3}})
    """
    assert run_python(source) == "True"


@linux_only
def test_idle_workers_sleep_and_stop_before_a_fork():
    source = """
        import os, time, pathlib, rankone
        tasks = pathlib.Path("/proc/self/task")
        def states():
            return sorted((task / "stat").read_text().split()[2] for task in tasks.iterdir())
        def settles_to(wanted):
            return any(time.sleep(0.05) or states() == wanted for _ in range(200))
        rankone.matmul(np.ones((500, 500)), np.ones((500, 500)))
        print(settles_to(["R", "S", "S", "S"]))
        os.fork() or os._exit(0)
        print(settles_to(["R"]))
    """
    assert run_python(source, RANKONE_NUM_THREADS=4, OPENBLAS_NUM_THREADS=1) == "True\nTrue"


@linux_only
def test_a_product_does_without_threads_that_cannot_start():
    source = """
        import os, threading, rankone
        a = np.ones((500, 500))
        for size in (2**60, 0):  # no stack can be that large
            threading.stack_size(size)
            print((rankone.matmul(a, a) == 500).all(), len(os.listdir("/proc/self/task")))
    """
    assert run_python(source, RANKONE_NUM_THREADS=3, OPENBLAS_NUM_THREADS=1) == "True 1\nTrue 3"


@linux_only
def test_small_stacks_do_once_the_kernels_are_compiled():
    source = """
        import os, threading, rankone
        def multiply():
            for dtype in "dDe":
                a, b = np.ones((2, 300, 600), dtype), np.ones((600, 300), dtype)
                results.append((rankone.matmul(a, b) == 600).all())
                results.append((rankone.matmul(a[0, :6, :9], b[:8, :9].T) == 9).all())
        results = []
        for threads, size in [(1, 256 * 1024), (8, os.sysconf("SC_THREAD_STACK_MIN") + 48 * 1024)]:
            rankone.set_num_threads(threads), threading.stack_size(size)
            caller = threading.Thread(target=multiply)
            caller.start(), caller.join()
        print(sum(results))
    """
    assert run_python(source) == "12"


def test_exit_while_a_daemon_thread_multiplies():
    source = """
        import threading, rankone
        a, started = np.ones((700, 700)), threading.Event()
        def multiply():
            while True:
                rankone.matmul(a, a)
                started.set()
        threading.Thread(target=multiply, daemon=True).start()
        print(started.wait())
    """
    assert run_python(source, RANKONE_NUM_THREADS=3) == "True"


@linux_only
def test_callers_share_the_workers_within_the_thread_count():
    """Each caller takes workers while there is room, and they make way for later callers."""
    source = """
        import os, threading, time, rankone
        from rankone.runtime import pool
        deep = np.broadcast_to(1.0, (10**6, 4, 10**5))
        def caller(count):
            with rankone.threads(count):
                rankone.matmul(deep, deep.mT)
        def settles_to(count):
            readings = (time.sleep(0.02) or pool._pool.python.running for _ in range(1000))
            return any(all(next(readings) == count for _ in range(10)) for _ in range(50))
        rankone.matmul(deep[:200], deep[:200].mT)
        for count, running in [(2, 2), (2, 4), (5, 5), (1, 5), (1, 5), (1, 6)]:
            threading.Thread(target=caller, args=[count], daemon=True).start()
            print(settles_to(running))
        os._exit(0)
    """
    assert run_python(source, RANKONE_NUM_THREADS=5, PYTHONUNBUFFERED=1).split() == ["True"] * 6


def test_free_threaded_python_keeps_the_gil_off():
    if getattr(sys, "_is_gil_enabled", lambda: True)():
        pytest.skip("needs a free-threaded Python")
    rankone.matmul(np.ones((300, 300)), np.ones((300, 300)))
    assert not sys._is_gil_enabled()
