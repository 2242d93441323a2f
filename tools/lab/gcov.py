# SPDX-License-Identifier: GPL-2.0
"""Takes the driver's line counts out of a lab on the debug kernel, for gcovr.

The kernel keeps the counters of a module that is unloaded, and adds those of its next load.
"""

import base64
import shlex
import tempfile
from pathlib import Path

from . import kernels, programs
from .cluster import PATIENCE, Lab
from .host import PROJECT, LabError, digest, run


def records(folder: Path, sources: Path = PROJECT) -> Path:
    """Return the part of a folder that is for one version of the driver."""
    return folder / digest(*(sources / name for name in programs.module_sources()
                             if name.parts[0] != "tests"))


def collect(lab: Lab, folder: Path, name: str) -> None:
    """Write down, in gcovr's JSON, which lines have run on any node since the lab started."""
    options = lab.options
    built = programs.module_folder(kernels.get(options.kernel))
    # The files of debugfs claim to be empty, so tar needs copies.
    script = (f"cd /sys/kernel/debug/gcov{shlex.quote(str(built))}; copy=$(mktemp -d); "
              "cp --parents $(find * -name '*.gcda' ! -name '*.mod.gcda' ! -path 'tests/*') $copy; "
              "tar -C $copy -c . | base64")
    jobs = [lab.start(script, node) for node, used in enumerate(options.drivers) if used == "ipath"]
    record = records(folder, built) / f"{name}.json"
    record.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        for job in jobs:
            if job.wait(PATIENCE):
                raise LabError(f"{job.agent.name} has no coverage counters: {job.stderr.strip()}")
            copy = Path(tempfile.mkdtemp(dir=scratch))
            (copy / "tar").write_bytes(base64.b64decode(job.stdout))
            run(["tar", "-xf", "tar"], cwd=copy)
            for counts in list(copy.rglob("*.gcda")):
                notes = counts.with_suffix(".gcno")
                notes.symlink_to(built / notes.relative_to(copy))
        # CPUs race for the counters, so that gcov may derive a negative count for a line.
        run(["gcovr", "--gcov-ignore-parse-errors", "--root", built, "--object-directory", scratch,
             "--json", record.absolute(), scratch])
