import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "plain_numpy.py"
RUN = ["-m", "rankone", "run"]
INTROSPECT = """
import atexit, pickle, sys
class Own: ...
print(__name__, __file__, __package__, sys.argv, sys.path[:2], sorted(globals()))
atexit.register(lambda: print(len(pickle.dumps(Own()))))
"""


@pytest.fixture
def python(tmp_path):
    def run(*arguments):
        command = [sys.executable, *arguments]
        done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
        return done.returncode, done.stdout, done.stderr

    return run


@pytest.mark.parametrize(
    ("command", "ending"),
    [
        ("app/__main__.py --report -m -- -h é", "sys.exit(7)"),
        ("app/__main__.py", "def fail(): raise ValueError('mine')\nfail()"),
        ("app/__main__.py", "def ("),
        ("app x", "sys.exit('a message')"),
        ("-m app --report -- x", "open('missing')"),
    ],
)
def test_a_program_cannot_tell_the_difference(python, tmp_path, command, ending):
    (tmp_path / "app").mkdir()
    (tmp_path / "app" / "__main__.py").write_text(INTROSPECT + ending)
    assert python(*RUN, *command.split()) == python(*command.split())


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [([], "needs a script"), (["gone.py"], "gone.py"), (["-m", "gone"], "No module named gone")],
)
def test_nothing_to_run(python, arguments, cause):
    status, _, errors = python(*RUN, *arguments)
    assert status == 1
    assert cause in errors
    assert "Traceback" not in errors


def test_report_follows_even_an_interruption(python, tmp_path):
    (tmp_path / "products.py").write_text("""
import numpy as np
for _ in range(3):
    np.ones((5, 2, 3), "f4") @ np.ones((3, 4), "f4")
for n in range(1, 25):
    np.ones((2, n), "f4") @ np.ones(n, "f4")
raise KeyboardInterrupt
""")
    status, output, errors = python(*RUN, "--report", "products.py")
    assert (status, output) == (130, "")
    assert re.search(r"KeyboardInterrupt.*\n 5 more .*\n all +27 ", errors, re.DOTALL)
    assert re.search(r"5 x \(2, 3\) @ \(3, 4\) +float32 +3 +[\d,.]+", errors)


def test_the_plain_numpy_example_gives_the_same_answers(python):
    arguments = [str(EXAMPLE), "--targets=50", "--steps=20", "--nodes=150"]
    plain, ours = python(*arguments), python(*RUN, "--report", *arguments)
    assert plain[0] == ours[0] == 0
    assert re.sub(r"\(.* s\)", "", ours[1]) == re.sub(r"\(.* s\)", "", plain[1])
    measured, filtered = map(float, re.search(r"error (\S+) -> (\S+)", ours[1]).groups())
    assert filtered < measured / 2
    assert "(150, 150) @ (150, 150)" in ours[2]
    assert "rankone" not in EXAMPLE.read_text()
