import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import rankone
from rankone.bench import harness
from rankone.cli import main


def bench(*arguments):
    return main(["bench", "--budget", "1e-4", *map(str, arguments)])


def test_tables_json_and_plot(tmp_path, capsys):
    data, chart = tmp_path / "run.json", tmp_path / "run.svg"
    assert bench("--shape", "5x6x7", "--threads", 2, "--json", data, "--plot", chart) == 0
    printed, run = capsys.readouterr().out, json.loads(data.read_text())
    assert "(5,6)@(6,7)" in printed
    assert f"2 threads; NumPy {np.__version__} on " in printed
    assert max(map(len, printed.splitlines())) <= 100
    assert run["results"][0]["operations"] == 2 * 5 * 6 * 7
    assert set(run["results"][0]["seconds"]) == {"rankone", "numpy", "ndarray.dot"}
    assert "(5,6)@(6,7) float64" in chart.read_text()


def test_shapes_and_dtypes_as_people_write_them(capsys):
    shapes = ["4", " 2 X 3 x 4", "2,3,4", "(9, 2, 3) @ (3,)"]
    assert bench("--shape", *shapes, "--dtype", " Float32", "--layout", "ts", "--json") == 0
    results = json.loads(capsys.readouterr().out)["results"]
    assert [(result["label"], result["dtype"]) for result in results] == [
        (f"{label} TS", "float32")
        for label in ["(4,4)@(4,4)", "(2,3)@(3,4)", "(2,3)@(3,4)", "(9,2,3)@(3)"]
    ]


def test_group_and_dtype_keep_part_of_a_suite(capsys):
    assert bench("--suite", "Shapes", "--group", "Tiny, small", "--dtype", "f4", "--json") == 0
    results = json.loads(capsys.readouterr().out)["results"]
    kept = {(result["group"], result["dtype"]) for result in results}
    assert kept == {("tiny", "float32"), ("small", "float32")}


def test_a_wrong_product_fails_the_command(monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(rankone, "matmul", lambda a, b: (a @ b).T)
    assert bench("--shape", 5, "--plot", tmp_path / "run.png") == 1
    assert "WRONG" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--shape 3x4", "'3x4' is not a shape"),
        ("--shape 1.5", "'1.5' is not a shape"),
        ("--shape 3x0x3", "is empty"),
        ("--shape 3x4@5x6", "4 columns against 5 rows"),
        ("--shape 2x3x3@4x3x3", "broadcast"),
        ("--shape 3 --dtype object", "'object' is not a dtype"),
        ("--shape 3 --dtype [red]", "'[red]' is not a dtype"),
        ("--layout NT", "--layout goes with --shape"),
        ("--suite shapes --group huge", "there are tiny, small"),
        ("--threads 0", "--threads must be at least 1"),
        ("--seed -1", "--seed must be at least 0"),
        ("--budget nan", "--budget must be a positive"),
        ("--json missing/run.json", "cannot write"),
        ("--json run.json --plot run.txt", "cannot plot to run.txt"),
    ],
)
def test_bad_input_is_one_line_before_any_timing(arguments, cause, monkeypatch, tmp_path, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delattr(harness, "measure")
    assert bench(*arguments.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert list(tmp_path.iterdir()) == []


def test_plot_without_matplotlib_says_what_to_install(monkeypatch, tmp_path, capsys):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert bench("--plot", tmp_path / "run.png") == 1
    assert "pip install matplotlib" in capsys.readouterr().err


def test_ctrl_c_is_quiet_and_keeps_the_old_file(monkeypatch, tmp_path, capsys):
    def interrupted(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(harness, "measure", interrupted)
    (tmp_path / "run.json").write_text("old")
    assert bench("--json", tmp_path / "run.json") == 130
    assert capsys.readouterr() == ("", "")
    assert (tmp_path / "run.json").read_text() == "old"


def test_benchmarks_adds_a_peer_to_the_same_harness():
    pytest.importorskip("onnx")
    pytest.importorskip("onnxruntime")
    options = "--peers onnx --shape 5x6x7 5x6@6 2x5x6@6x7 --layout TS --dtype float32 --json"
    command = [sys.executable, "-m", "benchmarks", *options.split()]
    printed = subprocess.check_output(command, cwd=Path(__file__).parents[2])
    assert ["onnx" in result["seconds"] for result in json.loads(printed)["results"]] == [True] * 3
