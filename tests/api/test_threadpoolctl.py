import subprocess
import sys
from importlib.metadata import version

import numpy as np
import pytest
from support import run_python
from threadpoolctl import threadpool_info, threadpool_limits

import rankone


@pytest.fixture(autouse=True)
def three_threads():
    before = rankone.get_num_threads()
    rankone.set_num_threads(3)
    yield
    rankone.set_num_threads(before)


def test_rankone_is_listed():
    (entry,) = (entry for entry in threadpool_info() if entry["internal_api"] == "rankone")
    assert (entry["user_api"], entry["num_threads"]) == ("blas", 3)
    assert entry["version"] == version("rankone")


@pytest.mark.parametrize(("user_api", "threads"), [(None, 1), ("blas", 1), ("openmp", 3)])
def test_limits_reach_the_plan(user_api, threads):
    a = np.empty((1000, 1000))
    with threadpool_limits(1, user_api):
        assert rankone.explain(a, a).threads == threads
    assert rankone.explain(a, a).threads == 3


def test_a_threads_own_limit_does_not_leak_into_the_process():
    with rankone.threads(2), threadpool_limits(1):
        pass
    assert rankone.get_num_threads() == 3


def test_a_limit_set_before_numpy_is_loaded_reaches_the_first_product():
    source = """if True:
        import sys, rankone, threadpoolctl
        with threadpoolctl.threadpool_limits(7):
            print("numpy" in sys.modules)
            import numpy as np
            print(rankone.explain(*np.empty((2, 2000, 2000))).threads)
    """
    assert subprocess.check_output([sys.executable, "-c", source]).split() == [b"False", b"7"]


@pytest.mark.parametrize(
    "name", ["RANKONE_NUM_THREADS", "RANKONE_BATCH_INVARIANT", "RANKONE_TARGET"]
)
def test_a_bad_setting_stops_our_products_and_nothing_else(name):
    source = """
        import rankone, threadpoolctl
        with threadpoolctl.threadpool_limits(1):
            print({entry["num_threads"] for entry in threadpoolctl.threadpool_info()})
        try:
            rankone.matmul(np.ones(3), np.ones(3))
        except ValueError as error:
            print(error)
    """
    assert run_python(source, **{name: "auto"}).startswith(f"{{1}}\n{name}")


def test_without_package_metadata_and_on_an_unknown_interpreter():
    source = """if True:
        import importlib.metadata, platform, rankone, threadpoolctl
        importlib.metadata.Distribution.discover = lambda **_: iter(())
        platform.machine = lambda: "riscv64"
        with threadpoolctl.threadpool_limits(1):
            print(*(entry["version"] for entry in threadpoolctl.threadpool_info()))
    """
    printed = subprocess.check_output([sys.executable, "-c", source], text=True)
    assert rankone.__version__ in printed.split()
