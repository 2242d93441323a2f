# SPDX-License-Identifier: GPL-2.0
"""The disk file of --changes: ext4, with the upper layer of the guest's root in files/."""

import contextlib
import fcntl
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from .host import LOW_DISK_BYTES, LabError, run

# The file is sparse.
SIZE = "8G"
TOP_NAMES = {".", "..", "lost+found", "files", "work"}
WRITE_ERROR = re.compile(r"I/O error, dev vd\w+, sector \d+ op 0x\w+:\((?!READ)")
MOUNT_ERROR = re.compile(r"init: /(?:upper|new): (.*)")


def _refuse_if_full(disk: Path) -> None:
    if shutil.disk_usage(disk.resolve().parent).free < LOW_DISK_BYTES:
        raise LabError(f"--changes {disk}: no space left on the disk that holds it")


def check(disk: Path) -> None:
    """Refuse a file that the lab has not made, since a guest would write to it."""
    if not disk.exists():
        _refuse_if_full(disk)
        return
    listing = ""
    if disk.is_file():
        # debugfs succeeds whatever it finds. It opens the file for reading only.
        listing = run(["debugfs", "-c", "-f", "-", disk.absolute()], feed="stats -h\nls -p /\n")
    names = set(re.findall(r"^/[1-9]\d*/\d+/\d+/\d+/([^/]*)/", listing, re.MULTILINE))
    numbers = dict(re.findall(r"^Block (count|size): +(\d+)$", listing, re.MULTILINE))
    if not names or not names <= TOP_NAMES:
        raise LabError(f"--changes {disk}: this is no disk of changes; name a new file to get one")
    if disk.stat().st_size < int(numbers["count"]) * int(numbers["size"]):
        raise LabError(f"--changes {disk}: the end of this disk is missing")


def _make(disk: Path) -> None:
    """The disk gets its name only once it is whole."""
    with tempfile.TemporaryDirectory(dir=disk.resolve().parent, prefix=".ipath-lab-") as folder:
        made = Path(folder, "disk")
        made.touch()
        try:
            run(["mkfs.ext4", "-q", made, SIZE])
        except LabError:
            _refuse_if_full(disk)
            raise
        if not disk.exists():
            made.rename(disk.resolve())


@contextlib.contextmanager
def claimed(disk: Path) -> Iterator[None]:
    """Make the disk unless an earlier run has, and keep other labs from it."""
    if not disk.exists():
        _make(disk)
    with open(disk, "rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise LabError(f"--changes {disk}: another lab is using it") from None
        yield


def judge(disk: Path, console: str) -> None:
    """Raise LabError if a guest's console shows that the disk has failed it."""
    if WRITE_ERROR.search(console):
        _refuse_if_full(disk)
        raise LabError(f"--changes {disk}: the host could not write to it; was its disk full?")
    if found := MOUNT_ERROR.search(console):
        raise LabError(f"--changes {disk}: the guest cannot mount it: {found[1].strip()}")
