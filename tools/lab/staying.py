# SPDX-License-Identifier: GPL-2.0
"""Starts, finds and ends the labs that stay. keeper.py is the process that holds one.

Each has a folder in the cache, which only its user can enter:

    verdict      locked for as long as the keeper lives, which then writes how the lab has ended
    record       a Record, pickled
    keeper.log   what the lab has had to say since it booted
    down, nodeN  the keeper's sockets
"""

import contextlib
import dataclasses
import fcntl
import os
import pickle
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from . import runs, sockets, variables
from .host import LAB, LabError, cache, digest, locked, say, tool
from .options import Options
from .session import Layout

# The verdict on a lab that ended well. A keeper that was killed leaves none.
GOOD = "good"
KILLED = "its keeper was killed"


@dataclass(frozen=True)
class Record:
    name: str | None
    folder: Path
    options: Options
    started: float
    pid: int | None = None
    # None until every port is ACTIVE.
    layout: Layout | None = None

    @property
    def title(self) -> str:
        return f"the lab '{self.name}'" if self.name else f"the lab of {self.folder}"

    def save(self, place: Path) -> None:
        (place / "record.new").write_bytes(pickle.dumps(self))
        (place / "record.new").rename(place / "record")

    @staticmethod
    def load(place: Path) -> "Record":
        try:
            record = pickle.loads((place / "record").read_bytes())
        except (EOFError, pickle.UnpicklingError):
            # Only a crash of the host cuts a record short, and that has ended the lab too.
            (place / "record").unlink()
            raise FileNotFoundError(place / "record") from None
        assert isinstance(record, Record)
        return record


class Entry:
    """A lab as it was found. Its verdict can be read even after another process has removed it."""

    def __init__(self, place: Path):
        self.place = place
        self.record = Record.load(place)
        self._verdict = open(place / "verdict", errors="surrogateescape")
        self._log = open(place / "keeper.log", errors="replace")

    def __enter__(self) -> "Entry":
        return self

    def __exit__(self, *_: object) -> None:
        self._verdict.close()
        self._log.close()

    def verdict(self, wait: bool = False) -> str | None:
        """Return GOOD, KILLED or the cause of a failure; or None while the keeper lives."""
        try:
            fcntl.flock(self._verdict, fcntl.LOCK_SH | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            return None
        self._verdict.seek(0)
        return self._verdict.read() or KILLED

    def show_log(self) -> None:
        sys.stderr.write(self._log.read())

    def remove(self) -> None:
        with locked("labs"):
            if os.fstat(self._verdict.fileno()).st_nlink:
                # Without its record, a folder that is half removed is no lab.
                (self.place / "record").unlink(missing_ok=True)
                shutil.rmtree(self.place)
        runs.sweep()


def _place(name: str | None, folder: Path) -> Path:
    if name is not None and not (name.strip() and name.isprintable()):
        raise LabError(f"--name {name!r}: a name is a line of printable text")
    key = f"name {name}" if name else f"folder {os.fsencode(folder).hex()}"
    return cache() / "labs" / digest(key)


def places() -> list[Path]:
    return sorted(file.parent for file in cache().glob("labs/*/record"))


def entries() -> Iterator[Entry]:
    """Yield every lab of this cache."""
    for place in places():
        with contextlib.suppress(FileNotFoundError), Entry(place) as entry:
            yield entry


def sweep() -> None:
    """Remove what is left of labs that have ended. A failure is kept for `down` to report."""
    for entry in entries():
        verdict = entry.verdict()
        if verdict in (GOOD, KILLED) or (verdict and not entry.record.folder.exists()):
            entry.remove()
            if verdict != GOOD:
                say(f"cleaned up after {entry.record.title}: {verdict}")


def find(name: str | None, above: bool = True) -> Entry | None:
    """Return the lab of that name, or else that of this folder or of the nearest `above` it."""
    sweep()
    # A name needs no working folder, which may have been removed.
    here = Path() if name else Path.cwd()
    for folder in (here, *(here.parents if above else ())):
        with contextlib.suppress(FileNotFoundError):
            return Entry(_place(name, folder))
    return None


def absence(name: str | None) -> str:
    return f"no lab called '{name}' is up" if name else "no lab is up for this folder"


def _claim(place: Path, record: Record) -> IO[str]:
    """Make a lab's folder, and return its verdict, locked."""
    with contextlib.suppress(FileNotFoundError), Entry(place) as old:
        if verdict := old.verdict():
            say(f"cleaned up after {record.title}: {verdict}")
            old.remove()
    place.parent.mkdir(exist_ok=True)
    with locked("labs"):
        if (place / "record").exists():
            raise LabError(f"{record.title} is up already; take it down, or give another --name")
        shutil.rmtree(place, ignore_errors=True)
        place.mkdir(0o700)
        verdict_file = open(place / "verdict", "w")
        fcntl.flock(verdict_file, fcntl.LOCK_EX)
        (place / "keeper.log").touch()
        record.save(place)
    return verdict_file


def _watch(owner: int) -> int:
    try:
        return os.pidfd_open(owner)
    except (OSError, OverflowError):
        raise LabError(f"--owner {owner}: no such process") from None


def up(options: Options, name: str | None = None, owner: int | None = None) -> None:
    """Boot a lab that outlives the caller. It ends with down(), or with the process `owner`."""
    place = _place(name, Path.cwd())
    options.check()
    options = dataclasses.replace(options, env=tuple(variables.resolve(options.env)))
    sweep()
    with contextlib.ExitStack() as outer:
        ours, theirs = socket.socketpair()
        outer.enter_context(ours)
        with theirs, contextlib.ExitStack() as stack:
            fds = [] if owner is None else [_watch(owner)]
            for fd in fds:
                stack.callback(os.close, fd)
            verdict = stack.enter_context(
                _claim(place, Record(name, Path.cwd(), options, time.time())))
            entry = outer.enter_context(Entry(place))
            fds.insert(0, verdict.fileno())
            subprocess.run([tool("setsid"), "--fork", sys.executable, "-P", "-m", "lab.keeper",
                            str(place), *map(str, fds)],
                           env={**os.environ, "PYTHONPATH": str(LAB.parent)}, pass_fds=fds,
                           stdin=theirs.fileno(), stdout=theirs.fileno(), stderr=theirs.fileno(),
                           check=True)
        progress = outer.enter_context(ours.makefile(errors="replace"))
        booted = False
        try:
            for line in progress:
                sys.stderr.write(line)
            booted = Record.load(place).layout is not None
        except FileNotFoundError:
            pass
        finally:
            # A keeper that still boots takes this as the word to stop.
            ours.shutdown(socket.SHUT_WR)
            if not booted:
                progress.read()
                # It may have finished booting since our last look.
                with contextlib.suppress(OSError):
                    sockets.connect(place / "down").close()
                cause = entry.verdict(wait=True)
                entry.remove()
    if not booted:
        raise LabError("the lab was taken down while it booted" if cause == GOOD else cause)


def down(name: str | None = None) -> bool:
    """End a lab, and return whether there was one. Raise LabError as leaving a Lab does."""
    # A second down() must not reach the lab of an outer folder.
    if not (entry := find(name, above=False)):
        return False
    with entry:
        while not entry.verdict():
            try:
                sockets.connect(entry.place / "down").close()
                break
            except (FileNotFoundError, ConnectionError):
                # The keeper is about to listen, or about to end.
                time.sleep(0.05)
        verdict = entry.verdict(wait=True)
        entry.show_log()
        entry.remove()
    if verdict != GOOD:
        raise LabError(verdict)
    return True
