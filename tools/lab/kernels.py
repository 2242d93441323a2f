# SPDX-License-Identifier: GPL-2.0
"""Turns Debian's kernel packages, a build folder or an installed kernel into what a guest boots."""

import lzma
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from . import debian, foreign, kbuild
from .host import LabError, cached, digest, run
from .image import make_disk

META_PACKAGES = {"6.12": "linux-image-6.12-amd64", "6.1": "linux-image-amd64"}
# On a Debian 13 host.
META_PACKAGES_13 = {"6.12": "linux-image-amd64"}
BACKPORTS = {"latest": "linux-image-amd64", "rt": "linux-image-rt-amd64"}
NAMES = (*META_PACKAGES, *BACKPORTS, *kbuild.FLAVOURS)

# Loaded from the initramfs, where the kernel has them as modules.
BOOT_MODULES = ("virtio_mmio", "virtio_pci", "virtio_blk", "virtio_console", "virtio_net",
                "crc32c_generic", "erofs", "overlay", "9pnet_virtio", "9p")
EARLY_MODULES = (*BOOT_MODULES, "ib_uverbs", "ib_umad", "rdma_ucm")
# An installed system loads the rest by itself, and may keep its changes on a disk.
SYSTEM_MODULES = (*BOOT_MODULES, "ext4")
NEEDED_OPTIONS = ("MODULES", "ACPI", "PCI_MSI", "PCI_MMCONFIG", "BLK_DEV_INITRD", "DEVTMPFS",
                  "TMPFS", "SERIAL_8250_CONSOLE", "VIRTIO_MMIO", "VIRTIO_BLK", "VIRTIO_CONSOLE",
                  "VIRTIO_NET", "EROFS_FS", "OVERLAY_FS", "NET_9P_VIRTIO", "9P_FS",
                  "INFINIBAND_USER_ACCESS", "INFINIBAND_USER_MAD", "I2C_ALGOBIT")
# Drivers for hardware that no guest has. Without them depmod takes a fraction of the time.
UNUSED_FOLDERS = ("sound", "drivers/gpu", "drivers/media", "drivers/net/wireless", "drivers/iio",
                  "drivers/net/ethernet", "drivers/staging", "drivers/usb", "drivers/hid",
                  "drivers/input", "drivers/hwmon", "drivers/comedi", "drivers/platform")
BUILD_TOOLS = ("usr/bin/*", "usr/libexec/gcc/**/*", "usr/lib/linux-kbuild-*/**/*")
XZ_MAGIC = b"\xfd7zXZ\0"


@dataclass(frozen=True)
class Kernel:
    """A folder of the cache with image, modules.img, early/ and a link to the build folder."""

    folder: Path

    @property
    def build(self) -> Path:
        return (self.folder / "build").resolve()

    def has(self, option: str) -> bool:
        return _options(self.build).get(option, "n") != "n"


def _options(build: Path) -> dict[str, str]:
    return kbuild.parse_config((build / ".config").read_text())


def _pack_modules(folder: Path, root: Path, release: str) -> None:
    """Make the disk of modules, and copy out those that are needed before it can be read."""
    run(["depmod", "-b", root, release])
    _copy_early(folder, root, release, EARLY_MODULES)
    make_disk(root / "lib" / "modules", folder / "modules.img")


def _copy_early(folder: Path, root: Path, release: str, names: Sequence[str]) -> None:
    plan = run(["modprobe", "-d", root, "-S", release, "-C", "/dev/null", "--show-depends", "-a",
                *(name for name in names if _is_module(root, release, name))])
    (folder / "early").mkdir()
    for index, name in enumerate(dict.fromkeys(re.findall(r"^insmod (.*?) *$", plan, re.M))):
        data = Path(name).read_bytes()
        copy = folder / "early" / f"{index:02}-{Path(name).name.removesuffix('.xz')}"
        copy.write_bytes(lzma.decompress(data) if data.startswith(XZ_MAGIC) else data)
        # Checking type information and signatures takes an emulator seconds.
        run(["objcopy", "--remove-section=.BTF", copy])


def _is_module(root: Path, release: str, name: str) -> bool:
    listing = "".join((root / "lib" / "modules" / release / file).read_text()
                      for file in ("modules.dep", "modules.builtin"))
    return f"/{name}.ko" in listing.replace("-", "_")


def _unpack_image(source: Path, target: Path) -> None:
    """Take the ELF file out of a bzImage: QEMU starts it by PVH, and the guest saves seconds."""
    data = source.read_bytes()
    setup_bytes = (data[0x1f1] + 1) * 512
    offset, length = (int.from_bytes(data[at:at + 4], "little") for at in (0x248, 0x24c))
    payload = data[setup_bytes + offset:][:length - 4]
    if payload.startswith(XZ_MAGIC):
        target.write_bytes(lzma.decompress(payload))
    else:
        packed = target.with_suffix(".zst")
        packed.write_bytes(payload)
        run(["zstd", "-q", "-d", "--rm", packed, "-o", target])


def _unpack_stock(folder: Path, release: str, packages: Sequence[str],
                  origin: str | None = None) -> None:
    """Fill a kernel's folder from the packages that hold its image, modules and headers."""
    root = folder / "root"
    (root / "usr" / "lib").mkdir(parents=True)
    (root / "lib").symlink_to("usr/lib")
    debian.unpack(packages, root, origin)

    makefile = root / "usr" / "src" / f"linux-headers-{release}" / "Makefile"
    makefile.write_text(re.sub(r"(?<=[ =])/usr/src/", lambda path: f"{root}{path[0]}",
                               makefile.read_text()))
    (folder / "build").symlink_to(makefile.parent)
    modules = root / "lib" / "modules" / release
    image = root / "boot" / f"vmlinuz-{release}"
    if not image.exists():
        image = (modules / "vmlinuz").rename(root / "vmlinuz")
    _unpack_image(image, folder / "image")
    for unused in UNUSED_FOLDERS:
        shutil.rmtree(modules / "kernel" / unused, ignore_errors=True)
    _pack_modules(folder, root, release)
    shutil.rmtree(modules.parent)


def _stock(name: str) -> Kernel:
    packages = META_PACKAGES_13 if debian.host_release() == "13" else META_PACKAGES
    if name not in packages:
        raise LabError(f"--kernel {name}: Debian 13 has no such kernel; use 6.12 or a build folder")

    def build(folder: Path) -> None:
        image = debian.dependency(packages[name], r"linux-image-\d.*")
        release = image.removeprefix("linux-image-")
        headers = f"linux-headers-{release}"
        common = debian.dependency(headers, r"linux-headers-.*-common")
        _unpack_stock(folder, release,
                      [image, headers, common, debian.dependency(headers, r"linux-kbuild-.*")])

    return Kernel(cached(f"kernel-{name}-{digest(*EARLY_MODULES, *UNUSED_FOLDERS)}",
                         f"fetching and unpacking Debian's {name} kernel", build))


def _backport(name: str) -> Kernel:
    """Return a kernel of the backports, with the compiler and the tools that its headers need."""
    release = debian.newest(BACKPORTS[name], r"linux-image-\d.*").removeprefix("linux-image-")

    def build(folder: Path) -> None:
        packages = debian.closure([f"linux-headers-{release}"], debian.BACKPORTS)
        _unpack_stock(folder, release,
                      [f"linux-binary-{release}", f"linux-modules-{release}", *packages],
                      debian.BACKPORTS)
        root = folder / "root"
        foreign.wrap(root, (file for pattern in BUILD_TOOLS for file in root.glob(pattern)))
        with open(folder / "build" / ".kernelvariables", "a") as variables:
            variables.write(f"override CROSS_COMPILE = {root}/usr/bin/x86_64-linux-gnu-\n"
                            f"override PAHOLE = {root}/usr/bin/pahole\n")

    return Kernel(cached(f"kernel-{release}-{digest(*EARLY_MODULES, *UNUSED_FOLDERS)}",
                         f"fetching and unpacking Debian's {release} kernel", build))


def check_folder(tree: Path) -> None:
    """Refuse a folder that holds no kernel which the lab can boot."""
    for file in (".config", "vmlinux", "modules.order", "Module.symvers"):
        if not (tree / file).is_file():
            raise LabError(f"--kernel {tree}: neither {', '.join(NAMES)} nor a finished kernel "
                           f"build (it has no {file})")
    options = _options(tree)
    missing = [f"CONFIG_{name}" for name in NEEDED_OPTIONS if options.get(name, "n") == "n"]
    if missing:
        raise LabError(f"the kernel in {tree} lacks {', '.join(missing)}")


def _built(tree: Path) -> Kernel:
    check_folder(tree)
    # The build folder's own modules are never compressed, whatever modules_install would do.
    modules = [Path(name).with_suffix(".ko")
               for name in (tree / "modules.order").read_text().split()]

    def build(folder: Path) -> None:
        (folder / "build").symlink_to(tree)
        if _options(tree).get("PVH") == "y":
            run(["objcopy", "--strip-debug", tree / "vmlinux", folder / "image"])
        else:
            shutil.copy(tree / "arch" / "x86" / "boot" / "bzImage", folder / "image")
        release = (tree / "include" / "config" / "kernel.release").read_text().strip()
        target = folder / "root" / "lib" / "modules" / release
        target.mkdir(parents=True)
        for module in modules:
            (target / "kernel" / module).parent.mkdir(parents=True, exist_ok=True)
            run(["objcopy", "--strip-debug", tree / module, target / "kernel" / module])
        for file in ("modules.order", "modules.builtin", "modules.builtin.modinfo"):
            shutil.copy(tree / file, target)
        _pack_modules(folder, folder / "root", release)
        shutil.rmtree(folder / "root")

    times = (str((tree / file).stat().st_mtime_ns) for file in (Path("vmlinux"), *modules))
    return Kernel(cached(f"kernel-built-{digest(str(tree), *EARLY_MODULES, *times)}",
                         f"packing the kernel in {tree}", build))


def installed(system: Path) -> Kernel:
    """Return the kernel of a Debian tree. Its modules stay there, and nothing builds against it."""
    images = list(system.glob("boot/vmlinuz-*"))
    if len(images) != 1 or not (system / "usr/lib/systemd/systemd").is_file():
        raise LabError(f"--system {system}: it needs systemd, and exactly one boot/vmlinuz-*")
    release = images[0].name.removeprefix("vmlinuz-")

    def build(folder: Path) -> None:
        (folder / "build").mkdir()
        shutil.copy(system / "boot" / f"config-{release}", folder / "build" / ".config")
        _unpack_image(images[0], folder / "image")
        _copy_early(folder, system, release, SYSTEM_MODULES)

    return Kernel(cached(f"kernel-installed-{digest(images[0], *SYSTEM_MODULES)}",
                         f"unpacking the kernel in {system}", build))


def get(name: str) -> Kernel:
    """Return the kernel that --kernel names, fetching or building it if need be."""
    if name in META_PACKAGES:
        return _stock(name)
    if name in BACKPORTS:
        return _backport(name)
    return _built(kbuild.kernel(name) if name in kbuild.FLAVOURS else Path(name).resolve())
