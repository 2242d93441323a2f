# SPDX-License-Identifier: GPL-2.0
"""The description of a lab, and the checks that refuse an impossible one before anything starts."""

import math
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from . import debian, destinations, kbuild, kernels, packages, programs, topology, variables
from .host import LabError

DRIVERS = ("ipath", "qib", "rxe")
TIMINGS = ("patient", "strict")
MAX_NODES = 16
MAX_CPUS = 16
MAX_CARDS = 4
MAX_VECTORS = 32
MIN_MEMORY = 256


def _check_spec(name: str, spec: str) -> None:
    """The model knows what its options may say."""
    verdict = subprocess.run([programs.fabric(), f"--check-{name}", spec],
                             capture_output=True, text=True, errors="replace")
    if verdict.returncode:
        raise LabError(f"--{name}: {verdict.stderr.strip().removeprefix('ipath-fabric: ')}")


@dataclass(frozen=True)
class Options:
    """The command line's options; Documentation/lab.rst explains them."""

    nodes: int = 2
    cpus: int = 1
    ports: int = 1
    memory: int = 1024
    driver: str = "ipath"
    kernel: str = "6.12"
    accel: str = "tcg"
    switch: bool = False
    ipoib: bool = True
    packages: tuple[str, ...] = ()
    shares: tuple[Path, ...] = ()
    fault: str | None = None
    pcap: Path | None = None
    logs: Path | None = None
    opensm: str = ""
    append: str = ""
    release: str | None = None
    system: Path | None = None
    changes: Path | None = None
    profile: bool = False  # Not on the command line: profile.py is the only way to the result.
    boot_timeout: float | None = None
    cards: int = 1
    iommu: bool = False
    vectors: int = MAX_VECTORS
    silicon: str | None = None
    timing: str = "patient"
    topology: Path | None = None
    env: tuple[str, ...] = ()
    debug: bool = False

    @property
    def drivers(self) -> list[str]:
        """Each node's driver."""
        names = [name.strip() for name in self.driver.lower().split(",")]
        return names * self.nodes if len(names) == 1 else names

    def cards_of(self, node: int) -> int:
        return 0 if self.drivers[node] == "rxe" else self.cards

    @property
    def has_switch(self) -> bool:
        """All but two lone ports need a switch to be one subnet."""
        cards = sum(map(self.cards_of, range(self.nodes)))
        if self.topology:
            return True
        return self.switch or (cards > 0 and (self.nodes > 2 or cards * self.ports != 2))

    def check(self) -> None:
        """Raise LabError, with the cause, if no lab can be as described."""
        self.check_machines()
        if self.release not in (None, *debian.CODENAMES):
            raise LabError(f"--release {self.release}: must be {' or '.join(debian.CODENAMES)}")
        if self.system and (self.packages or self.release or self.kernel != Options.kernel
                            or "rxe" in self.drivers):
            raise LabError("--system brings its own packages, kernel and drivers")
        if self.changes and (not self.system or self.nodes > 1):
            raise LabError("--changes needs --system and --nodes 1")
        if self.boot_timeout is not None and not 0 < self.boot_timeout < math.inf:
            raise LabError(f"--boot-timeout {self.boot_timeout}: must be a positive number")
        if self.debug and not self.logs:
            raise LabError("--debug needs --logs, where its lines and its trace go")
        variables.resolve(self.env)
        destinations.check(self.nodes, self.logs, self.pcap, self.changes)
        if self.kernel not in kernels.NAMES:
            kernels.check_folder(Path(self.kernel))
        for folder in self.shares:
            if not folder.is_dir():
                raise LabError(f"--share {folder}: no such folder")
        if self.accel == "kvm" and not os.access("/dev/kvm", os.R_OK | os.W_OK):
            raise LabError("--accel kvm: /dev/kvm is missing or not ours to use")
        if set(self.drivers) == {"rxe"} and (self.fault is not None or self.pcap):
            raise LabError("--fault and --pcap act on InfiniBand links, and rxe has none")
        for name, spec in ("fault", self.fault), ("silicon", self.silicon):
            if spec is not None:
                _check_spec(name, spec)
        if self.topology and (self.switch or "rxe" in self.drivers):
            raise LabError("--topology brings its own switches, and has no place for rxe")
        if self.topology:
            topology.check(self.topology, self.nodes, self.cards, self.ports)
        packages.check(self.packages, self.release)

    def check_machines(self) -> None:
        for name, value, most in (("nodes", self.nodes, MAX_NODES), ("cpus", self.cpus, MAX_CPUS),
                                  ("cards", self.cards, MAX_CARDS), ("ports", self.ports, 2)):
            if not 1 <= value <= most:
                raise LabError(f"--{name} {value}: must be from 1 to {most}")
        if not 0 <= self.vectors <= MAX_VECTORS:
            raise LabError(f"--vectors {self.vectors}: must be from 0 to {MAX_VECTORS}")
        if self.memory < MIN_MEMORY:
            raise LabError(f"--memory: a guest needs at least {MIN_MEMORY} MiB")
        for driver in self.drivers:
            if driver not in DRIVERS:
                raise LabError(f"--driver: '{driver}' is none of {', '.join(DRIVERS)}")
        if len(self.drivers) != self.nodes:
            raise LabError(f"--driver names {len(self.drivers)} drivers for {self.nodes} nodes")
        if "qib" in self.drivers and self.kernel in (*kernels.BACKPORTS, *kbuild.FLAVOURS):
            raise LabError(f"--driver qib: the {self.kernel} kernel has no ib_qib")
        if "rxe" in self.drivers and self.ports > 1:
            raise LabError("--ports 2: an rxe device has one port")
        if set(self.drivers) == {"rxe"} and self.cards > 1:
            raise LabError(f"--cards {self.cards}: an rxe node has no card")
        if set(self.drivers) == {"rxe"} and self.silicon is not None:
            raise LabError("--silicon: an rxe node has no card")
        if self.timing not in TIMINGS:
            raise LabError(f"--timing {self.timing}: must be {' or '.join(TIMINGS)}")
        if set(self.drivers) == {"rxe"} and self.timing != Options.timing:
            raise LabError("--timing acts on InfiniBand links, and rxe has none")
        if self.profile and (self.cpus > 1 or self.accel == "kvm"):
            raise LabError("a profile needs one CPU, and software emulation")
