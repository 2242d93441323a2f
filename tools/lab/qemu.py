# SPDX-License-Identifier: GPL-2.0
"""Writes one guest's QEMU command line. Relative paths in it are in the run's folder."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from .host import LabError, run, tool
from .kernels import Kernel
from .options import Options

# microvm maps this much RAM at address 0, and the rest at 4 GiB.
LOW_MEMORY = 3 << 30
EMULATED_CPU = "qemu64,+rdrand,+ssse3,+sse4.1,+sse4.2,+popcnt"
# Each attachment's device in QEMU, and what to do without it.
CARD_DEVICES = {
    "pci": ("x-pci-proxy-dev", "use --attach shm and --driver ipath"),
    "shm": ("ivshmem-doorbell", "use --attach pci"),
}

KERNEL_ARGUMENTS = (
    # Any crash ends QEMU.
    "console=ttyS0 loglevel=5 oops=panic panic=-1 reboot=t",
    # An emulator on a busy host is neither a stalled CPU nor a bad clock.
    "tsc=reliable no_timer_check nmi_watchdog=0 watchdog_thresh=60",
    "rcupdate.rcu_cpu_stall_timeout=120 sysctl.kernel.hung_task_timeout_secs=300",
    # Work that only slows an emulator down.
    "mitigations=off nokaslr cryptomgr.notests init_on_alloc=0 audit=0 lsm=capability",
    "rodata=off i8042.nokbd i8042.noaux pcie_ports=compat sysctl.kernel.lock_stat=0",
    # Booting patches much kernel code, which QEMU 7.2 can miss on another running CPU.
    # ipath-boot starts the others.
    "maxcpus=1 noreplace-smp",
    "kunit.enable=1 log_buf_len=1M printk.time=1 printk.devkmsg=on",
)
# Linux takes 2048 bytes, and Machine.command() adds a few words.
MAX_APPEND = 2000 - len(" ".join(KERNEL_ARGUMENTS))


def check(options: Options) -> None:
    """Refuse what QEMU cannot boot: too many arguments, or an attachment that it lacks."""
    if len(os.fsencode(options.append)) > MAX_APPEND:
        raise LabError(f"--append: the kernel has room for {MAX_APPEND} more bytes")
    program = tool("qemu-system-x86_64")
    devices = run([program, "-device", "help"])
    for attachment, (device, advice) in CARD_DEVICES.items():
        if attachment in map(options.attachment, range(options.nodes)) and (
                f'name "{device}"' not in devices):
            raise LabError(f"{program} has no {device}, which the {attachment} attachment needs; "
                           f"{advice}, or put Debian's qemu-system-x86 first on PATH")


@dataclass(frozen=True)
class Machine:
    """What all guests of a lab have in common."""

    options: Options
    kernel: Kernel
    root_disk: Path
    shares: Sequence[Path]
    tsc_khz: int
    plugin: Path | None

    def command(self, node: int, fds: Mapping[str, int]) -> list[str]:
        """Return the command, given the descriptors that it inherits: ram, agent, eth, pci..."""
        options = self.options
        kvm = options.accel == "kvm"
        arguments = [*KERNEL_ARGUMENTS, f"nr_cpus={options.cpus}",
                     "" if kvm else f"tsc_early_khz={self.tsc_khz}", options.append]
        words = [
            tool("qemu-system-x86_64"), "-name", f"node{node}", "-nodefaults", "-no-user-config",
            "-display", "none", "-no-reboot",
            "-machine", "microvm,pcie=on,rtc=on,memory-backend=ram",
            # Debian 12's default. SeaBIOS, Debian 13's, puts the ACPI tables where the initramfs
            # then goes, and the guest finds no device.
            "-bios", "qboot.rom",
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
            "-device", f"virtio-net-device,netdev=eth,mac=52:54:00:00:00:{node + 1:02x}",
            "-device", "virtio-serial-device,max_ports=3",
        ]
        for number, name in enumerate(("agent", "control"), 1):
            words += ["-chardev", f"socket,id={name},fd={fds[name]}",
                      "-device", f"virtserialport,chardev={name},name={name},nr={number}"]
        disks = {"root": self.root_disk}
        if not options.system:
            disks["modules"] = self.kernel.folder / "modules.img"
        if options.changes:
            disks["changes"] = options.changes.absolute()
        for name, disk in disks.items():
            # By default QEMU pauses the guest, for good, when the host's disk is full.
            access = "cache=unsafe,werror=report" if name == "changes" else "readonly=on"
            words += ["-drive", f"if=none,id={name},format=raw,{access},file={_escape(disk)}",
                      "-device", f"virtio-blk-device,drive={name},serial={name}"]
        for number, folder in enumerate(self.shares):
            words += ["-fsdev", f"local,id=share{number},security_model=none,multidevs=remap,"
                                f"path={_escape(folder)}",
                      "-device", f"virtio-9p-device,fsdev=share{number},mount_tag=share{number}"]
        if self.plugin:
            words += ["-plugin", f"{_escape(self.plugin)},counts=node{node}.blocks"]
        return words + _card(node, options.attachment(node), fds)


def _escape(path: Path) -> str:
    return str(path).replace(",", ",,")


def _card(node: int, attachment: str, fds: Mapping[str, int]) -> list[str]:
    if attachment == "shm":
        return ["-chardev", f"socket,id=card,path=node{node}.ivshmem",
                "-device", "ivshmem-doorbell,chardev=card,vectors=32"]
    if attachment == "pci":
        # ib_qib needs a bridge above the card. The model raises interrupts through qtest.
        return ["-device", "pcie-root-port,id=bridge,chassis=1",
                "-device", f"x-pci-proxy-dev,id=card,bus=bridge,fd={fds['pci']}",
                "-chardev", f"socket,id=qtest,fd={fds['qtest']}",
                "-qtest", "chardev:qtest", "-qtest-log", "none"]
    return []
