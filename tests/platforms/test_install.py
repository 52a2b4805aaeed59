"""rankone installs and runs outside the checkout, where there is no compiler."""

import json
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PRODUCT = """
import rankone, shutil, sys
assert rankone.__file__.startswith(sys.prefix)
assert not any(map(shutil.which, ["cc", "gcc", "clang", "cl", "as", "ld"]))
print(rankone.matmul([[1.0, 2.0]], [[3.0], [4.0]]))
"""


def wheel(folder):
    build = [sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, ROOT]
    subprocess.run(build, check=True)
    (built,) = folder.glob("rankone-*-py3-none-any.whl")
    return built


def git_url(folder):
    """It gives the last commit, without what has changed since."""
    git = shutil.which("git")
    if not git or not (ROOT / ".git").exists():
        pytest.skip("needs git and a clone")
    (folder / Path(git).name).symlink_to(git)
    return f"git+{ROOT.as_uri()}"


@pytest.mark.slow
@pytest.mark.parametrize("source", [wheel, git_url])
def test_a_clean_install(tmp_path, source):
    venv.create(tmp_path / "env", with_pip=True)
    programs = tmp_path / "env" / ("Scripts" if os.name == "nt" else "bin")
    environment = os.environ | {
        "PATH": str(programs),
        "PYTHONPATH": "",
        "RANKONE_CACHE_DIR": str(tmp_path / "kernels"),
    }

    def run(program, *arguments):
        command = [programs / program, *arguments]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    run("python", "-m", "pip", "install", "--no-compile", source(programs))
    assert run("python", "-c", PRODUCT).strip() == "[[11.]]"
    ladder = run("rankone", "ladder", "--sizes", "24", "--json", "--html", "ladder.html")
    results = json.loads(ladder)["results"]
    assert {each["rung"] for each in results} == {*map(str, range(19)), "NumPy"}
    assert all(each["error"] < 1e-13 for each in results)
    assert (tmp_path / "ladder.html").read_text(encoding="utf-8").count('id="rung-') == 19
