# SPDX-License-Identifier: GPL-2.0
"""The command line of tools/ipath-lab."""

import argparse
import contextlib
import dataclasses
import errno
import math
import os
import re
import select
import signal
import sys
import termios
import threading
import time
import tty
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn

from . import emulator, kbuild, kernels, programs
from .agent import Job, Timeout
from .cluster import Lab
from .host import LabError, cache, say
from .options import Options
from .output import Output, Printer, Text

STATUS_TIMEOUT = 124
STATUS_LAB_FAILED = 125
ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
# How long the readers of our output get, after a time-out or a signal.
READER_GRACE = 3

USAGE = """\
ipath-lab run   [OPTIONS] -- COMMAND...   every node runs COMMAND
       ipath-lab pair  [OPTIONS] -- COMMAND...   node0 runs COMMAND, then node1 COMMAND node0
       ipath-lab shell [OPTIONS]                 a shell on node0
       ipath-lab path  [OPTIONS] -- WHAT         print where one of these is: cache, fabric,
                                                 headers, kernel-tools, module, qemu\
"""


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise LabError(message)


def _mebibytes(text: str) -> int:
    size = re.fullmatch(r"(\d+) *([MG]?)(?:i?B)?", text.strip(), re.IGNORECASE)
    if not size:
        raise argparse.ArgumentTypeError(f"'{text}' is no size like 512M or 2G")
    return int(size[1]) * (1024 if size[2].upper() == "G" else 1)


def _seconds(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < float(text) < math.inf:
            return min(float(text), threading.TIMEOUT_MAX)
    raise argparse.ArgumentTypeError(f"'{text}' is no positive number of seconds")


def _parser() -> Parser:
    parser = Parser(prog="ipath-lab", usage=USAGE, allow_abbrev=False,
                    argument_default=argparse.SUPPRESS,
                    epilog="Exit status: the commands' highest; 124 on a time-out; 125 if the lab "
                           "failed, a kernel warned or the model reported misuse.")
    add = parser.add_argument
    add("action", choices=("run", "pair", "shell", "path"), help=argparse.SUPPRESS)
    add("--nodes", type=int, metavar="N", help="guests (default 2)")
    add("--cpus", type=int, metavar="N", help="CPUs in each guest (default 1)")
    add("--cards", type=int, metavar="N", help="cards in each guest (default 1)")
    add("--ports", type=int, metavar="1|2", help="ports on each card (default 1)")
    add("--memory", type=_mebibytes, metavar="SIZE", help="RAM in each guest (default 1G)")
    add("--iommu", action="store_true", help="put the cards behind an IOMMU")
    add("--vectors", type=int, metavar="N",
        help="MSI-X vectors of each card (default 32); 0 leaves MSI and INTx")
    add("--silicon", metavar="SPEC", help="another chip of the family: NAME,... or random,seed=N")
    add("--timing", type=str.lower, metavar="patient|strict",
        help="strict: the wire has a rate, SDMA takes time, and a full ring drops")
    add("--driver", metavar="D[,D...]", help="ipath (default), qib or rxe; for all, or one a node")
    add("--kernel", metavar="K",
        help="6.12 (default), 6.1, latest, rt, debug, kcsan, debug-latest or a build folder")
    add("--release", metavar="12|13", help="the guests' Debian release (default: the host's)")
    add("--system", type=Path, metavar="FOLDER",
        help="boot an installed Debian tree, with its own kernel, drivers and systemd")
    add("--changes", type=Path, metavar="FILE",
        help="keep what that system writes, so that the next run is a reboot")
    add("--switch", action="store_true", help="use a switch where a cable would do")
    add("--topology", type=Path, metavar="FILE",
        help="the fabric, as ibnetdiscover prints it or ibsim reads it")
    add("--package", dest="packages", action="append", metavar="NAME",
        help="add a Debian package to the guests; may be repeated")
    add("--share", dest="shares", action="append", type=Path, metavar="FOLDER",
        help="share another folder; may be repeated")
    add("--fault", metavar="SPEC", help="such as drop=1%%,reorder=0.01,seed=7")
    add("--pcap", type=Path, metavar="FILE",
        help="capture the InfiniBand packets, in a file or live through a FIFO")
    add("--timeout", type=_seconds, metavar="SECONDS", default=None,
        help="limit the commands' time")
    add("--boot-timeout", type=_seconds, metavar="SECONDS",
        help="limit the time until every port is ACTIVE")
    add("--logs", type=Path, metavar="FOLDER", help="keep the consoles and the fabric's log")
    add("--opensm", metavar="WORDS", help="more options for opensm, as in --opensm='--lmc 2'")
    add("--append", metavar="WORDS", help="more kernel arguments")
    add("--no-ipoib", dest="ipoib", action="store_false", help="leave IPoIB out")
    add("--accel", choices=("tcg", "kvm"), help="default tcg; kvm is untested")
    return parser


def _options(given: argparse.Namespace) -> Options:
    names = {field.name for field in dataclasses.fields(Options)}
    values = {name: value for name, value in vars(given).items() if name in names}
    for name in ("packages", "shares"):
        values[name] = tuple(values.get(name, ()))
    values.setdefault("nodes", max(values.get("driver", "").count(",") + 1, 2))
    return Options(**values)


def _path(options: Options, what: str) -> Path:
    if what == "cache":
        return cache()
    if what == "fabric":
        return programs.fabric()
    if what == "qemu":
        return emulator.program()
    if what == "kernel-tools":
        return kbuild.source()
    if what == "headers":
        return kernels.get(options.kernel).build
    if what == "module":
        kernel = kernels.get(options.kernel)
        programs.modules(kernel)
        return programs.module_folder(kernel)
    raise LabError(f"path: '{what}' is none of cache, fabric, headers, kernel-tools, module, qemu")


def _forward_input(job: Job) -> None:
    with contextlib.suppress(OSError):
        # Standard input may be non-blocking.
        while select.select([0], [], []) and (data := os.read(0, 4096)):
            job.feed(data)
    job.feed(b"")


def _wait(lab: Lab, jobs: Sequence[Job], output: Output, timeout: float | None) -> None:
    try:
        if not lab.monitor.wait(lambda: all(job.ended for job in jobs), timeout):
            raise Timeout()
    finally:
        for job in jobs:
            job.kill()


def _shell(lab: Lab, output: Output, timeout: float | None) -> int:
    terminal = os.isatty(0) and os.isatty(1)
    job = lab.start(["bash"], sink=Printer(output, ""), terminal=terminal, feed=True)

    def resize(*_: object) -> None:
        columns, rows = os.get_terminal_size(1)
        job.resize(rows, columns)

    with contextlib.ExitStack() as stack:
        if terminal:
            stack.callback(termios.tcsetattr, 0, termios.TCSANOW, termios.tcgetattr(0))
            tty.setraw(0, termios.TCSANOW)
            signal.signal(signal.SIGWINCH, resize)
            resize()
        threading.Thread(target=_forward_input, args=(job,), daemon=True).start()
        _wait(lab, [job], output, timeout)
        if terminal:
            output.drain(READER_GRACE)
    return job.wait()


def _run(options: Options, action: str, words: Sequence[str], output: Output,
         timeout: float | None) -> int:
    printers = [Printer(output, f"node{node}: " if options.nodes > 1 else "")
                for node in range(options.nodes)]
    with contextlib.ExitStack() as stack:
        # These run last: a job in the background may print until its guest is stopped.
        for printer in printers:
            stack.callback(printer.finish)
        lab = stack.enter_context(Lab(options))
        stack.callback(output.release)
        output.on_error = lab.monitor.fail
        output.deadline = timeout and time.monotonic() + timeout
        if action == "shell":
            return _shell(lab, output, timeout)
        if action == "pair":
            jobs = lab.pair(words, timeout=timeout, sinks=printers)
        else:
            jobs = [lab.start(words, node, printer) for node, printer in enumerate(printers)]
            _wait(lab, jobs, output, timeout)
        status = max(job.wait() for job in jobs)
    return status


def _main(arguments: list[str], output: Output) -> int:
    split = arguments.index("--") if "--" in arguments else len(arguments)
    given, unknown = _parser().parse_known_args(arguments[:split])
    words = arguments[split + 1:]
    if unknown:
        raise LabError(f"unknown option {unknown[0]}" if unknown[0].startswith("-")
                       else f"put -- before '{unknown[0]}'")
    if bool(words) == (given.action == "shell"):
        raise LabError("shell takes no command" if words
                       else f"{given.action} needs something after --")
    options = _options(given)
    if given.action == "path":
        print(_path(options, " ".join(words)))
        return 0
    if given.action == "pair" and options.nodes < 2:
        raise LabError("pair needs two nodes")
    try:
        return _run(options, given.action, words, output, given.timeout)
    except Timeout:
        say(f"timed out after {given.timeout:g} s")
        return STATUS_TIMEOUT


def _unwind(number: int, _: object) -> NoReturn:
    """Take the labs down in order. That is bounded, so a second signal must not cut it short."""
    for signum in ENDING_SIGNALS:
        signal.signal(signum, lambda *_: None)
    sys.exit(128 + number)


def guarded(program: Callable[[], int]) -> int:
    """Run a program that uses labs, and turn their failures into one line and a status."""
    for signum in ENDING_SIGNALS:
        signal.signal(signum, _unwind)
    try:
        return program()
    except Timeout as error:
        say(f"timed out: {error}")
        return STATUS_TIMEOUT
    except LabError as error:
        say(str(error))
    except OSError as error:
        if error.errno == errno.EPIPE:
            return 128 + signal.SIGPIPE
        say(f"{error.filename or 'writing a file'}: {error.strerror}")
    return STATUS_LAB_FAILED


def _drained(output: Output) -> bool:
    if unread := output.drain(READER_GRACE):
        say(f"gave up on a reader that has not taken up to {unread} bytes of output")
    return not unread


def _deliver(output: Output, status: int) -> int:
    """Wait for the readers of our output, and return the status that then applies."""
    drained = _drained(output)
    if status in (STATUS_TIMEOUT, STATUS_LAB_FAILED):
        return status
    if output.error:
        raise output.error
    return status if drained else STATUS_TIMEOUT


def main() -> int:
    output = Output()
    with contextlib.redirect_stdout(Text(output, 1)), contextlib.redirect_stderr(Text(output, 2)):
        try:
            status = guarded(lambda: _main(sys.argv[1:], output))
            return guarded(lambda: _deliver(output, status))
        except SystemExit as ending:
            # With status 0 it is the parser's, after --help.
            output.deadline = 0 if ending.code else None
            raise
        finally:
            if not _drained(output):
                output.drain(READER_GRACE)
