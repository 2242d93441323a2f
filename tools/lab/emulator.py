# SPDX-License-Identifier: GPL-2.0
"""Provides the QEMU that runs the guests: that of Debian 13's backports, or $IPATH_QEMU."""

import os
import re
import shutil
from pathlib import Path

from . import debian
from .host import LabError, cached, digest, run

NAME = "qemu-system-x86_64"
# The first with vfio-user.
OLDEST = (10, 1)
LIBRARIES = "usr/lib/x86_64-linux-gnu"
# It runs on the tree's own C library, whatever the host's is. The loader is called through a
# link of QEMU's name, since that is the name that the process gets.
SCRIPT = f"""#!/bin/sh
self=$(readlink -f "$0")
tree=${{self%/*}}/tree
export QEMU_MODULE_DIR="$tree/{LIBRARIES}/qemu"
exec "$tree/{NAME}" --library-path "$tree/{LIBRARIES}" "$tree/usr/bin/{NAME}" \\
    -L "$tree/usr/share/qemu" -L "$tree/usr/share/seabios" "$@"
"""


def _unpack(folder: Path) -> None:
    tree = folder / "tree"
    for name in ("bin", "sbin", "lib", "lib64"):
        (tree / "usr" / name).mkdir(parents=True)
        (tree / name).symlink_to(f"usr/{name}")
    debian.unpack(debian.closure(["qemu-system-x86"], debian.BACKPORTS), tree, debian.BACKPORTS)
    (tree / NAME).symlink_to(f"{LIBRARIES}/ld-linux-x86-64.so.2")
    (folder / NAME).write_text(SCRIPT)
    (folder / NAME).chmod(0o755)


def version(qemu: Path) -> tuple[int, ...]:
    """Return a QEMU's major and minor version."""
    found = re.search(r"QEMU emulator version (\d+)\.(\d+)", run([qemu, "--version"]))
    if not found:
        raise LabError(f"IPATH_QEMU: {qemu} is not QEMU")
    return tuple(map(int, found.groups()))


def program() -> Path:
    """Return the QEMU in use, after fetching it if need be."""
    chosen = os.environ.get("IPATH_QEMU")
    if not chosen:
        return cached(f"qemu-{digest(SCRIPT)}", "fetching and unpacking QEMU", _unpack) / NAME
    if not (found := shutil.which(chosen)):
        raise LabError(f"IPATH_QEMU: '{chosen}' is no program")
    qemu = Path(found).absolute()
    if version(qemu) < OLDEST or "socket=" not in run([qemu, "-device", "vfio-user-pci,help"]):
        raise LabError(f"IPATH_QEMU: {qemu} has no vfio-user-pci device, which came with QEMU "
                       "10.1; unset the variable to have the lab fetch one")
    return qemu
