# SPDX-License-Identifier: GPL-2.0
"""Takes samples of two sides in turn, and prints and stores what comes of them."""

import collections
import json
import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from lab.host import LabError

# The figures of one run, by name. None if perftest could not calibrate its clock.
Sample = dict[str, float] | None
Sampler = Callable[[], Sample]

# The one figure whose ratio is turned over, so that it is a speed as those of the rates are.
LATENCY = "us"
RETAKES = 5


@dataclass(frozen=True)
class Target:
    """A bound on the ratio of the medians or, if absolute, on our median."""

    most: float | None = None
    least: float | None = None
    absolute: bool = False

    def reached(self, value: float) -> float:
        """Return which share of the target a value reaches: 1 or more if it holds."""
        if self.least is not None:
            return value / self.least
        return (self.most or 0) / value if value else math.inf

    def __str__(self) -> str:
        bound = f"<= {self.most:g}" if self.least is None else f">= {self.least:g}"
        return bound if self.absolute else f"{bound}x"


@dataclass(frozen=True)
class Label:
    """Names a row."""

    comparison: str
    peer: str
    measure: str

    def __str__(self) -> str:
        return f"{self.comparison}: {self.measure}" + (self.peer and f", against {self.peer}")


@dataclass(frozen=True)
class Figure:
    label: Label
    name: str
    ours: list[float]
    theirs: list[float]
    target: Target | None

    @property
    def ratio(self) -> float | None:
        if not self.theirs:
            return None
        over, under = statistics.median(self.ours), statistics.median(self.theirs)
        if self.name == LATENCY:
            over, under = under, over
        return over / under if under else None

    @property
    def judged(self) -> float | None:
        return statistics.median(self.ours) if self.target and self.target.absolute else self.ratio

    @property
    def reached(self) -> float:
        return self.target.reached(self.judged) if self.target and self.judged is not None else 0

    @property
    def holds(self) -> bool | None:
        return self.reached >= 1 if self.target else None

    def __str__(self) -> str:
        ratio = "" if self.ratio is None else f"{self.ratio:.2f}x"
        words = ["as fast"] if ratio and self.name == LATENCY else []
        if self.target:
            words.append(f"{self.target} {'holds' if self.holds else 'MISSED'}")
        return (f"  {self.name:20}{_spread(self.ours):>26}{_spread(self.theirs):>26}{ratio:>9}"
                f" {' '.join(words)}").rstrip()


def _number(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def _spread(values: list[float]) -> str:
    if not values:
        return ""
    return (f"{_number(statistics.median(values))} "
            f"({_number(min(values))}-{_number(max(values))})")


def _take(sampler: Sampler) -> dict[str, float]:
    for _ in range(RETAKES):
        if sample := sampler():
            return sample
    raise LabError("perftest cannot calibrate its clock; is the host busy?")


@dataclass
class Results:
    rounds: int
    figures: list[Figure] = field(default_factory=list)
    failures: list[tuple[Label, str]] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=dict)

    def take(self, label: Label, samplers: Sequence[Sampler],
             targets: Mapping[str, Target]) -> list[Figure]:
        """The sides take turns, and at going first, so that the host's load touches both alike."""
        sides: list[dict[str, list[float]]] = [collections.defaultdict(list) for _ in range(2)]
        turns = list(zip(sides, samplers))
        for _ in range(self.rounds):
            turns.reverse()
            for side, sampler in turns:
                for name, value in _take(sampler).items():
                    side[name].append(value)
        if missing := targets.keys() - sides[0].keys():
            raise LabError(f"the samples have no figure '{min(missing)}'")
        return [Figure(label, name, values, sides[1][name], targets.get(name))
                for name, values in sides[0].items()]

    def add(self, figures: Sequence[Figure]) -> None:
        self.figures += figures
        print(*figures, sep="\n", flush=True)

    def fail(self, label: Label, cause: str) -> None:
        self.failures.append((label, cause))
        print(f"  FAILED: {cause}", flush=True)

    def summary(self) -> str:
        verdicts = [figure.holds for figure in self.figures]
        misses = sorted((figure for figure in self.figures if figure.holds is False),
                        key=lambda figure: figure.reached)
        lines = ["Missed, worst first:"] if misses else []
        for figure in misses:
            value = "none" if figure.judged is None else _number(figure.judged)
            name = "speed" if figure.name == LATENCY else figure.name
            lines.append(f"{value:>8} for {str(figure.target):9} {figure.label} ({name})")
        lines += [f"Failed: {label}" for label, _ in self.failures]
        lines.append("Seconds: " + ", ".join(f"{part} {seconds:.0f}"
                                             for part, seconds in self.seconds.items()))
        lines.append(f"{verdicts.count(True)} targets hold and {len(misses)} are missed; "
                     f"failed rows: {len(self.failures)}")
        return "\n".join(lines)

    def write(self, file: Path, conditions: Mapping[str, object]) -> None:
        file.write_text(json.dumps({
            **conditions, "seconds": self.seconds,
            "failures": [{**asdict(label), "cause": cause} for label, cause in self.failures],
            "figures": [{**asdict(figure.label), "figure": figure.name, "ours": figure.ours,
                         "theirs": figure.theirs, "ratio": figure.ratio,
                         "target": figure.target and str(figure.target), "holds": figure.holds}
                        for figure in self.figures]}, indent=1) + "\n")
