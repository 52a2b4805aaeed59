import csv
import json
import re
from xml.etree import ElementTree

import pytest

from rankone.cli import ladder, main
from rankone.ladder import check


def printed(capsys, *arguments, status=0):
    assert main(["ladder", *map(str, arguments)]) == status
    return capsys.readouterr()


def test_json(capsys):
    text = printed(capsys, "--rungs", "8 - 7, OPTIM0", "--sizes", "9, 4,9", "--json").out
    records = json.loads(text)["results"]
    names = ["0", "7", "8", "NumPy"]
    assert [(x["rung"], x["size"]) for x in records] == [(x, n) for x in names for n in (4, 9)]
    assert all(x["error"] < 1e-14 and x["gflops"] > 0 for x in records)
    assert records[5]["gain"] == records[5]["gflops"] / records[3]["gflops"]


def test_a_failing_rung_is_reported_and_the_rest_still_run(capsys, tmp_path):
    path = tmp_path / "idle.py"
    path.write_text("print('hello')\ndef multiply(*operands): pass")
    out, err = printed(capsys, path, "--rungs", "3", "--sizes", "8", "--csv", status=1)
    rows = list(csv.DictReader(out.splitlines()))
    assert [row["rung"] for row in rows] == ["3", "NumPy", "idle.py"]
    assert rows[2]["failure"].startswith("wrong at m=1, n=1, k=1")
    assert f"rung idle.py: {rows[2]['failure']}" in err


def test_cautions_follow_the_table(capsys):
    assert "rung 11 at n=128. Powers of two" in printed(capsys, "--rungs", 11, "--sizes", 128).out


def test_table_plot_and_page(capsys, monkeypatch, tmp_path):
    monkeypatch.setattr(check, "SHAPES", check.SHAPES[-8:-5])  # the full check has its own tests
    mine, plot, html = (tmp_path / name for name in ("_mine.py", "a.svg", "a.html"))
    title = r"<b>[red]$\x$"
    mine.write_text(f"r'{title}'\nfrom rankone.ladder.steps.optim0 import multiply")
    table = printed(capsys, mine, "--sizes", "24", "--plot", plot, "--html", html).out
    assert re.findall(r"^ *(\d+)  .*%.*\d", table, re.M)[:19] == list(map(str, range(19)))
    assert title in table
    assert re.search(r"_mine.py is right, and ranks \d+ of 20", table)
    assert ElementTree.parse(plot).getroot().tag.endswith("svg")
    assert "_mine.py" in plot.read_text(encoding="utf-8")

    page = html.read_text(encoding="utf-8")
    assert "&lt;b&gt;[red]" in page
    assert "<b>" not in page
    assert "<code>TILE</code>" in page
    assert not re.search(r"<script|<link|src=|url\(|https?:|@import", page)
    sections = page.split('<section id="rung-')[1:]
    assert len(sections) == 19
    for section in sections:
        for part in ("<math", "Accesses to A", "loads of A", "LBB"):
            assert part in section
        assert "\\" not in section  # no LaTeX is left over


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--rungs", "19"], "no rung '19'"),
        (["--rungs", "7-x"], "no rung 'x'"),
        (["--rungs", ""], "no rung ''"),
        (["--sizes", "0"], "not '0'"),
        (["--sizes", "1.5"], "not '1.5'"),
        (["--sizes", "9999999"], "not '9999999'"),
        (["--budget", "nan"], "not 'nan'"),
        (["--html", "absent/a.html"], "cannot write"),
        (["--html", "mine.py"], "Python file"),
        (["--plot", "a.txt"], "cannot plot"),
        (["absent.py"], "no file 'absent.py'"),
    ],
)
def test_bad_arguments_get_one_line_before_any_timing(
    capsys, monkeypatch, tmp_path, arguments, words
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delattr(ladder, "climb")
    out, err = printed(capsys, *arguments, status=1)
    assert (out, err.count("\n"), list(tmp_path.iterdir())) == ("", 1, [])
    assert words in err
