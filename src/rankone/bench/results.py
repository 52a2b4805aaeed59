"""What a run found, and the figures that follow from it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from statistics import geometric_mean
from typing import Any

OURS = "rankone"


@dataclass(frozen=True)
class Machine:
    cpu: str
    target: str
    threads: int
    numpy: str
    peak: dict[str, float]  # FLOP/s, by dtype
    bandwidth: float  # bytes a second


@dataclass(frozen=True)
class Result:
    group: str
    label: str
    dtype: str
    operations: int
    real: str | None
    stream_seconds: float | None
    seconds: dict[str, float]  # of each contender whose answer was right
    wrong: list[str]
    disturbed: bool = False  # the threads had to share their cores

    @property
    def correct(self) -> bool:
        return OURS in self.seconds

    @property
    def fastest_peer(self) -> str:
        return min(self.seconds.keys() - {OURS}, key=self.seconds.__getitem__)

    def speedup(self, peer: str | None = None) -> float | None:
        """How many times faster we are than a peer, by default the fastest."""
        theirs = self.seconds.get(peer or self.fastest_peer)
        return theirs / self.seconds[OURS] if theirs and self.correct else None

    def share_of_limit(self, machine: Machine) -> tuple[float, str] | None:
        """Our share of whichever limit binds, and its name."""
        floors = [(self.operations / machine.peak[self.real], "fma")] if self.real else []
        floors += [(self.stream_seconds, "mem")] if self.stream_seconds else []
        if not floors or not self.correct:
            return None
        seconds, name = max(floors)
        return seconds / self.seconds[OURS], name


@dataclass(frozen=True)
class Summary:
    """Geometric means of the speed-ups, and the least over the fastest peer."""

    cases: int
    over_numpy: float | None
    over_fastest: float | None
    worst: float | None


def _combined(parts: Sequence[Summary]) -> Summary:
    over_numpy = [part.over_numpy for part in parts if part.over_numpy]
    over_fastest = [part.over_fastest for part in parts if part.over_fastest]
    return Summary(
        sum(part.cases for part in parts),
        geometric_mean(over_numpy) if over_numpy else None,
        geometric_mean(over_fastest) if over_fastest else None,
        min((part.worst for part in parts if part.worst), default=None),
    )


@dataclass(frozen=True)
class Run:
    machine: Machine
    seed: int | None
    results: list[Result]

    @property
    def groups(self) -> dict[str, list[Result]]:
        groups: dict[str, list[Result]] = {}
        for result in self.results:
            groups.setdefault(result.group, []).append(result)
        return groups

    @property
    def summaries(self) -> dict[str, Summary]:
        """One for each group, then "overall", in which every group weighs the same."""
        by_group = {
            group: _combined([Summary(1, r.speedup("numpy"), r.speedup(), r.speedup()) for r in rs])
            for group, rs in self.groups.items()
        }
        return by_group | {"overall": _combined(list(by_group.values()))}

    def as_json(self) -> dict[str, Any]:
        def derived(result: Result) -> dict[str, Any]:
            share, limit = result.share_of_limit(self.machine) or (None, None)
            return {
                "correct": result.correct,
                "fastest_peer": result.fastest_peer,
                "speedup": result.speedup(),
                "limit": limit,
                "share_of_limit": share,
            }

        return asdict(self) | {
            "results": [asdict(result) | derived(result) for result in self.results],
            "summaries": {group: asdict(summary) for group, summary in self.summaries.items()},
        }
