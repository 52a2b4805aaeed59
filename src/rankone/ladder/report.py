"""One climb of the ladder: its measurements, and the rows and panels that they are shown in."""

import csv
import io
import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from itertools import cycle
from pathlib import Path

import rankone
from rankone.bench import limits
from rankone.codegen.targets import chosen_target, cpu_name
from rankone.ladder.learner import measure_file
from rankone.ladder.lesson import paragraphs
from rankone.ladder.measure import NOISE, Point, Result, measure_numpy, measure_rung
from rankone.ladder.rung import TOP_RUNG, rungs

# Columns this many doubles apart share a sixteenth of the sets of a usual L1 cache, or fewer.
_CONFLICTING_SIZE = 128
_FIRST_TO_PACK = 13
STAGES = {
    "Dot products": range(6),
    "A tile in registers": range(6, 12),
    "The caches": range(12, 15),
    "The whole CPU": range(15, TOP_RUNG + 1),
}
# Told apart by readers with any common colour blindness (Okabe and Ito's palette).
_COLOURS = "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#777777"


@dataclass(frozen=True)
class Row:
    """A result at one size."""

    result: Result
    size: int
    point: Point
    share: float  # of the peak of the cores that it may use
    gain: float | None  # over the rung below, if that was timed at this size
    is_disturbed: bool  # the machine was busy while this or the rung below was timed

    @property
    def gain_text(self) -> str:
        if self.gain is None:
            return ""
        if self.is_disturbed:
            return f"{self.gain:.2f}x?"
        return "none" if abs(self.gain - 1) < NOISE else f"{self.gain:.2f}x"

    @property
    def error_text(self) -> str:
        return f"{self.point.error:.0e}" if self.point.error else "0"

    @property
    def why_no_gain(self) -> str | None:
        """What the lesson says to expect, if this rung is no faster than the one below."""
        if self.gain is None or self.is_disturbed or self.gain >= 1 + NOISE:
            return None
        return paragraphs(rungs[int(self.result.name)])[-1].text


def _listed(rows: list[Row]) -> str:
    """Such as "rungs 0, 1 and mine.py"."""
    *names, last = dict.fromkeys(row.result.name for row in rows)
    kind = "rung " if last.isdecimal() else ""
    if not names:
        return f"{kind}{last}"
    return f"{'rungs ' if names[0].isdecimal() else ''}{', '.join(names)} and {last}"


@dataclass(frozen=True)
class Report:
    cpu: str
    target: str
    sizes: Sequence[int]
    peaks: dict[int, float]  # GFLOP/s by number of threads
    ladder: list[Result]
    learners: list[Result]
    numpy: list[Result]

    @property
    def results(self) -> list[Result]:
        return [*self.ladder, *self.learners, *self.numpy]

    @property
    def failures(self) -> list[Result]:
        return [result for result in self.results if result.failure]

    @property
    def heading(self) -> str:
        return f"C += A·B in float64 on {self.cpu} ({self.target})"

    def row(self, result: Result, size: int) -> Row:
        point = result.points[size]
        steps = {str(int(below.name) + 1): below.points for below in self.ladder}
        below = steps.get(result.name, {}).get(size) if result in self.ladder else None
        gain = point.gflops / below.gflops if below else None
        is_disturbed = bool(point.busy or (below and below.busy))
        share = point.gflops / self.peaks[result.threads]
        return Row(result, size, point, share, gain, is_disturbed)

    @property
    def rows(self) -> list[Row]:
        """Each result at the largest size that it ran."""
        return [self.row(result, max(result.points)) for result in self.results if result.points]

    @property
    def cautions(self) -> list[str]:
        """Why some rows may be slower than their code deserves."""
        found = []
        if busy := [row for row in self.rows if row.point.busy]:
            found.append(
                f"The machine was busy while it timed {_listed(busy)}: up to "
                f"{max(row.point.busy for row in busy):.0%} of the time went on waiting for a CPU. "
                "Those speeds may be too low, and a gain marked ? may be false. Run it again when "
                "the machine is idle."
            )
        unpacked = [x for x in self.ladder if int(x.name) < _FIRST_TO_PACK] + self.learners
        rows = [row for row in self.rows if row.result in unpacked]
        for size in sorted({row.size for row in rows if row.size % _CONFLICTING_SIZE == 0}):
            found.append(
                f"The table shows {_listed([row for row in rows if row.size == size])} at "
                f"n={size}. Powers of two and their multiples are the worst case for a rung that "
                "doesn't pack A, as the elements of a row then compete for a few cache sets. "
                f"Compare with `--sizes {size - 8}`."
            )
        return found

    def rank(self, learner: Result) -> str:
        """Where a learner's rung stands among ours."""
        size = max(learner.points)
        speeds = sorted((x.points[size].gflops, x.name) for x in self.ladder if size in x.points)
        own = learner.points[size].gflops
        slower = [f"faster than rung {name}" for speed, name in speeds if speed < own]
        faster = [f"slower than rung {name}" for speed, name in speeds if speed >= own]
        place = f"ranks {len(faster) + 1} of {len(speeds) + 1} at n={size}"
        return ", ".join([f"{learner.name} is right, and {place}", *slower[-1:], *faster[:1]]) + "."

    @property
    def panels(self) -> dict[str, list[tuple[Result, str]]]:
        """Results and their colours, few enough at a time to be told apart on a chart."""
        groups = {
            stage: [result for result in self.ladder if int(result.name) in numbers]
            for stage, numbers in STAGES.items()
        }
        groups["The whole CPU"] += [*self.numpy, *self.learners]
        timed = {stage: [x for x in results if x.points] for stage, results in groups.items()}
        return {stage: list(zip(lines, cycle(_COLOURS))) for stage, lines in timed.items() if lines}

    def records(self) -> list[dict[str, object]]:
        """A flat record for each rung and size that was timed, and for each failure."""
        rows = [self.row(result, size) for result in self.results for size in result.points]
        timed = [
            {
                "rung": row.result.name,
                "title": row.result.title,
                "threads": row.result.threads,
                "size": row.size,
                **asdict(row.point),
                "share_of_peak": row.share,
                "gain": row.gain,
            }
            for row in rows
        ]
        return [*timed, *({"rung": x.name, "failure": x.failure} for x in self.failures)]

    def as_json(self) -> str:
        machine = {"cpu": self.cpu, "target": self.target, "peak_gflops_by_threads": self.peaks}
        return json.dumps({**machine, "results": self.records()}, indent=2) + "\n"

    def as_csv(self) -> str:
        records, text = self.records(), io.StringIO()
        writer = csv.DictWriter(text, list({**records[0], "failure": ""}), lineterminator="\n")
        writer.writeheader()
        writer.writerows(records)
        return text.getvalue()


def climb(
    numbers: Sequence[int],
    files: Sequence[Path],
    sizes: Sequence[int],
    budget: float,
    starting: Callable[[str], object] = id,
) -> Report:
    """Check and time. `starting` hears of each file and rung, and then of NumPy."""
    target = chosen_target()
    most = rankone.get_num_threads() if TOP_RUNG in numbers else 1
    peaks = {threads: limits.fma_peak("float64", threads) / 1e9 for threads in sorted({1, most})}
    learners, ladder = [], []
    for path in files:
        starting(path.name)
        learners.append(measure_file(path, sizes, budget))
    for number in numbers:
        starting(f"rung {number}: {rungs[number].title}")
        ladder.append(measure_rung(rungs[number], sizes, budget, most if number == TOP_RUNG else 1))
    starting("NumPy")
    numpy = [measure_numpy(sizes, budget, threads) for threads in peaks]
    for threads, peak in peaks.items():  # again, in case the machine was busy the first time
        peaks[threads] = max(peak, limits.fma_peak("float64", threads) / 1e9)
    return Report(cpu_name(), target.name, sizes, peaks, ladder, learners, numpy)
