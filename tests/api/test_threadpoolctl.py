from importlib.metadata import version

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import rankone
import rankone.api.threadpools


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
