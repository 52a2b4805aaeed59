import re
from pathlib import Path

import pytest

from rankone.cli import main
from rankone.ladder import rungs

HEAD = "from rankone.ladder import *\ndef multiply(m, n, k, a, b, c):\n"
EACH = " for j in loop(n):\n  for i in loop(m):\n"


def explained(capsys, rung):
    assert main(["explain", rung]) == 0
    return capsys.readouterr().out


@pytest.mark.parametrize("number", range(19))
def test_every_rung_is_explained(capsys, number):
    text = explained(capsys, str(number))
    for part in (f"Rung {number}: ", "Expect ", "def ", "LBB", "loads of A", "spills"):
        assert part in text
    assert ("What changed" in text) == (number > 0)


def test_rung_8(capsys):
    text = explained(capsys, "8")
    assert re.search(r"^-\s+c\[r, s\] = multiply_add", text, re.M)
    assert re.search(r"^\+\s+sums\[r, s\].set\(multiply_add", text, re.M)
    assert re.search(r"loads of A +32 +64 +4k", text)
    assert explained(capsys, " Optim8 ") == text


def mine(tmp_path, source):
    (tmp_path / "mine.py").write_text(source, encoding="utf-8")
    return str(tmp_path / "mine.py")


def test_a_copy_of_a_rung_has_its_assembly_spills_and_counts(capsys, tmp_path):
    path = mine(tmp_path, Path(rungs[8].module.__file__).read_text(encoding="utf-8"))
    theirs, ours = explained(capsys, path), explained(capsys, "8")
    assert theirs.startswith("Rung mine.py: The tile in registers")
    assert theirs.count("Expect a gain") == 1
    assert "def kernel" in theirs
    assert "spills and reloads" in theirs
    assert theirs.partition("The hot loop")[2] == ours.partition("The hot loop")[2]


@pytest.mark.parametrize(
    ("body", "rows"),
    [
        (
            "   for p in loop(k, unroll=3):\n    c[i, j] += a[i, p] * b[p, j]",
            ["k=24 +k=48", "loop trips +8 +16 +k/3", "multiply-adds a trip +3 +3 +3"],
        ),
        (
            "   for p in loop(0, k, 32):\n    for q in range(32):\n"
            "     c[i, j] += a[i, p + q] * b[p + q, j]\nTILE = 1, 1, 32",
            ["k=32 +k=64", "loads of A +32 +64 +k "],
        ),
        (
            "   with buffer(1) as s:\n    s[0] = 0.0\n    for p in loop(k):\n"
            "     s[0] += a[i, p] * b[p, j]\n    c[i, j] += s[0]",
            [r"other loads and stores +18 +34 +2k \+ 2", "copies to pack B +0 +0 +0"],
        ),
        (
            "   for p in loop(k):\n    step(a.at(i, p), b.at(p, j), c.at(i, j))\n"
            "@routine\ndef step(a, b, c):\n c[0, 0] += a[0, 0] * b[0, 0]",
            ["multiply-adds +8 +16 +k ", "lanes in each +1"],
        ),
    ],
)
def test_a_learners_counts(capsys, tmp_path, body, rows):
    text = explained(capsys, mine(tmp_path, HEAD + EACH + body))
    assert [row for row in rows if not re.search(row, text)] == []


def test_a_wrong_rung_is_not_explained(capsys, tmp_path):
    assert main(["explain", mine(tmp_path, HEAD + " pass")]) == 1
    out, err = capsys.readouterr()
    assert not out
    assert err.startswith("rung mine.py: wrong at m=1, n=1, k=1")


def test_a_missing_file_is_one_line(capsys):
    assert main(["explain", "absent.py"]) == 1
    assert capsys.readouterr().err == "rankone: error: no file 'absent.py'\n"


@pytest.mark.parametrize("rung", ["19", "-1", "eight", "", "7-8"])
def test_an_unknown_rung_is_one_line(capsys, rung):
    assert main(["explain", rung]) == 1
    assert re.fullmatch(r"rankone: error: no rung .*0 to 18.*\n", capsys.readouterr().err)
