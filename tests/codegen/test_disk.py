import os
import resource
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import run_python

from rankone.codegen import disk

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
        entry.write_bytes(entry.read_bytes().replace(b"\xc3", b"\xcc").replace(b"ELF", b"FLE"))
    assert int(run_python(PROGRAM)) == cold
    assert run_python(PROGRAM) == "0"


def test_an_unwritable_cache_only_costs_time(tmp_path):
    (tmp_path / "file").touch()
    assert int(run_python(PROGRAM, RANKONE_CACHE_DIR=tmp_path / "file" / "cache")) > 0


def test_a_full_disk_leaves_nothing_behind(folder):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, before[1]))
    try:
        disk.write("key", bytes(1000))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert not list(folder.iterdir())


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
