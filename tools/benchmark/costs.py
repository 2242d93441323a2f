# SPDX-License-Identifier: GPL-2.0
"""What the kernels of a lab with a profile execute for a message, with perftest in its stride."""

import functools
import re
from collections.abc import Sequence
from pathlib import Path

from lab.cluster import PATIENCE, Lab
from lab.profile import Profile, Profiler

from . import floor, samples
from .results import Sample

BEYOND = "beyond the floor"
LOCKS = re.compile(r"_raw_(spin|read|write)_(try)?lock\w*|mutex_(try)?lock\w*|down_(read|write)\w*")
COPIES = re.compile(r"_*(memcpy|memmove)(_orig|_erms|_toio)?|rep_movs_alternative")
FUNCTIONS_LISTED = 80

# The sum of all samples, by their title and the size of their messages.
_profiles: dict[tuple[str, int], Profile] = {}


@functools.cache
def _profilers(lab: Lab) -> list[Profiler]:
    return [Profiler(lab, node) for node in range(lab.options.nodes)]


def _watch(lab: Lab, words: Sequence[str], packets: int) -> Profile:
    profilers, snapshots = _profilers(lab), []
    with samples.pair(lab, [*words, f"--duration={PATIENCE}"]) as jobs:
        for count in packets // 8, packets:
            samples.await_packets(lab, count, jobs)
            snapshots.append([profiler.snapshot() for profiler in profilers])
    total = Profile()
    for profiler, first, last in zip(profilers, *snapshots):
        total.add(profiler.between(first, last))
    return total


def sample(title: str, lab: Lab, words: Sequence[str], size: int, packets: int) -> Sample:
    """Watch the passing of so many packets. Each call of floor.POST is a message."""
    profile = _watch(lab, words, packets)
    if not (messages := profile.calls[floor.POST]):
        raise LookupError(f"the profile has no call of {floor.POST}")
    _profiles.setdefault((title, size), Profile()).add(profile)
    total, least = profile.instructions.total(), sum(floor.instructions(profile, size).values())
    counts = {
        BEYOND: total - least, "floor": least, "instructions in all": total,
        "locks": sum(calls for name, calls in profile.calls.items() if LOCKS.fullmatch(name)),
        "bytes copied": sum(stored for name, stored in profile.bytes_stored.items()
                            if COPIES.fullmatch(name))}
    return {name: count / messages for name, count in counts.items()}


def write_profiles(file: Path) -> None:
    """List the functions that spend most beyond the floor."""
    with open(file, "w") as output:
        for (title, size), profile in _profiles.items():
            messages, least = profile.calls[floor.POST], floor.instructions(profile, size)
            beyond = {name: count - least[name] for name, count in profile.instructions.items()}
            print(f"{title}\n  beyond   floor   calls  for a message, on both nodes\n"
                  f"{sum(beyond.values()) / messages:8.0f}{sum(least.values()) / messages:8.0f}"
                  f"{'':10}in all", file=output)
            for name in sorted(beyond, key=lambda name: -beyond[name])[:FUNCTIONS_LISTED]:
                print(f"{beyond[name] / messages:8.0f}{least[name] / messages:8.0f}"
                      f"{profile.calls[name] / messages:8.2f}  {name}", file=output)
            print(file=output)
