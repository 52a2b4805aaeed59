"""Cache sizes are read from the system, and never change a result."""

import ast
from dataclasses import replace

import pytest
from support import assert_same_bits, draw, expected_product, laid_out, run_python

import rankone
from rankone.codegen.caches import Caches
from rankone.kernels.catalogue import Recipe
from rankone.runtime import routes


def test_the_systems_sizes_are_plausible():
    source = "from rankone.codegen.caches import *; print(vars(host_caches()))"
    sizes = ast.literal_eval(run_python(source))
    assert 16 << 10 <= sizes["l1"] <= 256 << 10 <= sizes["l2"] <= 64 << 20
    assert sizes["l3"] >= 1 << 20


@pytest.mark.parametrize("kibibytes", [(16, 256, 1024), (48, 2048, 300 << 10), (128, 4096, 8192)])
def test_other_caches_give_the_same_bits(monkeypatch, target, rng, kibibytes):
    caches = Caches(*(size << 10 for size in kibibytes))
    monkeypatch.setattr(routes, "Recipe", lambda *fields: replace(Recipe(*fields), caches=caches))
    a, b = draw(rng, (300, 600), float), draw(rng, (600, 700), float)
    expected = expected_product(a[::37], b[:, ::37])
    for layout in "CF":
        result = rankone.matmul(laid_out(a, layout), laid_out(b, layout))
        assert_same_bits(result[::37, ::37], expected)
