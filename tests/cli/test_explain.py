import re

import pytest

from rankone.cli import main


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


@pytest.mark.parametrize("rung", ["19", "-1", "eight", "", "7-8"])
def test_an_unknown_rung_is_one_line(capsys, rung):
    assert main(["explain", rung]) == 1
    assert re.fullmatch(r"rankone: error: no rung .*0 to 18.*\n", capsys.readouterr().err)
