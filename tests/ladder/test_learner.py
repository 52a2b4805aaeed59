import re
from pathlib import Path

import pytest

import rankone.ladder
from rankone.ladder.learner import measure_file

ROOT = Path(__file__).parents[2]
GUIDE = (ROOT / "docs/ladder.md").read_text(encoding="utf-8")
HEAD = "from rankone.ladder import *\ndef multiply(m, n, k, a, b, c):\n"


def measured(tmp_path, source, budget=5):
    path = tmp_path / "mine.py"
    path.write_text(source, encoding="utf-8")
    return measure_file(path, [8], budget)


def test_the_example_is_right():
    result = measure_file(ROOT / "examples/my_rung.py", [8, 50], 5)
    assert (result.failure, list(result.points)) == (None, [8, 50])


def test_the_guides_rung_is_right(tmp_path):
    result = measured(tmp_path, re.findall(r"```python\n(.*?)```", GUIDE, re.S)[-1])
    assert (result.failure, result.title) == (None, "A 2x2 tile")


def test_the_guide_covers_the_whole_vocabulary():
    words = set(re.findall(r"\w+", " ".join(re.findall(r"`+[^`]+`+", GUIDE))))
    assert set(rankone.ladder.__all__) <= words


@pytest.mark.parametrize(
    ("source", "failure"),
    [
        (HEAD + "  c[0, 0] += a[0, 0] * b[0, 0]", r"wrong at m=1, n=1, k=2: C\[0, 0\] is \d+, and"),
        # Arm ignores an address's top byte, and on Windows ctypes may catch the fault.
        (HEAD + "  c[1 << 50, 0] = 1.0", "crashed at m=1, n=1, k=1|access violation"),
        (HEAD + "  if m: pass", "mine.py:3: Python can't test a value"),
        (HEAD + "  pass\nTILE = 0, 4", "two or three positive integers"),
        ("def multiply(:", "SyntaxError"),
        ("", "must define `multiply`"),
    ],
)
def test_failures_are_reported(tmp_path, source, failure):
    result = measured(tmp_path, source)
    assert re.search(failure, result.failure)
    assert not result.points


def test_a_crash_still_gets_the_doubts(tmp_path):
    source = HEAD + "  p = 0\n  for _ in loop(k):\n    p += 1\n  c[p << 50, 0] = 1.0"
    assert "\nmine.py:5: This changes `p`" in measured(tmp_path, source).failure


def test_a_hang_is_stopped(tmp_path):
    source = HEAD + "  for _ in loop(1 << 62):\n    c[0, 0] += a[0, 0]"
    assert measured(tmp_path, source, budget=0.01).failure.startswith("hung at m=1, n=1, k=1")
