"""Check and time every rung from the triple loop to the library, and any of your own."""

import argparse
import re
import sys
from contextlib import suppress
from pathlib import Path

from rich.bar import Bar
from rich.table import Table

from rankone.cli.shared import console, output_path, plot_path, progress
from rankone.ladder.page import page
from rankone.ladder.report import Report, climb
from rankone.ladder.rung import TOP_RUNG, rung_number

# Multiples of 48 are whole tiles for nearly every rung. 512 is there for its cache conflicts.
_SIZES = "48,96,192,336,512,720,1000"
# The operands, the result and the reference then take 13 GB.
_LARGEST_SIZE = 20_000
_LONGEST_BUDGET = 24 * 3600


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="*", metavar="FILE.py", help="a rung of your own")
    parser.add_argument("--rungs", default=f"0-{TOP_RUNG}", help="such as 5, optim5 or 0,7-14")
    parser.add_argument("--sizes", default=_SIZES, help="of square matrices (default %(default)s)")
    parser.add_argument(
        "--budget",
        default="3",
        metavar="SECONDS",
        help="skip a product that would take longer than this (default %(default)s)",
    )
    formats = parser.add_mutually_exclusive_group()
    formats.add_argument("--json", action="store_true", help="print every timing as JSON")
    formats.add_argument("--csv", action="store_true", help="print every timing as CSV")
    parser.add_argument("--plot", metavar="FILE", help="draw GFLOP/s against size")
    parser.add_argument("--html", metavar="FILE", help="write the charts and lessons as one page")


def _items(text: str) -> list[str]:
    """What commas or spaces separate. An empty list is one empty item, which is then refused."""
    return re.findall(r"[^,\s]+", text) or [""]


def _rungs(text: str) -> list[int]:
    numbers: set[int] = set()
    for item in _items(re.sub(r"\s*[-–]\s*", "-", text)):
        ends = item.split("-", 1) if re.fullmatch(r"\w+-\w+", item) else [item]
        numbers.update(range(min(map(rung_number, ends)), max(map(rung_number, ends)) + 1))
    return sorted(numbers)


def _size(text: str) -> int:
    if not (text.isdecimal() and 1 <= int(text) <= _LARGEST_SIZE):
        raise ValueError(f"a size is a whole number from 1 to {_LARGEST_SIZE}, not {text!r}")
    return int(text)


def _budget(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) <= _LONGEST_BUDGET:
            return float(text)
    raise ValueError(f"the budget is a number of seconds, over 0 and up to a day, not {text!r}")


def _rung_file(name: str) -> Path:
    path = Path(name).expanduser()
    if not path.is_file():
        raise ValueError(f"no file {name!r}; to choose among the built-in rungs, use --rungs")
    return path.resolve()


def _table(report: Report) -> Table:
    table = Table(box=None, pad_edge=False, expand=True)
    table.add_column("rung", justify="right", overflow="fold")
    table.add_column("", no_wrap=True, max_width=26)
    for heading in ("GFLOP/s", "peak", "gain", "error"):
        table.add_column(heading, justify="right", no_wrap=True)
    table.add_column("", ratio=1)
    longest = max(*report.peaks.values(), *(row.point.gflops for row in report.rows), 0)
    for row in report.rows:
        result, gflops = row.result, row.point.gflops
        table.add_row(
            result.name,
            result.title if row.size == report.sizes[-1] else f"(n={row.size}) {result.title}",
            f"{gflops:.2f}",
            f"{row.share:.0%}",
            row.gain_text,
            row.error_text,
            Bar(longest, 0, gflops, color="cyan" if result in report.ladder else "yellow"),
        )
    for threads, peak in report.peaks.items():
        cores = "one core" if threads == 1 else f"{threads} threads"
        bar = Bar(longest, 0, peak, color="bright_black")
        table.add_row("peak", f"measured, {cores}", f"{peak:.2f}", "100%", "", "", bar)
    return table


def _show(report: Report) -> None:
    output = console()
    output.print(f"{report.heading}, n={report.sizes[-1]}\n", style="bold")
    output.print(_table(report))
    if any(row.size < report.sizes[-1] for row in report.rows):
        output.print("\n(n=…) is the largest size that ran within --budget.", style="dim")
    for caution in report.cautions:
        output.print(f"\n{caution}", style="yellow")
    reasons = Table.grid(padding=(0, 2))
    reasons.add_column(justify="right", width=4)
    for row in report.rows:
        if row.why_no_gain:
            reasons.add_row(row.result.name, row.why_no_gain)
    if reasons.row_count:
        output.print("\nThe steps that gained nothing here, and what their lessons say:", reasons)
    for learner in report.learners:
        if learner.points:
            output.print(f"\n{report.rank(learner)}", style="bold")
    output.print("\n`rankone explain 8` shows a rung's lesson, source and assembly.", style="dim")


def run(arguments: argparse.Namespace) -> int:
    numbers, budget = _rungs(arguments.rungs), _budget(arguments.budget)
    sizes = sorted(set(map(_size, _items(arguments.sizes))))
    files = list(map(_rung_file, arguments.files))
    plot, html = plot_path(arguments.plot), output_path(arguments.html)
    if html and html.suffix.lower() == ".py":  # a rung of one's own, taken for the option's value
        raise ValueError(f"--html would overwrite the Python file {html}: name a page, as a.html")
    with progress(len(files) + len(numbers) + 1) as starting:
        report = climb(numbers, files, sizes, budget, starting)
    if arguments.json or arguments.csv:
        print(report.as_json() if arguments.json else report.as_csv(), end="")
    else:
        _show(report)
    for result in report.failures:
        print(f"rung {result.name}: {result.failure}", file=sys.stderr)
    if plot:
        from rankone.ladder.plot import save_plot  # matplotlib is optional

        save_plot(report, plot)
    if html:
        html.write_text(page(report), encoding="utf-8")
    return 1 if report.failures else 0
