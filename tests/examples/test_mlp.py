import runpy


def test_it_checks_its_own_answer(pytestconfig, capsys):
    runpy.run_path(str(pytestconfig.rootpath / "examples/mlp.py"))
    assert "same bits" in capsys.readouterr().out
