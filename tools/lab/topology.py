# SPDX-License-Identifier: GPL-2.0
"""What --topology asks of a lab. Only the fabric reads the file."""

import subprocess
from pathlib import Path

from . import programs
from .host import LabError

# The subnet manager's work grows with the ports that it must read and set.
PORTS_A_SECOND = 20


def _size(file: Path, *words: str) -> dict[str, int]:
    """Return the fabric's count of the file's switches, adapters, routers, ports and cables."""
    verdict = subprocess.run([programs.fabric(), "--check-topology", file, *words],
                             stdin=subprocess.DEVNULL, capture_output=True, text=True,
                             errors="replace")
    if verdict.returncode:
        raise LabError(f"--topology: {verdict.stderr.strip().removeprefix('ipath-fabric: ')}")
    return {name: int(count) for name, count in map(str.split, verdict.stdout.splitlines())}


def check(file: Path, nodes: int, cards: int, ports: int) -> None:
    """Raise LabError, with the cause, if such guests cannot be the file's first adapters."""
    if file.exists() and not file.is_file():
        raise LabError(f"--topology: {file} must be a regular file, since it is read again")
    _size(file, "--cards", str(cards), "--ports", str(ports), *["pci"] * nodes)


def extra_seconds(file: Path | None) -> int:
    """How much longer than usual the subnet manager may take."""
    return _size(file)["ports"] // PORTS_A_SECOND if file else 0
