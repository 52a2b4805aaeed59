"""Every code block in the manual runs, and every link in it leads somewhere."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import run_python

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# These set a machine up or run the tests themselves. CI and tests/platforms run their like.
SET_UP = re.compile(r"pip |make |.*\bpytest\b")


def blocks(page, language):
    pattern = rf"^```{language}\n(.*?)^```"
    return "".join(re.findall(pattern, page.read_text("utf-8"), re.MULTILINE | re.DOTALL))


def pages_with(language):
    pages = [page for page in PAGES if blocks(page, language)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@pages_with("python")
def test_python_blocks(page):
    """A page's blocks are one program."""
    program = blocks(page, "python")
    for optional in {"torch", "dask"} & set(re.findall(r"^import (\w+)", program, re.MULTILINE)):
        pytest.importorskip(optional)
    assert run_python(f"{program}print('finished')").endswith("finished")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="the commands are for a POSIX shell")
@pages_with("sh")
def test_shell_blocks(page, tmp_path):
    for folder in ("benchmarks", "examples"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    shutil.copy(ROOT / "examples/my_rung.py", tmp_path)
    (tmp_path / "package").mkdir()
    for program in ("script.py", "package/module.py"):
        (tmp_path / program).write_text("import sys; assert sys.argv[1] == 'its'")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    for line in blocks(page, "sh").replace("\\\n", " ").splitlines():
        if not SET_UP.match(line):
            done = subprocess.run(line, shell=True, cwd=tmp_path, env=os.environ | {"PATH": path})
            assert done.returncode == 0, line


def test_no_block_escapes_the_tests_above():
    fences = {line for page in PAGES for line in re.findall(r"(?m)^```.*", page.read_text("utf-8"))}
    assert fences == {"```", "```python", "```sh", "```text"}


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text("utf-8"))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    prose = re.sub(r"(?s)```.*?```", "", page.read_text("utf-8"))
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)
