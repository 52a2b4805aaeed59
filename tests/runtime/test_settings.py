import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import run_python

import rankone
from rankone.runtime.cores import usable_cores


@pytest.mark.parametrize(
    ("environment", "printed"),
    [
        ({"RANKONE_NUM_THREADS": " 5 ", "OMP_NUM_THREADS": "3"}, "5 dots"),
        ({"OMP_NUM_THREADS": "3,1", "RANKONE_BATCH_INVARIANT": " True"}, "3 direct"),
        ({"RANKONE_TARGET": " Baseline "}, f"{usable_cores()} dots"),
        *(({"OMP_NUM_THREADS": x}, f"{usable_cores()} dots") for x in ("0", "-1", "auto", "2048")),
        ({"RANKONE_NUM_THREADS": "many"}, "RANKONE_NUM_THREADS must be a whole number"),
        ({"RANKONE_NUM_THREADS": "0"}, "RANKONE_NUM_THREADS must be a whole number"),
        ({"RANKONE_BATCH_INVARIANT": "2"}, "RANKONE_BATCH_INVARIANT must be"),
        ({"RANKONE_TARGET": "sse"}, "RANKONE_TARGET='sse' is not one of avx512, avx2, neon,"),
    ],
)
def test_the_environment(environment, printed):
    source = """
        import rankone
        try:
            print(rankone.get_num_threads(), rankone.explain(np.ones(99), np.ones(99)).path)
        except ValueError as error:
            print(error)
    """
    unset = {"RANKONE_NUM_THREADS": "", "OMP_NUM_THREADS": ""}
    assert run_python(source, **unset | environment).startswith(printed)


def test_accelerate_reports_a_bad_target_and_leaves_numpy_alone():
    source = """
        import rankone
        try:
            rankone.accelerate()
        except ValueError as error:
            print(np.ones(3) @ np.ones(3), error)
    """
    assert run_python(source, RANKONE_TARGET="sse").startswith("3.0 RANKONE_TARGET")


def test_blocks_may_end_in_any_order():
    def task(count):
        with rankone.threads(count), rankone.batch_invariant():
            yield

    def settings():
        return rankone.get_num_threads(), rankone.explain(np.ones(99), np.ones(99)).path

    before, first, second = settings(), task(5), task(7)
    next(first), next(second), first.close()
    assert settings() == (7, "direct")
    second.close()
    assert settings() == before


def test_a_block_that_another_thread_ends_leaves_that_thread_alone():
    block = rankone.threads(5)
    with ThreadPoolExecutor(1) as other, rankone.threads(3):
        other.submit(block.__enter__).result()
        block.__exit__(None, None, None)
        assert rankone.get_num_threads() == 3


V1, V2 = "cgroup cgroup rw,cpu,cpuacct", "cgroup2 cgroup2 rw"


@pytest.mark.skipif(os.name == "nt", reason="cgroups have POSIX paths")
@pytest.mark.parametrize(
    ("group", "root", "system", "quotas", "cores"),
    [
        ("0::/", "/", V2, {"": "max"}, 64),
        ("0::/", "/", V2, {"": 50}, 1),
        ("0::/a.slice/b:c", "/", V2, {"a.slice": "max", "a.slice/b:c": 250, "other": 100}, 3),
        ("0::/a/b/c", "/", V2, {"a": 200, "a/b/c": 800}, 2),
        ("0::/a", "/", V2, {"a": 9900}, 64),
        ("4:cpu,cpuacct:/a/b\n3:cpuset:/c\n0::/c", "/", V1, {"": -1, "a": 400, "c": 100}, 4),
        ("4:cpu,cpuacct:/docker/x", "/docker/x", V1, {"": 200}, 2),
        ("4:cpu,cpuacct:/a\\x2db/job", "/a\\134x2db", V1, {"": 800, "job": 300}, 3),
        ("4:cpu,cpuacct:/mine", "/theirs", V1, {"": 100}, 64),
    ],
)
def test_the_tightest_quota_above_the_process_limits_the_cores(
    tmp_path, monkeypatch, group, root, system, quotas, cores
):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert usable_cores(tmp_path) == 64
    for name, quota in quotas.items():
        folder = tmp_path / "the groups" / name
        folder.mkdir(parents=True, exist_ok=True)
        v1_files = {"cpu.cfs_quota_us": quota, "cpu.cfs_period_us": 100}
        for file, text in (v1_files if system == V1 else {"cpu.max": f"{quota} 100"}).items():
            (folder / file).write_text(f"{text}\n")
    (tmp_path / "cgroup").write_text(f"{group}\n")
    (tmp_path / "mountinfo").write_bytes(
        b"22 1 8:1 / /not\xffutf8 rw - ext4  rw\n"
        + f"33 22 0:30 {root} {tmp_path}/the\\040groups rw shared:9 - {system}\n".encode()
    )
    assert usable_cores(tmp_path) == cores
