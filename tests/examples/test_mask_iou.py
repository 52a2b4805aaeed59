import runpy


def test_it_agrees_with_the_workaround(pytestconfig, capsys):
    runpy.run_path(str(pytestconfig.rootpath / "examples/mask_iou.py"))["main"](count=24, side=200)
    assert "agrees on every pair" in capsys.readouterr().out
