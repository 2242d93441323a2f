# SPDX-License-Identifier: GPL-2.0
"""Refuses a place that a run could not write to, before anything boots. It changes no file."""

import contextlib
import errno
import os
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path

from . import changes, records
from .host import LabError


@contextlib.contextmanager
def _blaming(option: str, path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise LabError(f"{option} {path}: {error.strerror}") from None


def _try_file(file: Path) -> None:
    try:
        mode = file.stat().st_mode
    except FileNotFoundError:
        tempfile.TemporaryFile(dir=file.resolve().parent).close()
        return
    # To open and close a FIFO would end its reader's input.
    if not stat.S_ISFIFO(mode):
        os.close(os.open(file, os.O_WRONLY | os.O_NONBLOCK | os.O_NOCTTY))
    elif not os.access(file, os.W_OK):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))


def _try_folder(folder: Path) -> None:
    """It is made, with its parents, if it is missing."""
    for place in (folder, *folder.absolute().parents):
        with contextlib.suppress(FileNotFoundError):
            place.lstat()
            break
    tempfile.TemporaryFile(dir=place).close()


def _same(first: Path, second: Path) -> bool:
    return first.resolve() == second.resolve() or (
        first.exists() and second.exists() and first.samefile(second))


def check(nodes: int, logs: Path | None, pcap: Path | None, disk: Path | None) -> None:
    taken: list[tuple[str, Path]] = []
    if logs:
        with _blaming("--logs", logs):
            _try_folder(logs)
        files = [logs / name for name in records.log_names(nodes)]
        for file in filter(Path.exists, files):
            if not file.is_file():
                raise LabError(f"--logs {logs}: {file.name} in it is no regular file")
            with _blaming("--logs", file):
                _try_file(file)
        taken += [("--logs", path) for path in (*files, logs, *logs.absolute().parents)]
    for option, path in (("--changes", disk), ("--pcap", pcap)):
        if path:
            with _blaming(option, path):
                _try_file(path)
            for other, place in taken:
                if _same(path, place):
                    raise LabError(f"{option} {path}: {other} needs that name too")
            taken.append((option, path))
    if disk:
        changes.check(disk)
