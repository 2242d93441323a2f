# SPDX-License-Identifier: GPL-2.0
"""The folders, in the cache, of running labs' sockets and logs. Only their owner can enter them."""

import contextlib
import fcntl
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from .host import cache, locked


def sweep() -> None:
    """Remove the folders of labs that were killed."""
    with locked("runs"):
        for old in cache().glob("runs/*"):
            with contextlib.suppress(OSError), open(old / "lock") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(old)


@contextlib.contextmanager
def folder() -> Iterator[Path]:
    sweep()
    (cache() / "runs").mkdir(exist_ok=True)
    with contextlib.ExitStack() as stack:
        with locked("runs"):
            made = Path(tempfile.mkdtemp(dir=cache() / "runs"))
            fcntl.flock(stack.enter_context(open(made / "lock", "w")), fcntl.LOCK_EX)
        stack.callback(shutil.rmtree, made, ignore_errors=True)
        yield made
