# SPDX-License-Identifier: GPL-2.0
"""Builds this project's own code for a lab: the fabric, the guest programs and the modules."""

import re
from pathlib import Path

from . import kbuild
from .host import LAB, PROJECT, LabError, cache, cached, digest, locked, make, run, step
from .kernels import Kernel

# All that the test programs and the static checks need of the kernel's source.
KERNEL_TOOLS = ("tools/testing/selftests/kselftest.h",
                "tools/testing/selftests/kselftest_harness.h", "scripts/checkpatch.pl",
                "scripts/const_structs.checkpatch", "scripts/spelling.txt")
CFLAGS = ("-O2", "-Wall", "-Wextra", "-Werror", "-D_GNU_SOURCE")
GUEST_PROGRAMS = {"init": ("init.c", "agent.c"), "ipath-ctl": ("ipath-ctl.c",),
                  "ipath-share": ("share.c", "nodes.c"), "ipath-barrier": ("ipath-barrier.c",)}
GUEST_SCRIPTS = ("ipath-boot", "ipath-mount", "ipath-wait", "ipath-listening", "ipath-leaks",
                 "ipath-save", "ipath-state", "ipath-core", "ipath-services", "ipath-install")
MODULE_SOURCES = ("Makefile", "Kconfig", "*.[ch]", "verbs/*.[ch]", "mad/*.[ch]", "port/*.[ch]",
                  "trace/*.[ch]", "chip/*.[ch]", "compat/**/*",
                  "tests/kunit/**/*", "tests/kernel/**/*")


def _is_source(file: Path) -> bool:
    return file.name in ("Makefile", "Kbuild", "Kconfig") or (
        file.suffix in (".c", ".h") and not file.name.endswith(".mod.c"))


def _sources(folder: Path) -> list[Path]:
    return sorted(filter(_is_source, folder.rglob("*")))


def fabric() -> Path:
    """Return the program that models the chips and the switch."""
    source = PROJECT / "tools" / "fabric"

    def build(folder: Path) -> None:
        make("-C", source, f"O={folder}")

    return cached(f"fabric-{digest(*_sources(source))}", "building the fabric",
                  build) / "ipath-fabric"


def diag() -> Path:
    """Return ipath-diag, which the guests have on their PATH."""
    source = PROJECT / "tools" / "diag"

    def build(folder: Path) -> None:
        make("-C", source, f"O={folder}")

    version = digest(*_sources(source), PROJECT / "mad/diag_wire.h")
    return cached(f"diag-{version}", "", build) / "ipath-diag"


def guest_files() -> dict[str, bytes]:
    """Return our part of the initramfs, by path."""
    source = LAB / "guest"

    def build(folder: Path) -> None:
        for name, files in GUEST_PROGRAMS.items():
            run(["gcc", *CFLAGS, "-static", "-s", "-o", folder / name, *files], cwd=source)

    built = cached(f"guest-{digest(*_sources(source))}", "", build)
    files = {f"lab/bin/{name}": (source / name).read_bytes() for name in GUEST_SCRIPTS}
    files.update({f"lab/bin/{name}": (built / name).read_bytes()
                  for name in GUEST_PROGRAMS if name != "init"})
    files["lab/bin/ipath-diag"] = diag().read_bytes()
    files["init"] = (built / "init").read_bytes()
    return files


def boot_files(kernel: Kernel, iommu: bool) -> dict[str, bytes]:
    """Return those, and the modules that a guest needs to reach its disks."""
    return guest_files() | {f"early/{file.name}": file.read_bytes()
                            for file in (kernel.folder / "early").iterdir()
                            if iommu or "virtio_pci" not in file.name}


def selftests() -> Path:
    """Return the folder, in the project, of the test programs that guests run."""
    folder = PROJECT / "build" / "selftests"
    harness = kbuild.excerpt(*KERNEL_TOOLS) / "tools" / "testing" / "selftests"
    with locked(f"selftests-{digest(str(PROJECT))}"):
        # A relative path, since make cannot cope with a space in the project's.
        make("-C", PROJECT / "tests" / "selftests", "O=../../build/selftests",
             f"KSELFTEST={harness}")
        make("-C", PROJECT / "tests" / "diag", "O=../../build/diag")
    return folder


def bench_helpers() -> Path:
    """Return the folder, in the project, of the programs that the benchmark runs in guests."""
    with locked(f"benchmark-{digest(str(PROJECT))}"):
        make("-C", PROJECT / "tools" / "benchmark", "O=../../build/benchmark")
    return PROJECT / "build" / "benchmark"


def tsc_khz() -> int:
    """Return the rate of the host's time stamp counter, which the guests inherit."""
    def build(folder: Path) -> None:
        run(["gcc", *CFLAGS, "-o", folder / "tsc", LAB / "tsc.c"])

    return int(run([cached(f"tsc-{digest(LAB / 'tsc.c')}", "", build) / "tsc"]))


def profile_plugin(qemu_version: tuple[int, ...]) -> Path:
    """Return the plugin with which QEMU counts what a guest's kernel executes."""
    version = f"-DQEMU_VERSION={qemu_version[0] * 100 + qemu_version[1]}"

    def build(folder: Path) -> None:
        run(["gcc", *CFLAGS, version, "-shared", "-fPIC", "-o", folder / "blocks.so",
             LAB / "blocks.c"])

    return cached(f"blocks-{digest(LAB / 'blocks.c', version)}", "", build) / "blocks.so"


def module_sources() -> list[Path]:
    """Return the files that the modules are built from, relative to the project."""
    return sorted({file.relative_to(PROJECT) for pattern in MODULE_SOURCES
                   for file in PROJECT.glob(pattern) if _is_source(file)})


def copy_module_sources(copy: Path) -> str:
    """Make a folder's sources equal the project's, touching only what differs; digest them."""
    names = module_sources()
    for name in names:
        data = (PROJECT / name).read_bytes()
        if not (copy / name).exists() or (copy / name).read_bytes() != data:
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            (copy / name).write_bytes(data)
    for file in _sources(copy):
        if file.relative_to(copy) not in names:
            file.unlink()
    return digest(*map(str, names), *(copy / name for name in names))


def module_options(kernel: Kernel, copy: Path) -> list[str]:
    """Return the words that have make build our modules in a copy of the sources."""
    # Debugging information would be nearly all of the module, which each guest reads as it boots.
    words = ["-C", str(kernel.build), f"M={copy}", "CONFIG_INFINIBAND_IPATH=m",
             "CONFIG_DEBUG_INFO_BTF_MODULES=", "KCFLAGS=-g0"]
    if kernel.has("KUNIT") and (copy / "tests" / "kunit").is_dir():
        words.append("CONFIG_INFINIBAND_IPATH_KUNIT_TEST=m")
    if (copy / "tests" / "kernel").is_dir():
        words.append("CONFIG_INFINIBAND_IPATH_VERBS_TEST=m")
    if kernel.has("GCOV_KERNEL"):
        words.append("GCOV_PROFILE=y")
    return words


def module_folder(kernel: Kernel) -> Path:
    """Return where this checkout's modules are built for a kernel."""
    return cache() / f"module-{kernel.folder.name}-{digest(str(PROJECT))}"


def modules(kernel: Kernel) -> dict[str, bytes]:
    """Build the driver and its test modules if they are stale, and return them by name."""
    copy = module_folder(kernel)
    if re.search(r"[\s:]", f"{copy}{kernel.build}"):
        raise LabError(f"kbuild cannot work with a space or a colon in {copy} or {kernel.build}")
    with locked(copy.name):
        version = copy_module_sources(copy)
        stamp = copy / ".built"
        if not stamp.exists() or stamp.read_text() != version:
            stamp.unlink(missing_ok=True)
            with step("building the driver"):
                make(*module_options(kernel, copy), "modules")
            stamp.write_text(version)
        built = ((copy / name).with_suffix(".ko")
                 for name in (copy / "modules.order").read_text().split())
        return {file.stem: file.read_bytes() for file in built}


def modprobe_rules(built: dict[str, bytes]) -> str:
    """Return rules that let modprobe load modules which depmod has not seen."""
    rules = ""
    for name, data in built.items():
        needs = re.search(rb"\0depends=([\w,-]+)\0", data)
        first = f"modprobe -a {needs[1].decode().replace(',', ' ')} && " if needs else ""
        rules += f"install {name} {first}insmod /lab/modules/{name}.ko $CMDLINE_OPTS\n"
        rules += f"remove {name} rmmod {name}\n"
    return rules
