"""Check and time products beside NumPy, as a share of what this machine can do."""

import json
import math
import re
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterable, Mapping

import numpy as np

from rankone.bench import harness, report
from rankone.bench.cases import Case, Peers, Shape, Sizes, Suite
from rankone.bench.products import multiply_adds, named_dtype, product_case
from rankone.bench.suites import SUITES
from rankone.cli.shared import console, output_path, plot_path, progress
from rankone.kernels.numbers.elements import ELEMENTS

_STANDARD_OUTPUT = "-"
_SIZES = r"\d+([x,]\d+)*,?"


def add_arguments(parser: ArgumentParser) -> None:
    add, what = parser.add_argument, parser.add_mutually_exclusive_group()
    what.add_argument("--suite", type=_tidy, choices=SUITES, help="default: quick")
    what.add_argument(
        "--shape",
        nargs="+",
        action="extend",
        help="your own products: N, MxKxN, or two shapes such as 1000x3x3@3x1",
    )
    add("--dtype", type=words, help="dtypes for --shape (default: float64), or to keep of a suite")
    add(
        "--layout",
        type=lambda text: text.strip().upper(),
        choices=[a + b for a in "NTS" for b in "NTS"],
        metavar="XY",
        help="for --shape, a letter for each operand: N C order, T transposed, S sliced",
    )
    add("--group", type=words, help="the groups to keep of a suite, such as tiny,stacks")
    add("--threads", type=int, default=1, help="for every contender (default: 1)")
    add("--seed", type=int, help="draw fresh shapes for each class of case")
    add(
        "--budget",
        type=float,
        default=harness.Settings.budget,
        metavar="SECONDS",
        help=f"for each contender in each of {harness.ROUNDS} rounds (default: %(default)s)",
    )
    add("--accelerate", action="store_true", help="time products as a @ b under accelerate()")
    add(
        "--json",
        nargs="?",
        const=_STANDARD_OUTPUT,
        metavar="FILE",
        help="write every time to FILE, or without one, in place of the tables",
    )
    add("--plot", metavar="FILE", help="draw the speed-ups to a .png, .svg or .pdf")


def _tidy(text: str) -> str:
    return text.strip().lower()


def words(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _operand_shapes(text: str) -> tuple[Shape, Shape]:
    bare = re.sub(r"\s*([x,@])\s*", r"\1", _tidy(re.sub(r"[()]", "", text)).replace("×", "x"))
    if re.fullmatch(f"{_SIZES}(@{_SIZES})?", bare):
        match [tuple(map(int, re.findall(r"\d+", side))) for side in bare.split("@")]:
            case sides if any(0 in side for side in sides):
                raise ValueError(f"the shape {text!r} is empty, so there is nothing to time")
            case [(n,)]:
                return (n, n), (n, n)
            case [(m, k, n)]:
                return (m, k), (k, n)
            case [a, b]:
                multiply_adds(a, b)  # raises if they don't fit together
                return a, b
    raise ValueError(f"{text!r} is not a shape: write N, MxKxN, or two such as 1000x3x3@3x1")


def _dtype_name(text: str) -> str:
    try:
        dtype = named_dtype(_tidy(text))
    except ImportError:
        raise ValueError("bfloat16 needs ml_dtypes: pip install ml_dtypes") from None
    except (TypeError, SyntaxError):
        dtype = np.dtype(object)
    if dtype.name not in ELEMENTS:
        raise ValueError(f"{text!r} is not a dtype that rankone multiplies, such as float32")
    return dtype.name


def _keep(cases: list[Case], field: str, wanted: Iterable[str]) -> list[Case]:
    present, kept = dict.fromkeys(getattr(case, field) for case in cases), list(wanted)
    for name in kept:
        if name not in present:
            raise ValueError(f"no case has the {field} {name!r}; there are {', '.join(present)}")
    return [case for case in cases if not kept or getattr(case, field) in kept]


def _chosen_cases(arguments: Namespace, suites: Mapping[str, Suite]) -> list[Case]:
    dtypes = [_dtype_name(text) for text in arguments.dtype or []]
    if arguments.shape:
        cases = [
            product_case("yours", *_operand_shapes(text), dtype, arguments.layout or "NN")
            for text in arguments.shape
            for dtype in dtypes or ["float64"]
        ]
    elif arguments.layout:
        raise ValueError("--layout goes with --shape; a suite has its own layouts")
    else:
        cases = list(suites[arguments.suite or "quick"](Sizes(arguments.seed)))
    return _keep(_keep(cases, "group", map(_tidy, arguments.group or [])), "dtype", dtypes)


def _settings(arguments: Namespace) -> harness.Settings:
    if arguments.threads < 1:
        raise ValueError(f"--threads must be at least 1, not {arguments.threads}")
    if (arguments.seed or 0) < 0:
        raise ValueError(f"--seed must be at least 0, not {arguments.seed}")
    if not 0 < arguments.budget < math.inf:
        raise ValueError(f"--budget must be a positive number of seconds, not {arguments.budget}")
    return harness.Settings(
        arguments.threads, arguments.seed, arguments.budget, arguments.accelerate
    )


def run(
    arguments: Namespace,
    suites: Mapping[str, Suite] = SUITES,
    load_peers: Callable[[], Peers] = dict,
) -> int:
    settings, cases = _settings(arguments), _chosen_cases(arguments, suites)
    printing_json = arguments.json == _STANDARD_OUTPUT
    json_file = None if printing_json else output_path(arguments.json)
    plot_file, peers = plot_path(arguments.plot), load_peers()

    with progress(len(cases)) as announce:
        measured = harness.measure(cases, peers, settings, announce)

    as_json = json.dumps(measured.as_json(), indent=2)
    if json_file:
        json_file.write_text(as_json + "\n")
    if plot_file:
        report.plot(measured, plot_file)
    if printing_json:
        print(as_json)
    else:
        console().print(report.tables(measured))
    return 0 if all(result.correct for result in measured.results) else 1
