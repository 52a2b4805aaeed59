"""A run as tables, and as a chart."""

from pathlib import Path

from rich.console import Group
from rich.table import Column, Table
from rich.text import Text

from rankone.bench.results import OURS, Machine, Result, Run

# Ratios this near to 1 are a tie on most machines, and get no colour.
_NOISE = 1.03


def duration(seconds: float) -> str:
    units = [(1, "s"), (1e-3, "ms"), (1e-6, "us"), (1e-9, "ns")]
    size, name = next((unit for unit in units if seconds >= unit[0] * 0.9995), units[-1])
    return f"{seconds / size:.3g} {name}"


def _ratio(speedup: float | None) -> Text:
    if speedup is None:
        return Text("-")
    style = "green" if speedup > _NOISE else "red" if speedup < 1 / _NOISE else ""
    return Text(f"{speedup:.{2 if speedup < 100 else 0}f}x", style)


def _table(*headers: str) -> Table:
    """A header that starts with > is over figures."""
    columns = [
        Column(header[1:], justify="right", no_wrap=True)
        if header.startswith(">")
        else Column(header, overflow="fold")
        for header in headers
    ]
    return Table(*columns, box=None, padding=(0, 1, 0, 0), pad_edge=False)


def _figures(result: Result, machine: Machine) -> list[Text | str]:
    if not result.correct:
        return [Text("WRONG", "bold red")]
    seconds, share = result.seconds[OURS], result.share_of_limit(machine)
    return [
        duration(seconds),
        f"{result.operations / seconds / 1e9:.1f}",
        f"{share[0]:.0%} {share[1]}" if share else "-",
        _ratio(result.speedup("numpy")),
        _ratio(result.speedup()),
        result.fastest_peer,
    ]


def _heading(run: Run) -> str:
    machine = run.machine
    seed = "" if run.seed is None else f", seed {run.seed}"
    threads = f"{machine.threads} thread{'s' * (machine.threads > 1)}"
    return f"{machine.cpu}, target {machine.target}, {threads}{seed}; NumPy {machine.numpy}"


def tables(run: Run) -> Group:
    peaks = ", ".join(f"{peak / 1e9:.1f} in {real}" for real, peak in run.machine.peak.items())
    limits = f"FMA peak, GFLOP/s: {peaks}. Memory: {run.machine.bandwidth / 1e9:.1f} GB/s.\n"

    cases = _table("case", "dtype", ">time", ">GOP/s", ">limit", ">vs NumPy", ">vs best", "peer")
    for group, results in run.groups.items():
        cases.add_row(Text(group, "bold"))
        for result in results:
            label = Text(f"{'?' if result.disturbed else ' '}{result.label}")
            cases.add_row(label, result.dtype, *_figures(result, run.machine))

    means = _table("geometric means", ">cases", ">vs NumPy", ">vs best", ">worst")
    for group, summary in run.summaries.items():
        ratios = summary.over_numpy, summary.over_fastest, summary.worst
        means.add_row(Text(group), str(summary.cases), *map(_ratio, ratios))

    verdicts = [
        Text(f"{name} gave a wrong answer, and has no time: {result.dtype} {result.label}", "red")
        for result in run.results
        for name in result.wrong
    ] or [Text("Every answer was checked, and was right.")]
    if any(result.disturbed for result in run.results):
        warning = "Cases marked ? had to share their cores, so their figures may be far off."
        verdicts.append(Text(warning, "yellow"))
    return Group(Text(_heading(run)), Text(limits), cases, "", means, "", *verdicts)


def plot(run: Run, path: Path) -> None:
    """A bar for each case, from 1 to its speed-up over the fastest peer."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 1.5 + 0.2 * len(run.results)), layout="constrained")
    axes = figure.subplots()
    labels: list[str] = []
    for group, results in run.groups.items():
        rows = range(len(labels), len(labels) + len(results))
        speedups = [result.speedup() for result in results]
        bars = axes.barh(rows, [(speedup or 1) - 1 for speedup in speedups], left=1, label=group)
        notes = [
            f"{_ratio(speedup)} {result.fastest_peer}" if speedup else "WRONG"
            for speedup, result in zip(speedups, results, strict=True)
        ]
        axes.bar_label(bars, notes, padding=3, fontsize=7)
        labels += [f"{result.label} {result.dtype}" for result in results]
    every = [1, *(result.speedup() or 1 for result in run.results)]
    axes.set_xscale("log", base=2)
    axes.set(xlim=(min(every) / 2, max(every) * 2), ylim=(len(labels), -1))
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_yticks(range(len(labels)), labels, fontsize=7)
    axes.set_xlabel("rankone's speed over the fastest peer's")
    axes.axvline(1, color="black", linewidth=0.8)
    figure.suptitle(_heading(run), fontsize=9)
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize=8)
    figure.savefig(path, dpi=130)
