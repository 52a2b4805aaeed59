"""Cache sizes are read from the system, and never change a result."""

import ast
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from support import assert_same_bits, draw, expected_product, laid_out, run_python

import rankone
from rankone.codegen.caches import Caches
from rankone.kernels.recipe import Recipe
from rankone.runtime import routes

CPU = Path("/sys/devices/system/cpu/cpu0/cache")


def test_this_systems_sizes_are_read():
    """In a new process, because conftest.py makes this one claim fixed sizes."""
    source = "from rankone.codegen.caches import *; print(dict(listed_caches()))"
    sizes = ast.literal_eval(run_python(source))
    if sys.platform == "linux" and not list(CPU.glob("index*/size")):
        pytest.skip("this machine lists no cache sizes")
    assert 16 << 10 <= sizes[1] <= 256 << 10 <= sizes[2] <= 64 << 20


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lists its caches in files")
def test_listed_sizes_replace_the_defaults(tmp_path):
    listed = ["Data 1 48K", "Instruction 1 64K", "Unified 2 1280K", "Unified 3", "Unified 4 99999K"]
    for index, facts in enumerate(listed):
        (tmp_path / f"index{index}").mkdir()
        for name, text in zip(("type", "level", "size"), facts.split(), strict=False):
            (tmp_path / f"index{index}" / name).write_text(f"{text}\n")
    source = f"""
        from rankone.codegen import caches
        caches._LINUX_CACHES = caches.Path({str(tmp_path)!r})
        print(caches.host_caches())
    """
    assert run_python(source) == repr(Caches(l1=48 << 10, l2=1280 << 10))


@pytest.mark.parametrize("kibibytes", [(16, 256, 1024), (48, 2048, 300 << 10), (128, 4096, 8192)])
def test_other_caches_give_the_same_bits(monkeypatch, target, rng, kibibytes):
    caches = Caches(*(size << 10 for size in kibibytes))
    monkeypatch.setattr(routes, "Recipe", lambda *fields: replace(Recipe(*fields), caches=caches))
    a, b = draw(rng, (300, 600), float), draw(rng, (600, 700), float)
    expected = expected_product(a[::37], b[:, ::37])
    for layout in "CF":
        result = rankone.matmul(laid_out(a, layout), laid_out(b, layout))
        assert_same_bits(result[::37, ::37], expected)
