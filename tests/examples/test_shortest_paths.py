import runpy

import pytest


def test_it_agrees_with_scipy(pytestconfig, capsys):
    pytest.importorskip("scipy")
    runpy.run_path(str(pytestconfig.rootpath / "examples/shortest_paths.py"), run_name="__main__")
    assert "SciPy agrees" in capsys.readouterr().out
