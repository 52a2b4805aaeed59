import os

import rankone
from rankone.cli import main
from rankone.codegen.targets import FAMILIES, runnable_targets
from rankone.runtime import routes


def test_info(capsys):
    assert main(["info"]) == 0
    printed = capsys.readouterr().out
    facts = dict(line.split(maxsplit=1) for line in printed.splitlines() if line.strip())
    assert facts["target"].startswith(routes.target().name)
    assert int(facts["threads"]) == rankone.get_num_threads()
    assert os.environ["RANKONE_CACHE_DIR"][:20] in facts["cache"]
    assert facts["float64"].split()[1:3] == ["6", "x"]
    assert facts["float64"].split()[-1] == "256"


def test_a_target_that_the_cpu_lacks_is_one_clear_line(capsys, monkeypatch):
    lacking = next(name for name in FAMILIES if name not in runnable_targets())
    monkeypatch.setenv("RANKONE_TARGET", lacking)
    routes.target.cache_clear()
    assert main(["info"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert f"RANKONE_TARGET={lacking} needs" in line
    assert "which this CPU lacks" in line
