# SPDX-License-Identifier: GPL-2.0
"""Makes the guests' root disk from Debian's packages, and their initramfs."""

import contextlib
import gzip
import shutil
import stat
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from . import debian, packages
from .host import LabError, cached, digest, run

PACKAGES = (
    "base-files", "base-passwd", "bash", "coreutils", "dash", "diffutils", "findutils", "grep",
    "gzip", "hostname", "libc-bin", "mawk", "mount", "ncurses-base", "netbase", "procps", "sed",
    "tar", "util-linux", "kmod", "iproute2", "iputils-ping", "libstdc++6",
    "rdma-core", "ibverbs-providers", "ibverbs-utils", "rdmacm-utils", "perftest",
    "infiniband-diags", "opensm", "python3-pyverbs",
)
# libibverbs loads every provider that is listed, each time that a program starts.
PROVIDERS = ("ipathverbs", "rxe", "siw")
# The usual packages' maintainer scripts do not run. They would have made these links.
LINKS = {"usr/bin/awk": "mawk", "usr/bin/which": "which.debianutils", "usr/bin/pager": "more",
         "var/run": "/run", "var/lock": "/run/lock"}


def make_disk(tree: Path, disk: Path) -> None:
    """Pack a folder as a read-only disk, which an emulated guest reads far faster than 9p."""
    run(["mkfs.erofs", "--quiet", "--all-root", "-x-1", disk, tree])


def _configure(root: Path) -> None:
    """Do the few things that the packages' maintainer scripts would have done."""
    for name in ("passwd", "group"):
        shutil.copy(root / "usr/share/base-passwd" / f"{name}.master", root / "etc" / name)
    for name in ("dev", "proc", "sys", "run", "tmp", "root", "var/log", "var/cache/opensm",
                 "usr/lib/modules"):
        (root / name).mkdir(parents=True, exist_ok=True)
    (root / "tmp").chmod(0o1777)
    for link, target in LINKS.items():
        if not (root / link).is_symlink():
            shutil.rmtree(root / link, ignore_errors=True)
            (root / link).symlink_to(target)
    for provider in (root / "etc/libibverbs.d").iterdir():
        if provider.stem not in PROVIDERS:
            provider.unlink()
    for packed in root.glob("usr/share/doc/*/tests/*.py.gz"):
        packed.with_suffix("").write_bytes(gzip.decompress(packed.read_bytes()))
        packed.unlink()
    for name in ("locale", "man", "info"):
        shutil.rmtree(root / "usr/share" / name, ignore_errors=True)
    run(["ldconfig", "-r", root])

    # Byte code is of use only if the host's Python is the guests' version.
    library = root / "usr/lib" / f"python3.{sys.version_info.minor}"
    if library.is_dir():
        run([sys.executable, "-m", "compileall", "-qq", "-j0", "-s", root, "-p", "/",
             "--invalidation-mode", "unchecked-hash", library])
        # A package may hold files that are not meant to compile.
        with contextlib.suppress(LabError):
            run([sys.executable, "-m", "compileall", "-qq", "-j0", "-s", root, "-p", "/",
                 "--invalidation-mode", "checked-hash", "-x", "/tests/",
                 root / "usr/lib/python3/dist-packages"])


def root_disk(extra: Sequence[str], release: str | None = None) -> Path:
    """Return the root disk that has the usual packages and some more, which await installer.py."""
    def build(folder: Path) -> None:
        root = folder / "root"
        for name in ("bin", "sbin", "lib", "lib64"):
            (root / "usr" / name).mkdir(parents=True)
            (root / name).symlink_to(f"usr/{name}")
        if extra:
            packages.unpack(PACKAGES, extra, root, release)
        else:
            debian.unpack(debian.closure(PACKAGES, release), root, release)
        _configure(root)
        make_disk(root, folder / "root.img")
        shutil.rmtree(root)

    name = f"root-{digest(*PACKAGES, *PROVIDERS, *LINKS, *packages.identity(extra))}"
    if debian.is_foreign(release):
        name += f"-{release}"
    return cached(name, "fetching and unpacking the guests' packages", build) / "root.img"


def initramfs(files: Mapping[str, bytes]) -> bytes:
    """Return a cpio archive, in the "newc" format, of executable files and their folders."""
    folders = sorted({str(parent) for name in files for parent in Path(name).parents} - {"."})
    entries: list[tuple[str, int, bytes]] = [(name, stat.S_IFDIR, b"") for name in folders]
    entries += [(name, stat.S_IFREG, data) for name, data in files.items()]
    archive = bytearray()
    for inode, (name, kind, data) in enumerate([*entries, ("TRAILER!!!", 0, b"")], 1):
        fields = (inode, kind | 0o755, 0, 0, 1, 0, len(data), 0, 0, 0, 0, len(name) + 1, 0)
        header = "070701" + "".join(f"{field:08x}" for field in fields) + name + "\0"
        for part in (header.encode(), data):
            archive += part
            archive += bytes(-len(archive) % 4)
    return bytes(archive)
