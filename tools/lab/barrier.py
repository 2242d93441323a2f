# SPDX-License-Identifier: GPL-2.0
"""Counts the callers of ipath-barrier. guest/ipath-barrier.c describes what its relay says."""

import functools
import struct
import threading
from collections.abc import Sequence

from .agent import Agent, Message


class Barriers:
    def __init__(self, agents: Sequence[Agent]):
        self._lock = threading.Lock()
        self._ready: set[int] = set()
        self._partial = [b"" for _ in agents]
        # For each node, the name at which each caller waits, in the order of their coming.
        self._callers: list[dict[int, bytes]] = [{} for _ in agents]
        self._relays = [agent.start(["/lab/bin/ipath-barrier", "--relay"], "/", [],
                                    functools.partial(self._hear, node))
                        for node, agent in enumerate(agents)]

    @property
    def ready(self) -> bool:
        return len(self._ready) == len(self._relays)

    def _hear(self, node: int, stream: int, data: bytes) -> None:
        if stream != Message.STDOUT:
            return
        *lines, self._partial[node] = (self._partial[node] + data).split(b"\n")
        with self._lock:
            for line in lines:
                caller, _, name = line[1:].partition(b" ")
                if line.startswith(b"+"):
                    self._callers[node][int(caller)] = name
                    self._open_if_full(name)
                elif line.startswith(b"-"):
                    self._callers[node].pop(int(caller), None)
                else:
                    self._ready.add(node)

    def _open_if_full(self, name: bytes) -> None:
        if all(name in callers.values() for callers in self._callers):
            for relay, callers in zip(self._relays, self._callers):
                first = next(caller for caller in callers if callers[caller] == name)
                del callers[first]
                relay.feed(struct.pack("<I", first))
