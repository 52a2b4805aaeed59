import os
import py_compile
import re
import signal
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
print(type(__loader__), "numpy" in sys.modules)
atexit.register(lambda: print(len(pickle.dumps(Own()))))
"""
PRODUCT = "import numpy\nprint(numpy.ones(3) @ numpy.ones(3))\n"
WHILE_NUMPY_LOADS = """
import faulthandler, sys, threading, time, rankone
faulthandler.dump_traceback_later(60, exit=True)
threading.Thread(target=__import__, args=["numpy"]).start()
while "numpy" not in sys.modules:
    time.sleep(0.001)
rankone.matmul
"""
INTERRUPTED = 0xC000013A if os.name == "nt" else -signal.SIGINT


@pytest.fixture
def python(tmp_path):
    def run(*arguments, **variables):
        command = [sys.executable, *arguments]
        place = {"cwd": tmp_path, "env": os.environ | variables}
        done = subprocess.run(command, capture_output=True, text=True, **place)
        return done.returncode, done.stdout, done.stderr

    return run


@pytest.mark.parametrize(
    ("command", "ending"),
    [
        ("app/__main__.py --report -m -- -h é", "sys.exit(7)"),
        ("app/__main__.py", "def fail(): raise ValueError('mine')\nfail()"),
        ("app/__main__.py", "def ("),
        ("./app/../app/__main__.py -- x", "raise BrokenPipeError"),
        ("app/__main__.py", "import numpy, signal; signal.raise_signal(signal.SIGINT)"),
        ("app/__main__.py", "sys.excepthook = lambda *x: sys.exit(x[2].tb_lineno); 1 / 0"),
        ("app/__main__.py", "atexit.register(lambda: print(sys.last_traceback.tb_lineno)); 1 / 0"),
        ("-m app", "raise KeyboardInterrupt"),
        ("app x", "sys.exit('a message')"),
        ("-m app --report -- x", "open('missing')"),
    ],
)
def test_a_program_cannot_tell_the_difference(python, tmp_path, command, ending):
    (tmp_path / "app").mkdir()
    (tmp_path / "app" / "__init__.py").write_text("import sys; print(sys.argv)")
    (tmp_path / "app" / "__main__.py").write_text(INTROSPECT + ending)
    assert python(*RUN, *command.split()) == python(*command.split())


def test_a_compiled_script(python, tmp_path):
    (tmp_path / "app.py").write_text(INTROSPECT)
    py_compile.compile(tmp_path / "app.py", tmp_path / "app.pyc")
    assert python(*RUN, "app.pyc") == python("app.pyc")


def test_a_programs_modules_win_over_those_that_we_imported(python, tmp_path):
    (tmp_path / "app").mkdir()
    for name in ("argparse", "random", "signal", "time"):
        (tmp_path / "app" / f"{name}.py").write_text("print(__name__)")
    (tmp_path / "app" / "main.py").write_text(f"import argparse, random, signal, time\n{PRODUCT}")
    assert python(*RUN, "app/main.py") == (0, "argparse\nrandom\nsignal\n3.0\n", "")


def test_a_program_may_set_the_environment_before_it_imports_numpy(python, tmp_path):
    (tmp_path / "app.py").write_text("""
import os
os.environ["OMP_NUM_THREADS"] = "1"
import numpy, threadpoolctl
print({entry["num_threads"] for entry in threadpoolctl.threadpool_info()})
""")
    others = {"OPENBLAS_NUM_THREADS": "", "RANKONE_NUM_THREADS": ""}
    assert python(*RUN, "app.py", OMP_NUM_THREADS="2", **others) == (0, "{1}\n", "")


@pytest.mark.parametrize(
    "start",
    [
        "import importlib.util; importlib.util.find_spec('numpy')",
        "import numpy.linalg",
        "import threading; t = threading.Thread(target=__import__, args=['numpy']); t.start()",
        WHILE_NUMPY_LOADS,
        "from rankone import accelerate",
        "from rankone import threads",
        "import rankone.api.packed",  # as unpickling does
        "import rankone.ladder",
    ],
)
def test_it_switches_on_however_numpy_arrives(python, tmp_path, start):
    (tmp_path / "app.py").write_text(f"{start}\n{PRODUCT}")
    status, output, errors = python(*RUN, "--report", "app.py", OMP_NUM_THREADS="auto")
    assert (status, output) == (0, "3.0\n")
    assert re.search(r"\n all +1 ", errors)


@pytest.mark.parametrize(
    "name", ["RANKONE_NUM_THREADS", "RANKONE_BATCH_INVARIANT", "RANKONE_TARGET"]
)
def test_a_bad_setting_is_one_line_before_the_program_starts(python, tmp_path, name):
    (tmp_path / "app.py").write_text("print('started')")
    status, output, errors = python(*RUN, "app.py", **{name: "auto"})
    assert (status, output) == (2, "")
    assert re.fullmatch(f"rankone: error: {name}.*'auto'.*\n", errors)


def test_the_program_goes_on_where_rankone_cannot(python, tmp_path):
    (tmp_path / "app.py").write_text(f"import platform; platform.machine = lambda: 'z'\n{PRODUCT}")
    status, output, errors = python(*RUN, "app.py")
    assert (status, output) == (0, "3.0\n")
    assert re.fullmatch("rankone: the program runs on NumPy alone: .*x86-64 or AArch64\n", errors)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="forks")
def test_one_report_counts_every_thread_and_no_child(python, tmp_path):
    (tmp_path / "app.py").write_text("""
import io, os, sys, numpy as np
from concurrent.futures import ThreadPoolExecutor
with ThreadPoolExecutor(4) as pool:
    list(pool.map(lambda a: a @ a, np.ones((900, 3, 3))))
os.wait() if os.fork() else np.ones(3) @ np.ones(3)
sys.stderr = io.StringIO()
""")
    status, _, errors = python(*RUN, "--report", "app.py")
    assert (status, re.findall(r"\n all +(\d+) ", errors)) == (0, ["900"])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [([], "needs a script"), (["gone.py"], "gone.py"), (["-m", "gone"], "No module named gone")],
)
def test_nothing_to_run(python, arguments, cause):
    status, _, errors = python(*RUN, *arguments)
    assert status == (1 if "-m" in arguments else 2)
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
    assert (status, output) == (INTERRUPTED, "")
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
