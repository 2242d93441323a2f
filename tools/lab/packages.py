# SPDX-License-Identifier: GPL-2.0
"""Unpacks what --package names, and leaves dpkg's database as `dpkg --unpack` would.

dpkg cannot do that on the host without running maintainer scripts there, and takes minutes in an
emulated guest. installer.py then has a guest run the scripts.
"""

import os
import re
import shutil
import stat
import subprocess
import tarfile
import tempfile
from collections.abc import Sequence
from pathlib import Path

from . import debian
from .host import LabError, digest, run, tool

# Debian's essential packages, on which no maintainer script says that it depends, and what packs
# the scripts' changes.
TOOLS = ("bsdutils", "debianutils", "dpkg", "init-system-helpers", "login", "ncurses-bin",
         "perl-base", "sysvinit-utils", "usr-is-merged", "erofs-utils")
# Scripts run for the packages that were asked for, for these, and for what they depend on.
ALWAYS_CONFIGURED = ("base-files", "libc-bin", "libpam-runtime")
# Their scripts make byte code, as the host does far faster.
NEVER_CONFIGURED = re.compile(r"(lib)?python3(\.\d+)?(-minimal|-stdlib)?")
# guest/ipath-services starts those that the packages depend on.
SERVICES = ("udev", "dbus")
# udev must leave the names of devices, and the choice of a driver, to the lab.
MASKED = ("etc/udev/rules.d/60-rdma-persistent-naming.rules", "etc/udev/rules.d/80-drivers.rules",
          "etc/systemd/network/99-default.link")
# What guest/ipath-install reads.
PLAN = "etc/ipath-lab"
DATABASE = "var/lib/dpkg"
DROPPED_BITS = stat.S_ISUID | stat.S_ISGID | stat.S_ISVTX | stat.S_IWGRP | stat.S_IWOTH


def _is_file(package: str) -> bool:
    return package.endswith(".deb") or "/" in package


def _fields(control: str) -> dict[str, str]:
    return dict(re.findall(r"^([\w-]+): *(.*)$", control, re.MULTILINE))


def _name_in(file: str) -> str:
    if not Path(file).is_file():
        raise LabError(f"--package {file}: no such file")
    result = subprocess.run([tool("dpkg-deb"), "--field", Path(file).absolute()],
                            capture_output=True, text=True, errors="replace")
    fields = _fields(result.stdout)
    if result.returncode or not debian.PACKAGE_NAME.fullmatch(fields.get("Package", "")):
        raise LabError(f"--package {file}: this is no Debian package")
    if fields.get("Architecture") not in ("all", "amd64"):
        raise LabError(f"--package {file}: it is for {fields.get('Architecture')}, not for amd64")
    return fields["Package"]


def check(given: Sequence[str], release: str | None) -> None:
    """Refuse a name that apt does not know, and a file that is no package for the guests."""
    files: dict[str, str] = {}
    for package in given:
        if not _is_file(package):
            debian.check(package, release)
        elif not Path(other := files.setdefault(_name_in(package), package)).samefile(package):
            raise LabError(f"--package {package}: {other} holds the same package")


def identity(given: Sequence[str]) -> list[str]:
    """Return words that change whenever unpack() would make another tree."""
    if not given:
        return []
    return [*sorted({digest(Path(name)) if _is_file(name) else name for name in given}),
            *TOOLS, *ALWAYS_CONFIGURED, NEVER_CONFIGURED.pattern, *SERVICES, *MASKED]


def _append(file: Path, text: str) -> None:
    with open(file, "a", errors="surrogateescape") as stream:
        stream.write(text)


def _inside(root: Path, path: str) -> Path:
    """An absolute link in the tree would lead to the host's own files."""
    place = (root / path.lstrip("/")).resolve()
    if not place.is_relative_to(root.resolve()):
        raise LabError(f"--package: {path} lies behind a link that leads out of the guests' tree")
    return place


def _lacking_bits(member: tarfile.TarInfo) -> int:
    """An ordinary user must be able to pack the tree, and to remove it."""
    return ~member.mode & (stat.S_IRWXU if member.isdir() else stat.S_IRUSR * member.isfile())


def _unpack_one(deb: Path, root: Path, configured: set[str]) -> None:
    with tempfile.TemporaryDirectory(dir=root.parent) as name:
        work = Path(name)
        run(["sh", "-ec", 'umask 022; dpkg-deb --control "$1" control; '
             'dpkg-deb --fsys-tarfile "$1" >data.tar', "sh", deb], cwd=work)
        control = (work / "control/control").read_text(errors="surrogateescape")
        fields = _fields(control)
        package, architecture = fields["Package"], fields["Architecture"]
        stem = f"{package}:{architecture}" if fields.get("Multi-Arch") == "same" else package
        info = root / DATABASE / "info"
        for file in (work / "control").iterdir():
            if file.name != "control":
                file.rename(info / f"{stem}.{file.name}")
        with tarfile.open(work / "data.tar") as archive:
            members = {"/" + member.name.removeprefix("./"): member for member in archive}
        for folder in {path if member.isdir() else os.path.dirname(path)
                       for path, member in members.items()}:
            _inside(root, folder)
        run(["sh", "-ec", 'umask 022; tar -xf data.tar --keep-directory-symlink --no-same-owner '
             '-C "$1"', "sh", root], cwd=work)
    for path, member in members.items():
        if _lacking_bits(member):
            _inside(root, path).chmod(member.mode & ~DROPPED_BITS | _lacking_bits(member))

    _append(info / f"{stem}.list", "".join(f"{path}\n" for path in members))
    # The root disk gives every file to root, and tar drops some bits for an ordinary user.
    _append(root / PLAN / "owners", "".join(
        f"{member.uid}:{member.gid} {member.mode:o} {path}\n" for path, member in members.items()
        if member.uid or member.gid or _lacking_bits(member)
        or (member.mode & DROPPED_BITS and not member.issym())))
    state = "unpacked" if package in configured else "installed"
    _append(root / DATABASE / "status", f"{control.strip()}\nStatus: install ok {state}\n\n")
    if package in configured and (info / f"{stem}.preinst").exists():
        _append(root / PLAN / "preinst",
                f"{package} {architecture} /{DATABASE}/info/{stem}.preinst\n")


def unpack(usual: Sequence[str], given: Sequence[str], root: Path, release: str | None) -> None:
    """Fill a tree with the usual packages, the given ones, and all that they depend on."""
    files = {}
    for file in filter(_is_file, given):
        # apt goes by a file's suffix, and would misread some characters in its name.
        name = _name_in(file)
        files[name] = shutil.copyfile(file, root.parent / f"{name}.deb")

    def closure(*names: str) -> list[str]:
        return debian.closure([*(name for name in names if not _is_file(name)
                                 and name not in files), *map(str, files.values())], release)

    everything = closure(*usual, *TOOLS, *given)
    needed = closure(*given)
    configured = {name for name in closure(*ALWAYS_CONFIGURED, *given)
                  if not NEVER_CONFIGURED.fullmatch(name)}
    fetched = {deb.name.partition("_")[0]: deb
               for deb in debian.fetch([name for name in everything if name not in files], release)}

    for folder in (f"{DATABASE}/info", f"{DATABASE}/updates", PLAN):
        (root / folder).mkdir(parents=True)
    (root / DATABASE / "info/format").write_text("1\n")
    (root / PLAN / "preinst").touch()
    for name in everything:
        _unpack_one(files.get(name) or fetched[name], root, configured)
    for name in set(SERVICES) & set(needed):
        (root / PLAN / name).touch()
    for name in MASKED:
        _inside(root, os.path.dirname(name)).mkdir(parents=True, exist_ok=True)
        (root / name).unlink(missing_ok=True)
        (root / name).symlink_to("/dev/null")
    for copy in files.values():
        copy.unlink()
