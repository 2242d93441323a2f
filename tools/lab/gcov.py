# SPDX-License-Identifier: GPL-2.0
"""Takes the driver's line counts out of a lab on the debug kernel, and sums those of many labs.

The kernel keeps the counters of a module that is unloaded, and adds those of its next load.
"""

import base64
import io
import json
import os
import shlex
import tarfile
import tempfile
from collections.abc import Iterable
from pathlib import Path

from . import kernels, programs
from .cluster import PATIENCE, Lab
from .host import PROJECT, LabError, digest, run

# For each source file, whether each line that has code has run.
Lines = dict[str, dict[int, bool]]


def sources() -> list[str]:
    """Return the driver's own files, without its test modules."""
    return [str(file.relative_to(PROJECT)) for pattern in ("*.[ch]", "chip/*.[ch]")
            for file in sorted(PROJECT.glob(pattern)) if not file.name.endswith(".mod.c")]


def _add(lines: Lines, name: str, more: Iterable[tuple[int, bool]]) -> None:
    known = lines.setdefault(name, {})
    for number, ran in more:
        known[number] = known.get(number, False) or ran


def _interpret(archive: bytes, built: Path, lines: Lines) -> None:
    """Have gcov read one guest's counters beside the compiler's notes."""
    with tempfile.TemporaryDirectory() as folder, tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        names: list[Path] = []
        for member in tar:
            if data := tar.extractfile(member):
                copy = Path(folder, f"{len(names)}.gcda")
                copy.write_bytes(data.read())
                copy.with_suffix(".gcno").symlink_to((built / member.name).with_suffix(".gcno"))
                names.append(copy)
        output = run(["gcov", "--json-format", "--stdout", *names])
    for report in output.splitlines():
        if not report.startswith("{"):
            raise LabError(f"gcov: {report}")
        for file in json.loads(report)["files"]:
            path = Path(os.path.normpath(file["file"]))
            if path.is_relative_to(built):
                _add(lines, str(path.relative_to(built)),
                     ((line["line_number"], line["count"] != 0) for line in file["lines"]))


def collect(lab: Lab, record: Path) -> None:
    """Write down which lines have run on any node since the lab started."""
    options = lab.options
    built = programs.module_folder(kernels.get(options.kernel))
    # The files of debugfs claim to be empty, so tar needs copies.
    script = (f"cd /sys/kernel/debug/gcov{shlex.quote(str(built))}; copy=$(mktemp -d); "
              "cp --parents *.gcda chip/*.gcda $copy; rm -f $copy/*.mod.gcda; "
              "tar -C $copy -c . | base64")
    jobs = [lab.start(script, node) for node, name in enumerate(options.drivers) if name == "ipath"]
    lines: Lines = {}
    for job in jobs:
        if job.wait(PATIENCE):
            raise LabError(f"{job.agent.name} has no coverage counters: {job.stderr.strip()}")
        _interpret(base64.b64decode(job.stdout), built, lines)
    record.parent.mkdir(parents=True, exist_ok=True)
    record.write_text(json.dumps({name: [digest(built / name), list(counts.items())]
                                  for name, counts in lines.items()}))


def total(records: Iterable[Path]) -> Lines:
    """Sum records. What they say of a file that has changed since is left out."""
    versions = {name: digest(PROJECT / name) for name in sources()}
    lines: Lines = {}
    for record in records:
        for name, (version, counts) in json.loads(record.read_text()).items():
            if versions.get(name) == version:
                _add(lines, name, counts)
    return lines
