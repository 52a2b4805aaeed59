import os
import shutil
import stat
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import run_python

from rankone.codegen import disk
from rankone.codegen.targets import runnable_targets

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs owners and modes")

PROGRAM = """
    import sys, rankone
    from rankone.codegen import jit
    compiled, real = [], jit._compile
    jit._compile = lambda *arguments: compiled.append(1) or real(*arguments)
    assert (rankone.matmul(np.ones((6, 4)), np.ones((4, 5))) == 4).all()
    print(len(compiled))
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("RANKONE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_a_new_process_reuses_entries_and_rebuilds_damaged_ones(folder):
    with ThreadPoolExecutor(3) as pool:  # several processes fill it at once
        cold = max(map(int, pool.map(run_python, [PROGRAM] * 3)))
    assert cold > 0
    assert run_python(PROGRAM) == "0"
    first, second, *others = disk.entries()
    first.write_bytes(second.read_bytes())  # sound, but another kernel's
    second.write_bytes(second.read_bytes()[:-100])
    for entry in others:
        entry.write_bytes(entry.read_bytes()[:-8] + b"scribble")
    assert int(run_python(PROGRAM)) == cold
    assert run_python(PROGRAM) == "0"


def test_an_unwritable_cache_only_costs_time(tmp_path):
    (tmp_path / "file").touch()
    assert int(run_python(PROGRAM, RANKONE_CACHE_DIR=tmp_path / "file" / "cache")) > 0


@posix_only
def test_a_read_only_cache_is_read_and_left_alone(folder, tmp_path):
    disk.write("old", b"code")
    user = os.geteuid() or 12345  # modes don't bind root
    for path in (folder, *disk.entries()):
        os.chown(path, user, -1)
    folder.chmod(0o500)
    source = f"""
        import os
        from rankone.codegen import disk
        os.environ["RANKONE_CACHE_DIR"] = "."  # the folders above may be closed to this user
        os.chdir({str(folder)!r}), os.seteuid({user})
        disk.write("new", b"code")
        print(disk.read("old"), disk.read("new"), len(disk.entries()))
    """
    assert run_python(source, RANKONE_CACHE_DIR=tmp_path / "other") == "b'code' None 1"


@posix_only
def test_a_user_with_no_home_has_no_cache(monkeypatch):
    monkeypatch.setenv("RANKONE_CACHE_DIR", "~no-such-user/cache")
    disk.write("key", b"code")
    assert (disk.read("key"), disk.entries()) == (None, [])


def test_many_writers_and_readers_see_only_whole_entries(folder):
    source = """
        from rankone.codegen import disk
        disk.MOST_ENTRIES, found = 8, []
        for turn in range(100):
            key = str(turn % 12)
            disk.write(key, key.encode() * 9000)
            found.append({None: 0, key.encode() * 9000: 1}[disk.read(key)])
        print(sum(found) > 0)
    """
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(run_python, [source] * 4)) == {"True"}
    assert not list(folder.glob("draft-*"))


def test_code_left_by_another_cpu_or_release_is_not_used(folder, tmp_path):
    cold = run_python(PROGRAM, RANKONE_TARGET="baseline")
    if len(runnable_targets()) > 1:
        assert run_python(PROGRAM, RANKONE_TARGET="") != "0"
    package = shutil.copytree(Path(disk.__file__).parents[1], tmp_path / "next" / "rankone")
    with open(package / "kernels" / "tile.py", "a") as source:
        source.write("# changed")
    assert run_python(PROGRAM, RANKONE_TARGET="baseline", PYTHONPATH=package.parent) == cold


def test_without_its_source_the_package_has_no_cache(folder, tmp_path):
    """Two releases in zip files would otherwise have the same keys."""
    archive = shutil.make_archive(
        tmp_path / "app", "zip", Path(disk.__file__).parents[2], "rankone"
    )
    assert run_python(PROGRAM, PYTHONPATH=archive) != "0"
    assert not list(folder.iterdir())


def test_a_full_disk_leaves_nothing_behind(folder):
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, before[1]))
    try:
        disk.write("key", bytes(1000))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert not list(folder.iterdir())


@posix_only
def test_only_private_code_is_loaded(folder):
    disk.write("key", b"code")
    (entry,) = disk.entries()
    assert [stat.S_IMODE(path.stat().st_mode) for path in (folder, entry)] == [0o700, 0o600]
    for path in (folder, entry):
        assert disk.read("key") == b"code"
        mode = path.stat().st_mode
        path.chmod(mode | stat.S_IWOTH)
        assert disk.read("key") is None
        path.chmod(mode)
    if os.geteuid() == 0:
        os.chown(folder, 12345, -1)
        assert disk.read("key") is None


def test_the_folder_is_bounded(folder, monkeypatch):
    monkeypatch.setattr(disk, "MOST_ENTRIES", 8)
    disk.write("first", b"code")
    (folder / "notes.txt").touch()
    for number in range(30):
        disk.write(str(number), b"code")
    assert 0 < len(disk.entries()) <= 8
    assert (folder / "notes.txt").exists()


def test_the_key_follows_the_description_and_the_generator(monkeypatch):
    before = disk.key("avx2", 6)
    assert before == disk.key("avx2", 6) != disk.key("avx512", 6)
    monkeypatch.setattr(disk, "_generator_digest", lambda: "another release")
    assert disk.key("avx2", 6) != before
