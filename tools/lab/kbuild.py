# SPDX-License-Identifier: GPL-2.0
"""Builds the checking kernels from Debian's source package and the fragments in configs/."""

import re
import shutil
from pathlib import Path

from . import debian
from .host import LAB, LabError, cached, digest, make, run

SOURCE_PACKAGE = "linux-source-6.12"
FLAVOURS = ("debug", "kcsan")


def source() -> Path:
    """Return the unpacked kernel source."""
    def build(folder: Path) -> None:
        package = folder / "package"
        package.mkdir()
        debian.unpack([SOURCE_PACKAGE], package)
        run(["tar", "-x", "-I", "xz -T0", "--no-same-owner", "--strip-components=1", "-C", folder,
             "-f", package / "usr" / "src" / f"{SOURCE_PACKAGE}.tar.xz"])
        shutil.rmtree(package)

    return cached(SOURCE_PACKAGE, f"fetching and unpacking {SOURCE_PACKAGE}", build)


def excerpt(*names: str) -> Path:
    """Return a folder with only these files of 6.12's source."""
    def build(folder: Path) -> None:
        package = folder / "package"
        package.mkdir()
        debian.unpack([SOURCE_PACKAGE], package)
        run(["tar", "-x", "-I", "xz -T0", "--no-same-owner", "--strip-components=1", "-C", folder,
             "-f", package / "usr" / "src" / f"{SOURCE_PACKAGE}.tar.xz",
             *(f"{SOURCE_PACKAGE}/{name}" for name in dict.fromkeys(names))])
        shutil.rmtree(package)

    return cached(f"{SOURCE_PACKAGE}-{digest(*names)}",
                  f"taking a few files from {SOURCE_PACKAGE}", build)


def parse_config(text: str) -> dict[str, str]:
    """Return the options of a kernel configuration, without CONFIG_; unset ones are "n"."""
    options = dict.fromkeys(re.findall(r"^# CONFIG_(\w+) is not set$", text, re.MULTILINE), "n")
    options.update(re.findall(r"^CONFIG_(\w+)=(.*)$", text, re.MULTILINE))
    return options


def _configure(tree: Path, folder: Path, fragment: str) -> None:
    config = folder / ".config"
    make("-C", tree, f"O={folder}", "tinyconfig")
    config.write_text(config.read_text() + fragment)
    make("-C", tree, f"O={folder}", "olddefconfig")
    result = parse_config(config.read_text())
    lost = [name for name, value in parse_config(fragment).items()
            if result.get(name, "n") != value]
    if lost:
        raise LabError(f"the kernel's configuration did not take {', '.join(lost)}")


def kernel(flavour: str) -> Path:
    """Return the build folder of a checking kernel. Only a change of options rebuilds it."""
    fragment = "".join((LAB / "configs" / f"{name}.config").read_text()
                       for name in ("base", flavour))

    def build(folder: Path) -> None:
        tree = source()
        _configure(tree, folder, fragment)
        make("-C", tree, f"O={folder}", "KBUILD_BUILD_USER=lab", "KBUILD_BUILD_HOST=lab",
             "vmlinux", "modules")

    key = digest(repr(sorted(parse_config(fragment).items())))
    return cached(f"build-{flavour}-{key}",
                  f"building the {flavour} kernel (once; some 15 minutes on two cores)", build)
