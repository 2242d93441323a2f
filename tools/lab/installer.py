# SPDX-License-Identifier: GPL-2.0
"""Has a guest run the maintainer scripts of --package, which so need no root on the host.

What they change becomes a small read-only disk, which later guests lay over their root disk.
"""

import contextlib
import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

from . import emulator, image, kernels, programs, qemu, records, variables
from .agent import Agent, Message, Monitor
from .host import LAB, LabError, cached, die_with_parent, digest
from .options import Options
from .session import PATIENCE

OPTIONS = Options(nodes=1, driver="rxe", memory=2048)
# The scripts of a large set of packages take minutes.
LIMIT = 6 * PATIENCE
LINES_SHOWN = 40


def _install(machine: qemu.Machine, folder: Path) -> None:
    sinks = {Message.STDOUT: records.appender(folder / "layer.img"),
             Message.STDERR: records.appender(folder / "install.log")}
    with contextlib.ExitStack() as stack:
        fds = {"ram": os.memfd_create("installer")}
        stack.callback(os.close, fds["ram"])
        os.ftruncate(fds["ram"], OPTIONS.memory << 20)
        # There is no fabric, so only the agent's socket has a listener.
        pairs = {name: socket.socketpair() for name in ("eth", "control", "agent")}
        for name, (ours, theirs) in pairs.items():
            stack.enter_context(ours)
            fds[name] = stack.enter_context(theirs).fileno()
        with open(folder / "install.log", "a") as log:
            guest = stack.enter_context(subprocess.Popen(
                machine.command(0, fds), cwd=folder, pass_fds=list(fds.values()),
                stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True,
                preexec_fn=die_with_parent(signal.SIGKILL)))
        stack.callback(guest.kill)
        pairs["agent"][1].close()
        agent = Agent("its guest", pairs["agent"][0], Monitor())
        if not agent.monitor.wait(lambda: agent.ready, PATIENCE):
            raise LabError(f"its guest did not boot in {PATIENCE} s")
        job = agent.start(["ipath-install"], "/", variables.USUAL,
                          lambda stream, data: sinks[Message(stream)](stream, data))
        job.feed(b"")
        if not agent.monitor.wait(lambda: job.ended, LIMIT):
            raise LabError(f"the maintainer scripts did not end in {LIMIT} s")
        if job.status:
            raise LabError("the maintainer scripts failed")


def layer(root_disk: Path) -> Path:
    """Return the disk that completes a root disk whose packages are only unpacked."""
    def build(folder: Path) -> None:
        (folder / "initramfs").write_bytes(image.initramfs(programs.boot_files(kernel, False)))
        try:
            _install(qemu.Machine(emulator.program(), OPTIONS, kernel, root_disk, (),
                                  programs.tsc_khz()), folder)
        except LabError as error:
            log = (folder / "install.log").read_text(errors="replace")
            print(*log.splitlines()[-LINES_SHOWN:], sep="\n", file=sys.stderr)
            culprit = re.search(r"^dpkg: error processing package ([^\s:]+)", log, re.MULTILINE)
            cause = f"a maintainer script of {culprit[1]} failed" if culprit else error
            raise LabError(f"--package: {cause}; see {folder / 'install.log'}") from None
        (folder / "initramfs").unlink()

    kernel = kernels.get(OPTIONS.kernel)
    # A root disk that is made anew may have newer packages.
    version = digest(root_disk.parent.name, str(root_disk.stat().st_mtime_ns),
                     LAB / "guest" / "ipath-install")
    return cached(f"layer-{version}", "running the packages' maintainer scripts in a guest",
                  build) / "layer.img"
