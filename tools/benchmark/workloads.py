# SPDX-License-Identifier: GPL-2.0
"""Samples of Debian's programs, set up by tools/workloads. node0 serves, and node1 is the client.

A function that is cached sets a lab up once.
"""

import functools
import json
import re
import shlex
from collections.abc import Callable, Sequence

from lab.agent import Job
from lab.cluster import Lab
from lab.host import LabError

from .results import Sample
from .samples import BANDWIDTH, SAMPLE_SECONDS, finish, sh

# The same as the tests have, so that the cache needs one disk for both.
PACKAGES = ("fio", "iperf3", "libfabric-bin", "nfs-kernel-server", "nvme-cli", "open-iscsi",
            "openmpi-bin", "openssh-server", "prometheus-node-exporter", "python3-mpi4py", "qperf",
            "socat", "srptools", "ucx-utils")
STORE_MIB = 32
CONNECTION_STEPS = ("create id", "resolve addr", "resolve route", "create qp", "connect")


def _serve(lab: Lab, words: Sequence[str]) -> Job:
    """Return once the server listens."""
    known = finish(lab.start(["ipath-listening", "--list"]))
    server = lab.start(words)
    probe = lab.start(["ipath-listening", known])
    lab.monitor.wait(lambda: probe.ended or server.ended, SAMPLE_SECONDS)
    if server.ended or not probe.ended:
        raise LabError(f"the server does not listen: {server}")
    return server


@functools.cache
def _iperf_server(lab: Lab) -> None:
    _serve(lab, ["iperf3", "--server"])


def iperf(lab: Lab, mode: str | None) -> Sample:
    """TCP over IPoIB in a mode, or else over the Ethernet."""
    for node in 0, 1:
        if mode:
            sh(lab, f"read mode </sys/class/net/ib0/mode; [ $mode = {shlex.quote(mode)} ] || "
                    f"tools/workloads/ipoib {shlex.quote(mode)}", node)
        else:
            # Without offloads, only an MTU like IPoIB's gives TCP segments of the same size.
            sh(lab, "ip link set eth0 mtu 65520", node)
    address = "node0-ib" if mode else "node0"
    _iperf_server(lab)
    report = json.loads(sh(lab, f"until ping -c 1 -W 2 {address} >&2; do sleep 0.1; done; "
                                f"iperf3 --client {address} --time 1 --json", 1))
    return {BANDWIDTH: report["end"]["sum_received"]["bits_per_second"] / 8 / (1 << 20)}


def connections(lab: Lab, count: int) -> Sample:
    """cmtime takes all connections through each step at once, and prints its milliseconds."""
    server = _serve(lab, ["cmtime"])
    report = finish(lab.start(["cmtime", "-s", "node0-ib", "-c", str(count)], 1))
    server.kill()
    server.wait(SAMPLE_SECONDS)
    if re.search("error|fail", report, re.I):
        raise ValueError(report)
    steps = dict(re.findall(r"^(\w[\w ]*?) *: *(\d+\.\d\d)", report, re.M))
    return {"connections/s": 1000 * count / sum(float(steps[step]) for step in CONNECTION_STEPS)}


@functools.cache
def _mpi_server(lab: Lab) -> None:
    sh(lab, "tools/workloads/mpi serve", 1)


def mpi(lab: Lab) -> Sample:
    _mpi_server(lab)
    report = sh(lab, "tools/workloads/mpi run tools/benchmark/mpi-rates")
    rates: dict[str, float] = json.loads(re.findall(r"^\{.*\}$", report, re.M)[0])
    return rates


@functools.cache
def nvme_disk(lab: Lab) -> str:
    """Have node0 serve a RAM disk, and return its name on node1."""
    sh(lab, f"modprobe brd rd_nr=1 rd_size={STORE_MIB << 10}; "
            f"head -c {STORE_MIB}M /dev/zero >/dev/ram0; "
            "tools/workloads/nvme serve /dev/ram0 node0-ib")
    return sh(lab, "tools/workloads/nvme attach node0-ib", 1).strip()


@functools.cache
def nfs_file(lab: Lab) -> str:
    """Have node0 serve a file from its memory, and return its name on node1."""
    sh(lab, "tools/workloads/nfs serve /tmp/export; "
            f"head -c {STORE_MIB}M /dev/zero >/tmp/export/file")
    return sh(lab, "tools/workloads/nfs attach node0-ib", 1).strip() + "/file"


def fio(lab: Lab, store: Callable[[Lab], str], direction: str, size: int, depth: int) -> Sample:
    report = finish(lab.start([
        "fio", "--name=bench", f"--filename={store(lab)}", f"--rw=rand{direction}", f"--bs={size}",
        "--direct=1", "--ioengine=libaio", f"--iodepth={depth}", "--thread",
        "--clocksource=clock_gettime", "--time_based", "--ramp_time=200ms", "--runtime=1",
        "--output-format=json"], 1))
    job = json.loads(report[report.index("{"):])["jobs"][0]
    return {BANDWIDTH: job[direction]["bw_bytes"] / (1 << 20)}
