# SPDX-License-Identifier: GPL-2.0
"""Lets the host run another Debian release's programs, from the folder that they are unpacked in.

They need that release's C library, and so its dynamic loader.
"""

import shlex
from collections.abc import Iterable
from pathlib import Path

LIBRARIES = "usr/lib/x86_64-linux-gnu"
LOADER = "ld-linux-x86-64.so.2"
ELF_MAGIC = b"\x7fELF"


def _is_program(file: Path) -> bool:
    if file.is_symlink() or not file.is_file():
        return False
    with open(file, "rb") as stream:
        # A library, or a static program, names no loader after its headers.
        start = stream.read(4096)
    return start.startswith(ELF_MAGIC) and f"/lib64/{LOADER}\0".encode() in start


def wrap(root: Path, files: Iterable[Path]) -> None:
    """Put a script in the place of each program among some files under the root.

    A program keeps its name, by which it finds its helpers, and sees the root's programs first.
    """
    programs, libraries = (shlex.quote(str(root / name)) for name in ("usr/bin", LIBRARIES))
    for file in list(filter(_is_program, files)):
        real = file.rename(file.with_name(f"{file.name}.elf"))
        file.write_text(f'#!/bin/sh\nPATH={programs}:$PATH exec {libraries}/{LOADER} '
                        f'--library-path {libraries} --argv0 "$0" {shlex.quote(str(real))} "$@"\n')
        file.chmod(0o755)
