# SPDX-License-Identifier: GPL-2.0
"""Writes one guest's QEMU command line. Relative paths in it are in the run's folder."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from .host import LabError
from .kernels import Kernel
from .options import Options

EMULATED_CPU = "qemu64,+rdrand,+ssse3,+sse4.1,+sse4.2,+popcnt"
# On microvm, SeaBIOS puts the ACPI tables where the initramfs then goes.
WITHOUT_IOMMU = ("-machine", "microvm,pcie=on,rtc=on,memory-backend=ram", "-bios", "qboot.rom")
# microvm has none. In caching mode the guest announces each mapping, and QEMU passes it on.
WITH_IOMMU = ("-machine", "q35,sata=off,smbus=off,smm=off,memory-backend=ram",
              "-device", "intel-iommu,caching-mode=on,intremap=off")

KERNEL_ARGUMENTS = (
    # Any crash ends QEMU.
    "console=ttyS0 loglevel=5 oops=panic panic=-1 reboot=t",
    # An emulator on a busy host is neither a stalled CPU nor a bad clock.
    "tsc=reliable no_timer_check nmi_watchdog=0 watchdog_thresh=60",
    "rcupdate.rcu_cpu_stall_timeout=120 sysctl.kernel.hung_task_timeout_secs=300",
    # Work that only slows an emulator down.
    "mitigations=off nokaslr cryptomgr.notests init_on_alloc=0 audit=0 lsm=capability",
    "rodata=off i8042.nokbd i8042.noaux pcie_ports=compat sysctl.kernel.lock_stat=0",
    # Booting patches much kernel code, which QEMU can miss on another running CPU.
    # ipath-boot starts the others.
    "maxcpus=1 noreplace-smp",
    "kunit.enable=1 log_buf_len=1M printk.time=1 printk.devkmsg=on",
)
# modprobe reads this, so it holds when the driver is loaded again.
DEBUG_ARGUMENT = "{}.dyndbg=+pf"
MODULES = {"ipath": "ib_ipath", "qib": "ib_qib", "rxe": "rdma_rxe"}
# Linux takes 2048 bytes, and Machine.command() adds a few words.
MAX_APPEND = 2000 - len(" ".join(KERNEL_ARGUMENTS))


def check(options: Options) -> None:
    """Refuse more arguments than QEMU can boot."""
    room = MAX_APPEND - options.debug * len(DEBUG_ARGUMENT.format(MODULES["ipath"]))
    if len(os.fsencode(options.append)) > room:
        raise LabError(f"--append: the kernel has room for {room} more bytes")


@dataclass(frozen=True)
class Machine:
    """What all guests of a lab have in common."""

    program: Path
    options: Options
    kernel: Kernel
    root_disk: Path
    shares: Sequence[Path]
    tsc_khz: int
    plugin: Path | None = None
    # What lies over the root disk; see installer.py.
    layer: Path | None = None

    def command(self, node: int, fds: Mapping[str, int]) -> list[str]:
        """Return the command, given the descriptors that it inherits: ram, agent, eth, control."""
        options = self.options
        kvm = options.accel == "kvm"
        arguments = [*KERNEL_ARGUMENTS, f"nr_cpus={options.cpus}",
                     "" if kvm else f"tsc_early_khz={self.tsc_khz}",
                     "intel_iommu=on" if options.iommu else "",
                     DEBUG_ARGUMENT.format(MODULES[options.drivers[node]]) if options.debug else "",
                     options.append]
        bus = "pci" if options.iommu else "device"
        words = [
            str(self.program), "-name", f"node{node}", "-nodefaults", "-no-user-config",
            "-display", "none", "-no-reboot",
            *(WITH_IOMMU if options.iommu else WITHOUT_IOMMU),
            "-accel", "kvm" if kvm else "tcg,thread=multi",
            "-cpu", "host" if kvm else EMULATED_CPU,
            # If only one CPU is possible, QEMU leaves out the guest's memory barriers. The
            # fabric, which shares the guest's memory, depends on them.
            "-smp", f"{options.cpus},maxcpus={max(options.cpus, 2)}",
            "-m", f"{options.memory}M",
            "-object", f"memory-backend-file,id=ram,size={options.memory}M,share=on,"
                       f"mem-path=/proc/self/fd/{fds['ram']}",
            "-kernel", str(self.kernel.folder / "image"), "-initrd", "initramfs",
            "-append", " ".join(arguments),
            "-serial", f"file:node{node}.console",
            "-netdev", f"socket,id=eth,fd={fds['eth']}",
            "-device", f"virtio-net-{bus},netdev=eth,mac=52:54:00:00:00:{node + 1:02x}",
            "-device", f"virtio-serial-{bus},max_ports=3",
        ]
        for number, name in enumerate(("agent", "control"), 1):
            words += ["-chardev", f"socket,id={name},fd={fds[name]}",
                      "-device", f"virtserialport,chardev={name},name={name},nr={number}"]
        disks = {"root": self.root_disk}
        if not options.system:
            disks["modules"] = self.kernel.folder / "modules.img"
        if self.layer:
            disks["layer"] = self.layer
        if options.changes:
            disks["changes"] = options.changes.absolute()
        for name, disk in disks.items():
            # By default QEMU pauses the guest, for good, when the host's disk is full.
            access = "cache=unsafe,werror=report" if name == "changes" else "readonly=on"
            words += ["-drive", f"if=none,id={name},format=raw,{access},file={_escape(disk)}",
                      "-device", f"virtio-blk-{bus},drive={name},serial={name}"]
        for number, folder in enumerate(self.shares):
            words += ["-fsdev", f"local,id=share{number},security_model=none,multidevs=remap,"
                                f"path={_escape(folder)}",
                      "-device", f"virtio-9p-{bus},fsdev=share{number},mount_tag=share{number}"]
        if self.plugin:
            words += ["-plugin", f"{_escape(self.plugin)},counts=node{node}.blocks"]
        return words + _cards(node, options.cards_of(node))


def _escape(path: Path) -> str:
    return str(path).replace(",", ",,")


def _cards(node: int, count: int) -> list[str]:
    """Each card is behind a root port of its own, since ib_qib needs a bridge above it."""
    words = []
    for card in range(count):
        device = {"driver": "vfio-user-pci", "bus": f"bridge{card}",
                  # A busy host is no dead card.
                  "x-msg-timeout": 600_000,
                  "socket": {"type": "unix", "path": f"node{node}.card{card}"}}
        words += ["-device", f"pcie-root-port,id=bridge{card},chassis={card + 1}",
                  "-device", json.dumps(device)]
    return words
