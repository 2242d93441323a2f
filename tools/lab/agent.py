# SPDX-License-Identifier: GPL-2.0
"""The host's end of the channel to a guest's agent. guest/agent.c describes the messages."""

import contextlib
import enum
import itertools
import os
import shlex
import signal
import socket
import struct
import threading
import time
from collections.abc import Callable, Sequence

from .host import LabError

HEADER = struct.Struct("<III")
MAX_BODY = 1 << 20
# The agent hears of it whenever the sinks have taken this much: half of its window.
TAKEN_STEP = 1 << 16

# Takes a stream's number (1 or 2) and its next bytes. No bytes mean that the command has ended.
Sink = Callable[[int, bytes], None]


class Message(enum.IntEnum):
    READY = 0
    STDOUT = 1
    STDERR = 2
    EXIT = 3
    RUN = 4
    RUN_ON_TERMINAL = 5
    INPUT = 6
    SIGNAL = 7
    RESIZE = 8
    TAKEN = 9
    CLOCK = 10


class Timeout(Exception):
    """A command did not end in the time that it was given."""


class Monitor:
    """Lets a thread wait for an event in the lab, or for the lab to break."""

    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.failure: BaseException | None = None

    def fail(self, failure: BaseException) -> None:
        with self.changed:
            self.failure = self.failure or failure
            self.changed.notify_all()

    def wait(self, event: Callable[[], object], timeout: float | None) -> bool:
        with self.changed:
            happened = self.changed.wait_for(lambda: self.failure or event(), timeout)
            if self.failure:
                raise self.failure
            return bool(happened)


class Job:
    """A command in a guest. Its output goes to a sink, or else is kept."""

    def __init__(self, agent: "Agent", number: int, words: Sequence[str], sink: Sink | None):
        self.agent = agent
        self.number = number
        self.words = words
        self.status: int | None = None
        self.sink = sink or self._keep
        self._kept = {1: bytearray(), 2: bytearray()}

    def _keep(self, stream: int, data: bytes) -> None:
        self._kept[stream] += data

    @property
    def stdout(self) -> str:
        return self._kept[1].decode(errors="replace")

    @property
    def stderr(self) -> str:
        return self._kept[2].decode(errors="replace")

    @property
    def ended(self) -> bool:
        return self.status is not None

    def __str__(self) -> str:
        state = f"status {self.status}" if self.ended else "still running"
        return f"{self.agent.name}: {shlex.join(self.words)}: {state}\n{self.stdout}{self.stderr}"

    def wait(self, timeout: float | None = None) -> int:
        """Return the exit status. A command that outlives the time-out is killed."""
        self.agent.monitor.wait(lambda: self.ended, timeout)
        if self.status is None:
            self.kill()
            raise Timeout(str(self))
        return self.status

    def kill(self, signum: int = signal.SIGKILL) -> None:
        """Signal the command's process group."""
        self.agent.send(Message.SIGNAL, self.number, struct.pack("<I", signum))

    def feed(self, data: bytes) -> None:
        """Add to the command's input; no bytes end it."""
        self.agent.send(Message.INPUT, self.number, data)

    def resize(self, rows: int, columns: int) -> None:
        self.agent.send(Message.RESIZE, self.number, struct.pack("<4H", rows, columns, 0, 0))


class Agent:
    """Starts commands in one guest; a thread of its own gathers what they print."""

    def __init__(self, name: str, channel: socket.socket, monitor: Monitor):
        self.name = name
        self.monitor = monitor
        self.ready = False
        self.gone = False
        self._channel = channel
        self._sending = threading.RLock()
        self._taken = 0
        self._numbers = itertools.count(1)
        self._jobs: dict[int, Job] = {}
        self._receiver = threading.Thread(target=self._receive, daemon=True)
        self._receiver.start()

    def start(self, words: Sequence[str], folder: str, environment: Sequence[str],
              sink: Sink | None, terminal: bool) -> Job:
        job = Job(self, next(self._numbers), words, sink)
        body = b"".join(os.fsencode(word) + b"\0" for word in (folder, *environment, "", *words))
        if len(body) > MAX_BODY:
            raise LabError("the command is too long")
        self._jobs[job.number] = job
        self.send(Message.RUN_ON_TERMINAL if terminal else Message.RUN, job.number, body)
        return job

    def send(self, kind: Message, number: int, body: bytes) -> None:
        # The receiving thread reports a guest that has gone.
        with self._sending, contextlib.suppress(OSError):
            self._channel.sendall(HEADER.pack(kind, number, len(body)) + body)

    def join(self, timeout: float) -> None:
        """Wait until the sinks have all that a guest sent before it was stopped."""
        self._receiver.join(timeout)

    def _receive(self) -> None:
        try:
            with self._channel, self._channel.makefile("rb") as stream:
                while len(header := stream.read(HEADER.size)) == HEADER.size:
                    kind, number, length = HEADER.unpack(header)
                    if length > MAX_BODY:
                        raise LabError(f"{self.name}'s agent sent a malformed message")
                    self._handle(kind, number, stream.read(length))
        except ConnectionResetError:
            pass
        except (LabError, OSError) as error:
            self.monitor.fail(error)
        self.gone = True
        self.monitor.fail(LabError(f"{self.name} stopped unexpectedly"))

    def _deliver(self, job: Job, stream: int, data: bytes) -> None:
        """A sink that fails ends the run, but the guest still has to be heard."""
        try:
            job.sink(stream, data)
        except Exception as error:
            job.sink = lambda stream, data: None
            self.monitor.fail(error)

    def _handle(self, kind: int, number: int, body: bytes) -> None:
        job = self._jobs.get(number)
        if job and kind in (Message.STDOUT, Message.STDERR):
            self._deliver(job, kind, body)
            self._taken += len(body)
            if self._taken >= TAKEN_STEP:
                self.send(Message.TAKEN, 0, struct.pack("<I", self._taken))
                self._taken = 0
        elif job and kind == Message.EXIT:
            self._deliver(job, Message.STDOUT, b"")
            self._deliver(job, Message.STDERR, b"")
            job.status = int.from_bytes(body, "little")
        elif kind == Message.READY:
            self.send(Message.CLOCK, 0, struct.pack("<qq", *divmod(time.time_ns(), 10**9)))
            self.ready = True
        else:
            raise LabError(f"{self.name}'s agent sent a malformed message")
        with self.monitor.changed:
            self.monitor.changed.notify_all()
