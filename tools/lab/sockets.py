# SPDX-License-Identifier: GPL-2.0
"""Unix sockets in the cache, whose paths may be longer than the 108 bytes of an address."""

import os
import socket
from collections.abc import Callable
from pathlib import Path


def _open(path: Path, use: Callable[[socket.socket, str], None]) -> socket.socket:
    folder = os.open(path.parent, os.O_PATH)
    channel = socket.socket(socket.AF_UNIX)
    try:
        use(channel, f"/proc/self/fd/{folder}/{path.name}")
        return channel
    except OSError as error:
        channel.close()
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        os.close(folder)


def connect(path: Path) -> socket.socket:
    return _open(path, socket.socket.connect)


def listen(path: Path) -> socket.socket:
    listener = _open(path, socket.socket.bind)
    listener.listen()
    return listener
