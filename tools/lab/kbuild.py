# SPDX-License-Identifier: GPL-2.0
"""Builds the checking kernels from Debian's source package and the fragments in configs/."""

import re
import shutil
from pathlib import Path

from . import debian
from .host import LAB, LabError, cached, digest, make, run

SOURCE_PACKAGE = "linux-source-6.12"
# Each name's parts are its fragments, after "base".
FLAVOURS = ("debug", "kcsan", "debug-latest")


def _source_package(latest: bool) -> str:
    return debian.newest("linux-source", r"linux-source-\d.*") if latest else SOURCE_PACKAGE


def source(latest: bool = False) -> Path:
    """Return the unpacked source of 6.12, or of the newest kernel in Debian's backports."""
    name = _source_package(latest)

    def build(folder: Path) -> None:
        package = folder / "package"
        package.mkdir()
        debian.unpack([name], package, debian.BACKPORTS if latest else None)
        run(["tar", "-x", "-I", "xz -T0", "--no-same-owner", "--strip-components=1", "-C", folder,
             "-f", package / "usr" / "src" / f"{name}.tar.xz"])
        shutil.rmtree(package)

    return cached(name, f"fetching and unpacking {name}", build)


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


def _configure(tree: Path, folder: Path, options: dict[str, str]) -> None:
    config = folder / ".config"
    make("-C", tree, f"O={folder}", "tinyconfig")
    with open(config, "a") as file:
        file.writelines(f"# CONFIG_{name} is not set\n" if value == "n" else
                        f"CONFIG_{name}={value}\n" for name, value in options.items())
    make("-C", tree, f"O={folder}", "olddefconfig")
    result = parse_config(config.read_text())
    lost = [name for name, value in options.items() if result.get(name, "n") != value]
    if lost:
        raise LabError(f"the kernel's configuration did not take {', '.join(lost)}")


def kernel(flavour: str) -> Path:
    """Return the build folder of a checking kernel. New options or a new series rebuild it."""
    fragments = ("base", *flavour.split("-"))
    latest = "latest" in fragments
    options: dict[str, str] = {}
    for name in fragments:
        options |= parse_config((LAB / "configs" / f"{name}.config").read_text())

    def build(folder: Path) -> None:
        tree = source(latest)
        _configure(tree, folder, options)
        make("-C", tree, f"O={folder}", "KBUILD_BUILD_USER=lab", "KBUILD_BUILD_HOST=lab",
             "vmlinux", "modules")

    key = digest(repr(sorted(options.items())), *([_source_package(latest)] if latest else []))
    return cached(f"build-{flavour}-{key}",
                  f"building the {flavour} kernel (once; some 10 minutes on two cores)", build)
