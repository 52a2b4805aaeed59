import runpy

import pytest


def test_it_checks_its_own_answer(pytestconfig, capsys):
    pytest.importorskip("sklearn")
    runpy.run_path(str(pytestconfig.rootpath / "examples/digits.py"))
    assert "classified correctly" in capsys.readouterr().out
