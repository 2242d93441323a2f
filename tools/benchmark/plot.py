# SPDX-License-Identifier: GPL-2.0
"""Has gnuplot draw latency and bandwidth over the size of a message."""

import statistics
from collections.abc import Sequence
from pathlib import Path

from lab.host import run

from .comparisons import IPATH, QIB, RXE, SWEEP_SIZES
from .results import LATENCY, Figure
from .samples import BANDWIDTH

# A pair that was measured in turn shares a colour.
PAIRS = ((IPATH, QIB, "#0072b2"), (IPATH, RXE, "#d55e00"))
STYLES = ("lw 2 pt 7 ps 0.6", "dt 2 pt 6 ps 0.6")
PANELS = ((LATENCY, "ib_write_lat (µs)"), (BANDWIDTH, "ib_write_bw (MiB/s)"))
PREAMBLE = """
set terminal svg size 900,400 font "sans,12" background "white"
set multiplot layout 1,2 title "Software emulation, not a card: median, least and most"
set logscale xy
set grid
set key top left Left reverse
set xlabel "message size"
set xrange [4:2**21]
set xtics ("8" 8, "256" 256, "4 Ki" 4096, "64 Ki" 65536, "1 Mi" 2**20)
"""


def _points(rows: Sequence[list[float]]) -> str:
    return "".join(f"{size} {statistics.median(values)} {min(values)} {max(values)}\n"
                   for size, values in zip(SWEEP_SIZES, rows, strict=True)) + "e\n"


def draw(figures: Sequence[Figure], file: Path) -> None:
    """The figures are all those of "sizes"."""
    script = PREAMBLE
    for name, title in PANELS:
        curves, data = [], ""
        for ours, theirs, colour in PAIRS:
            chosen = [figure for figure in figures
                      if (figure.label.peer, figure.name) == (theirs.name, name)]
            curves += [f'"-" with yerrorlines title "{side.name}" noenhanced lc "{colour}" {style}'
                       for side, style in zip((ours, theirs), STYLES)]
            data += _points([figure.ours for figure in chosen])
            data += _points([figure.theirs for figure in chosen])
        script += f'set title "{title}" noenhanced\nplot {", ".join(curves)}\n{data}'
    run(["gnuplot"], cwd=file.parent,
        feed=f"set encoding utf8\nset output '{file.name}'{script}unset multiplot\n")
