# SPDX-License-Identifier: GPL-2.0
"""Gets a run's records to where --logs and --pcap want them, while the run goes on."""

import contextlib
import errno
import os
import select
import shutil
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from .agent import Sink
from .host import LabError, background, say

LOG_PATTERNS = ("*.console", "*.qemu", "*.log", "*.trace")
LOG_INTERVAL = 0.5
POLL_INTERVAL = 0.05
CHUNK = 1 << 16
# How long a FIFO's reader may take nothing, once the run has ended.
READER_PATIENCE = 10


def log_names(nodes: int) -> list[str]:
    return ["fabric.log", *(f"node{node}.{kind}" for node in range(nodes)
                            for kind in ("console", "qemu", "trace"))]


def appender(file: Path) -> Sink:
    """Return a sink that adds a command's output to a new log."""
    def append(stream: int, data: bytes) -> None:
        with open(file, "ab") as log:
            log.write(data)

    file.touch()
    return append


@contextlib.contextmanager
def keeping_logs(run: Path, folder: Path) -> Iterator[None]:
    """Copy the logs as they grow, so that even a lab that is killed leaves them, and at the end."""
    ended = threading.Event()

    def logs() -> list[Path]:
        folder.mkdir(parents=True, exist_ok=True)
        return [file for pattern in LOG_PATTERNS for file in run.glob(pattern)]

    def follow() -> None:
        copied: dict[Path, int] = {}
        while not ended.wait(LOG_INTERVAL):
            # The last copy reports an error that lasts.
            with contextlib.suppress(OSError):
                for file in logs():
                    with open(file, "rb") as source, \
                            open(folder / file.name, "ab" if file in copied else "wb") as target:
                        source.seek(copied.get(file, 0))
                        shutil.copyfileobj(source, target)
                        copied[file] = source.tell()

    folder.mkdir(parents=True, exist_ok=True)
    follower = background(follow)
    try:
        yield
    finally:
        ended.set()
        follower.join()
        try:
            for file in logs():
                shutil.copyfile(file, folder / file.name)
        except OSError as error:
            raise LabError(f"--logs {folder}: {error.strerror}") from None


class LiveCapture:
    """Feeds a FIFO from the fabric's capture file, so that no packet waits for the reader.

    A reader may come at any time, or come again. It gets the capture from its start.
    """

    def __init__(self, capture: Path, fifo: Path):
        self._capture = capture
        self._fifo = fifo
        self._complete = threading.Event()
        self._abandoned = False
        self._had_reader = False
        self._progress = 0.0
        self._thread = background(self._serve)

    def finish(self, hurry: bool) -> None:
        """Wait while the reader takes the rest; in a hurry, not for long even if it does."""
        start = self._progress = time.monotonic()
        self._complete.set()
        try:
            while self._thread.is_alive() and (
                    time.monotonic() < (start if hurry else self._progress) + READER_PATIENCE):
                self._thread.join(POLL_INTERVAL)
            if self._thread.is_alive():
                say(f"--pcap {self._fifo}: its reader has not taken the end of the capture")
            elif not self._had_reader:
                say(f"--pcap {self._fifo}: nothing has read it")
        finally:
            self._abandoned = True
            self._thread.join()

    def _serve(self) -> None:
        while True:
            last = self._complete.is_set()
            try:
                self._feed_one_reader()
                return
            except OSError as error:
                if error.errno not in (errno.ENXIO, errno.EPIPE):
                    say(f"--pcap {self._fifo}: {error.strerror}")
                    return
            if last:
                return
            self._complete.wait(POLL_INTERVAL)

    def _feed_one_reader(self) -> None:
        with open(os.open(self._fifo, os.O_WRONLY | os.O_NONBLOCK), "wb", 0) as target, \
                open(self._capture, "rb", 0) as source:
            self._had_reader = True
            room = select.poll()
            room.register(target, select.POLLOUT)
            sent = 0
            while not self._abandoned:
                last = self._complete.is_set()
                events = room.poll(POLL_INTERVAL * 1000)
                if events and events[0][1] & select.POLLERR:
                    raise OSError(errno.EPIPE, "the reader has gone")
                if data := os.pread(source.fileno(), CHUNK, sent):
                    if done := target.write(data):
                        sent += done
                        self._progress = time.monotonic()
                elif last:
                    return
                else:
                    self._complete.wait(POLL_INTERVAL)
