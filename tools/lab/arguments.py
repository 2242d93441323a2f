# SPDX-License-Identifier: GPL-2.0
"""Reads the words of tools/ipath-lab's command line."""

import argparse
import contextlib
import dataclasses
import math
import re
import threading
from pathlib import Path
from typing import Any, NoReturn

from . import variables
from .commands import Request
from .host import LabError
from .options import Options

USAGE = """\
ipath-lab run    [OPTIONS] -- COMMAND...   every node runs COMMAND
       ipath-lab pair   [OPTIONS] -- COMMAND...   node0 runs COMMAND, then node1 COMMAND node0
       ipath-lab shell  [OPTIONS]                 a shell on one node
       ipath-lab up     [OPTIONS]                 boot a lab that stays
       ipath-lab exec   [OPTIONS] -- COMMAND...   one of its nodes runs COMMAND
       ipath-lab status [--name NAME]             list the labs that stay
       ipath-lab down   [--name NAME]             end one
       ipath-lab path   [OPTIONS] -- WHAT         print where one of these is: cache, fabric,
                                                  headers, kernel-tools, module, python, qemu\
"""
# The options that describe a lab, by their names in Options.
OF_THE_LAB = {field.name for field in dataclasses.fields(Options)} - {"env"}
# The options that each action takes.
ACTIONS = {
    "run": {*OF_THE_LAB, "name", "env", "timeout", "fail_fast"},
    "pair": {*OF_THE_LAB, "name", "env", "timeout", "fail_fast", "client", "stop_server"},
    "shell": {*OF_THE_LAB, "name", "env", "timeout", "node"},
    "up": {*OF_THE_LAB, "name", "env", "owner"},
    "exec": {"name", "env", "timeout", "node"},
    "status": {"name"},
    "down": {"name"},
    "path": {*OF_THE_LAB, "env", "timeout"},
}
WITH_WORDS = ("run", "pair", "exec", "path")
FLAGS = {"packages": "--package", "shares": "--share", "ipoib": "--no-ipoib"}


@dataclasses.dataclass(frozen=True)
class Given:
    request: Request
    options: Options
    # Whether any option says what lab to boot.
    describes_lab: bool
    name: str | None
    owner: int | None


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
    add("action", choices=list(ACTIONS), help=argparse.SUPPRESS)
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
    add("--package", dest="packages", action="append", metavar="NAME|FILE",
        help="install a Debian package, or a .deb file, in the guests; may be repeated")
    add("--share", dest="shares", action="append", type=Path, metavar="FOLDER",
        help="share another folder; may be repeated")
    add("--fault", metavar="SPEC", help="such as drop=1%%,reorder=0.01,seed=7")
    add("--pcap", type=Path, metavar="FILE",
        help="capture the InfiniBand packets, in a file or live through a FIFO")
    add("--timeout", type=_seconds, metavar="SECONDS", help="limit the commands' time")
    add("--boot-timeout", type=_seconds, metavar="SECONDS",
        help="limit the time until every port is ACTIVE")
    add("--logs", type=Path, metavar="FOLDER",
        help="keep the consoles, the fabric's log and core dumps")
    add("--debug", action="store_true", help="keep the driver's debug lines and trace there too")
    add("--opensm", metavar="WORDS", help="more options for opensm, as in --opensm='--lmc 2'")
    add("--append", metavar="WORDS", help="more kernel arguments")
    add("--no-ipoib", dest="ipoib", action="store_false", help="leave IPoIB out")
    add("--accel", choices=("tcg", "kvm"), help="default tcg; kvm is untested")
    add("--env", action="append", metavar="NAME[=VALUE]",
        help="a variable for the commands, by default with its value here; may be repeated")
    add("--fail-fast", action="store_true", help="end the run when a node's command fails")
    add("--client", metavar="SCRIPT",
        help="pair: what node1's shell runs; $SERVER is the server's name")
    add("--stop-server", action="store_true", help="pair: stop the server when its client ends")
    add("--name", help="a lab that stays, other than this folder's")
    add("--node", type=int, metavar="N", help="exec and shell: the node (default 0)")
    add("--owner", type=int, metavar="PID", help="up: end the lab when this process ends")
    return parser


def _flag(name: str) -> str:
    return FLAGS.get(name, f"--{name.replace('_', '-')}")


def _fields(kind: type[Any], values: dict[str, Any]) -> dict[str, Any]:
    return {field.name: tuple(value) if isinstance(value := values[field.name], list) else value
            for field in dataclasses.fields(kind) if field.name in values}


def parse(arguments: list[str]) -> Given:
    split = arguments.index("--") if "--" in arguments else len(arguments)
    known, unknown = _parser().parse_known_args(arguments[:split])
    values, words = vars(known), arguments[split + 1:]
    action = values.pop("action")
    if unknown and unknown[0].startswith("-"):
        raise LabError(f"unknown option {unknown[0]}")
    if (words or unknown) and action not in WITH_WORDS:
        raise LabError(f"{action} takes no command")
    if unknown:
        raise LabError(f"put -- before '{unknown[0]}'")
    if not words and action in WITH_WORDS:
        raise LabError(f"{action} needs something after --")
    for name in values:
        if name not in ACTIONS[action]:
            raise LabError(f"unknown option {_flag(name)} for {action}")
        if name in OF_THE_LAB and "name" in values and action != "up":
            raise LabError(f"{_flag(name)}: --name means a lab that is up, so give it to up")
    variables.resolve(values.get("env", ()))
    nodes = max(values.get("driver", "").count(",") + 1, 2)
    return Given(Request(action, words, **_fields(Request, values)),
                 Options(**_fields(Options, {"nodes": nodes, **values})),
                 not OF_THE_LAB.isdisjoint(values), values.get("name"), values.get("owner"))
