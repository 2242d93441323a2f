# SPDX-License-Identifier: GPL-2.0
"""The process that holds a lab which stays. staying.up() starts it.

Its arguments are the lab's folder in the cache, the descriptor of the verdict, and perhaps a pidfd
of the owner. Until the lab has booted, its standard streams are a socket to up().
"""

import contextlib
import dataclasses
import os
import resource
import select
import signal
import socket
import sys
import threading
from collections.abc import Sequence
from pathlib import Path

from . import relay, sockets
from .cli import guarded, ignore_ending_signals
from .cluster import Lab
from .host import LabError, background
from .staying import GOOD, Record

LOOK_INTERVAL_MS = 1000


class Keeper:
    def __init__(self, place: Path, verdict: int, owners: Sequence[int]):
        self._place = place
        self._verdict = verdict
        self._owners = owners
        self._record = dataclasses.replace(Record.load(place), pid=os.getpid())
        self._lab = Lab(self._record.options)
        self._booted = False
        self._ending = False

    def _is_abandoned(self) -> bool:
        """Nobody could reach a lab whose folder, or whose entry in the cache, has gone."""
        with contextlib.suppress(OSError):
            return not (os.fstat(self._verdict).st_nlink and self._record.folder.samefile("."))
        return True

    def _await_the_end(self, down: socket.socket) -> None:
        events = select.poll()
        for fd in (sys.stdin.fileno(), down.fileno(), *self._owners):
            events.register(fd, select.POLLIN)
        while not self._is_abandoned():
            ready = [fd for fd, _ in events.poll(LOOK_INTERVAL_MS)]
            if ready == [sys.stdin.fileno()] and self._booted:
                events.unregister(sys.stdin.fileno())
            elif ready:
                break
        with self._lab.monitor.changed:
            self._ending = True
            self._lab.monitor.changed.notify_all()
            if not self._booted:
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)

    def _leave_the_caller(self) -> None:
        with socket.socket(fileno=os.dup(sys.stdin.fileno())) as caller, \
                open(self._place / "keeper.log", "a") as log:
            for stream in (sys.stdout, sys.stderr):
                stream.flush()
                os.dup2(log.fileno(), stream.fileno())
            caller.shutdown(socket.SHUT_WR)

    def _hold(self) -> None:
        self._record.save(self._place)
        background(self._await_the_end, sockets.listen(self._place / "down"))
        with self._lab as lab:
            self._booted = True
            # Each client has a socket for each node.
            _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
            for agent in lab.agents:
                relay.serve(sockets.listen(self._place / agent.name), agent)
            dataclasses.replace(self._record, layout=lab.layout).save(self._place)
            self._leave_the_caller()
            # A signal is one more way to take the lab down, with the usual checks.
            with contextlib.suppress(SystemExit):
                lab.monitor.wait(lambda: self._ending, None)
                ignore_ending_signals()

    def main(self) -> int:
        verdict = GOOD
        try:
            self._hold()
        except SystemExit:
            pass
        except LabError as error:
            verdict = str(error)
        except OSError as error:
            verdict = f"{error.filename or 'writing a file'}: {error.strerror}"
        os.write(self._verdict, os.fsencode(verdict))
        return 0


if __name__ == "__main__":
    sys.exit(guarded(Keeper(Path(sys.argv[1]), int(sys.argv[2]), [*map(int, sys.argv[3:])]).main))
