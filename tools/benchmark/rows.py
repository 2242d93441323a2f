# SPDX-License-Identifier: GPL-2.0
"""What a row of the benchmark is, and how rows are run in labs that they share."""

import contextlib
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from lab.agent import Timeout
from lab.cluster import Lab
from lab.host import LabError
from lab.options import Options

from . import samples
from .results import Label, Results, Sample, Sampler, Target

# The last two come of output that is not as expected.
FAILURES = (LabError, Timeout, LookupError, ValueError)


@dataclass(frozen=True)
class Side:
    name: str
    options: Options
    # Of the iterations that a measure names, so that a slow side takes no longer than a fast one.
    share: float = 1
    latency_words: tuple[str, ...] = ()
    # Sides share a lab if this and their options are equal.
    copy: int = 0

    @property
    def lab(self) -> tuple[Options, int]:
        return self.options, self.copy

    def changed(self, **options: Any) -> "Side":
        return dataclasses.replace(self, options=dataclasses.replace(self.options, **options))

    def named(self, name: str) -> "Side":
        return dataclasses.replace(self, name=name)


Method = Callable[[Side, Lab], Sample]


@dataclass(frozen=True)
class Row:
    title: str
    # Ours, and then its peer if it has one.
    sides: Sequence[Side]
    # One for all sides, or one for each. A row with no side has a sampler that needs no lab.
    methods: Sequence[Method] = ()
    targets: Mapping[str, Target] = field(default_factory=dict)
    sampler: Sampler | None = None


def _cause(error: BaseException) -> str:
    text = str(error) if isinstance(error, LabError) else f"{type(error).__name__}: {error}"
    return " ".join(text.split())


class Runner(contextlib.AbstractContextManager["Runner"]):
    """Keeps a lab up for as long as one row after another needs it: an idle guest takes time."""

    def __init__(self, results: Results):
        self._results = results
        self._labs: dict[tuple[Options, int], Lab] = {}
        self._unbootable: dict[Options, str] = {}
        self._last = Label("", "", "")
        self._heading = ""

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._end_labs(error=error)

    def _end_labs(self, kept: Sequence[Side] = (), error: BaseException | None = None) -> None:
        for key in self._labs.keys() - {side.lab for side in kept}:
            try:
                self._labs.pop(key).__exit__(type(error) if error else None, error, None)
            except FAILURES as late:
                if error:
                    print(f"  {_cause(late)}", flush=True)
                else:
                    self._results.fail(self._last, f"as its lab ended: {_cause(late)}")

    def _lab(self, side: Side) -> Lab:
        if side.options in self._unbootable:
            raise LabError(self._unbootable[side.options])
        if side.lab not in self._labs:
            try:
                self._labs[side.lab] = Lab(side.options).__enter__()
            except FAILURES as error:
                self._unbootable[side.options] = _cause(error)
                raise
            if not side.options.ipoib:
                samples.pause_opensm(self._labs[side.lab])
        return self._labs[side.lab]

    def _sample(self, method: Method, side: Side) -> Sample:
        lab = self._labs[side.lab]
        try:
            sample = method(side, lab)
            lab.check()
        except FAILURES as error:
            raise LabError(f"{side.name}: {_cause(error)}") from error
        return sample

    def run(self, part: str, row: Row) -> None:
        """After a failure the next row gets new labs."""
        self._end_labs(kept=row.sides)
        ours, theirs, *_ = *(side.name for side in row.sides), "", ""
        self._last = Label(part, theirs, row.title)
        heading = f"\n{f'== {part}':22}{ours:>26}{theirs:>26}".rstrip()
        if heading != self._heading:
            self._heading = heading
            print(heading)
        print(row.title, flush=True)
        samplers: list[Sampler] = [row.sampler] if row.sampler else []
        try:
            for side, method in zip(row.sides, (*row.methods, *row.methods)):
                self._lab(side)
                samplers.append(partial(self._sample, method, side))
            self._results.add(self._results.take(self._last, samplers, row.targets))
        except FAILURES as error:
            self._results.fail(self._last, _cause(error))
            self._end_labs(error=error)
