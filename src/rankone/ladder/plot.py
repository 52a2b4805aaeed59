"""GFLOP/s against size as an image, one panel for each stage of the climb."""

from pathlib import Path

from matplotlib.figure import Figure

from rankone.ladder.report import Report


def save_plot(report: Report, path: Path) -> None:
    panels = report.panels
    columns = min(2, len(panels))
    rows = -(-len(panels) // columns)
    figure = Figure(figsize=(5.5 * columns, 4.2 * rows), layout="constrained")
    figure.suptitle(report.heading, fontweight="bold")
    for place, (stage, lines) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(rows, columns, place)
        for result, colour in lines:
            speeds = [point.gflops for point in result.points.values()]
            style = "--" if result in report.numpy else ".-"
            label = f"{result.name}  {result.title}".replace("$", r"\$")
            axes.plot(list(result.points), speeds, style, color=colour, label=f" {label}")
        axes.set_title(stage, loc="left")
        axes.set(xlabel="m = n = k", ylabel="GFLOP/s")
        axes.set_xlim(left=0)
        axes.set_ylim(bottom=0)
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
        below = (0.5, -0.17)
        axes.legend(loc="upper center", bbox_to_anchor=below, ncols=2, frameon=False, fontsize=9)
    figure.savefig(path, dpi=150)
