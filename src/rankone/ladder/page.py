"""The report and the lessons as one HTML page that needs nothing else."""

import re

from jinja2 import Environment, PackageLoader, StrictUndefined
from latex2mathml.converter import convert
from markupsafe import Markup, escape
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name

from rankone.bench import limits
from rankone.codegen.targets import chosen_target
from rankone.ladder import pictures
from rankone.ladder.counts import DEPTHS, intensity
from rankone.ladder.lesson import lesson
from rankone.ladder.report import Report
from rankone.ladder.rung import rungs

_IN_L1 = 16 << 10  # bytes that fit in any L1 data cache
# Formulas are written to be read as plain text too. These make them LaTeX.
_TO_LATEX = {
    r"(?<![_{\w])[a-z][A-Za-z]{2,}(?<!mnk)\b": r"{\\text{\g<0>}}",
    "∑": r"\\sum ",
    "←": r"\\leftarrow ",
    "≤": r"\\le ",
    "≈": r"\\approx ",
    "×": r"\\times ",
    "·": r"\\cdot ",
    "⊙": r"\\odot ",
    ":": "{:}",
    r"[()\[\]]": r"{\g<0>}",
}


def _formula(text: str) -> Markup:
    """MathML for each clause, so that a narrow page can break between them."""
    clauses = text.split("    ")
    for pattern, replacement in _TO_LATEX.items():
        clauses = [re.sub(pattern, replacement, clause) for clause in clauses]
    mathml = "".join(convert(clause, display="block") for clause in clauses)
    return Markup(re.sub(r' xmlns="[^"]*"', "", mathml))


def _prose(text: str) -> Markup:
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(text))))


def _listing(code: str, language: str) -> Markup:
    return Markup(highlight(code, get_lexer_by_name(language), HtmlFormatter(nowrap=True)))


def page(report: Report) -> str:
    target = chosen_target()
    templates = Environment(
        loader=PackageLoader("rankone.ladder"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(formula=_formula, prose=_prose, listing=_listing)
    shown = {result.name: rungs[int(result.name)] for result in report.ladder}
    return templates.get_template("page.html").render(
        report=report,
        rows={row.result.name: row for row in report.rows if row.result in report.ladder},
        rungs=shown,
        lessons=[lesson(int(name), target) for name in shown],
        grids={name: pictures.memory_grids(rung, target) for name, rung in shown.items()},
        intensities={name: intensity(rung, target) for name, rung in shown.items()},
        bandwidths={
            "L1 cache": _IN_L1 / limits.stream_time(_IN_L1, 0) / 1e9,
            "main memory": limits.bandwidth() / 1e9,
        },
        pictures=pictures,
        depths=DEPTHS,
    )
