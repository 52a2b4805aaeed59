"""Show a rung of the ladder, or your own: its lesson, source, change, assembly and counts."""

import argparse
import sys
from pathlib import Path

from rich.columns import Columns
from rich.padding import Padding
from rich.rule import Rule
from rich.syntax import Syntax
from rich.table import Table
from rich.text import Text

from rankone.cli.shared import console
from rankone.codegen.targets import chosen_target
from rankone.ladder.learner import Failure, explain_file
from rankone.ladder.lesson import Lesson, lesson
from rankone.ladder.rung import TOP_RUNG, rung_number

_PROSE_WIDTH = 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("rung", help=f"0 to {TOP_RUNG}, such as 8 or optim8, or your FILE.py")


def _tables(shown: Lesson) -> Columns:
    written = Table(f"As written, one {shown.tile.rows}x{shown.tile.columns} tile", box=None)
    for heading in [*(f"k={depth}" for depth in shown.depths), "in k"]:
        written.add_column(heading, justify="right")
    for name, count in shown.counts.items():
        written.add_row(name, *map(str, count.at_depths), str(count))
    compiled = Table("As compiled, one trip", box=None)
    compiled.add_column(justify="right")
    for name, number in shown.hot_loop.summary.items():
        compiled.add_row(name, str(number))
    return Columns([written, compiled], padding=(1, 6))


def _lesson(name: str) -> Lesson:
    path = Path(name).expanduser()
    if path.suffix.lower() != ".py":
        return lesson(rung_number(name), chosen_target())
    if not path.is_file():
        raise ValueError(f"no file {name!r}")
    return explain_file(path.resolve())


def run(arguments: argparse.Namespace) -> int:
    target, output = chosen_target(), console()
    try:
        shown = _lesson(arguments.rung)
    except Failure as failure:
        print(f"rung {Path(arguments.rung).name}: {failure}", file=sys.stderr)
        return 1
    output.width = min(output.width, _PROSE_WIDTH)
    output.print(f"Rung {shown.name}: {shown.title}".removesuffix(": "), style="bold")
    for paragraph in shown.paragraphs:
        text = Text(paragraph.text, "cyan" if paragraph.is_formula else "")
        output.print(Padding(text, (1, 0, 0, 4 * paragraph.is_formula), expand=False))
    for heading, code, language in [
        ("Source", shown.source, "python"),
        ("What changed", shown.change, "diff"),
        (f"The hot loop on {target.name}", shown.hot_loop.text, "gas"),
    ]:
        if code:
            listing = Syntax(code, language, theme="ansi_dark", word_wrap=True)
            output.print("", Rule(heading, align="left", style="dim"), listing)
    output.print("", Rule("Counts (a vector counts once)", align="left", style="dim"))
    output.print(_tables(shown))
    return 0
