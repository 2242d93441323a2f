# SPDX-License-Identifier: GPL-2.0
"""The ways to take one sample in a running lab. Counts are for a message, and sum both nodes."""

import collections
import contextlib
import json
import re
import time
from collections.abc import Iterator, Sequence

from lab import perftest, programs
from lab.agent import Job
from lab.cluster import PATIENCE, Lab, guest_path
from lab.host import PROJECT, LabError
from lab.profile import Profile, Profiler

from .results import Sample

NODES = (0, 1)
LATENCY = "us"
BANDWIDTH = "MiB/s"
RATE = "messages/s"
CHIP_COUNTS = {"register reads": "register_reads", "register writes": "register_writes",
               "interrupts": "interrupts"}
LOCKS = re.compile(r"_raw_(spin|read|write)_(try)?lock\w*|mutex_(try)?lock\w*|down_(read|write)\w*")
COPIES = re.compile(r"_*(memcpy|memmove)(_orig|_erms|_toio)?|rep_movs_alternative")
POST = "ib_uverbs_post_send [ib_uverbs]"
TIME_SLICE_MIB = 16 * 4096 / (1 << 20)
STRIDE_PACKETS = 4096


def finish(job: Job) -> str:
    if job.wait(PATIENCE):
        raise LabError(" ".join(str(job).split()))
    return job.stdout


def sh(lab: Lab, command: str, node: int = 0) -> str:
    """Run a script in the project's folder."""
    return finish(lab.start(f"cd '{guest_path(PROJECT)}'; {command}", node))


def pause_opensm(lab: Lab) -> None:
    """Its sweeps would take time and be counted."""
    if "rxe" not in lab.options.drivers:
        sh(lab, "read pid _ </run/opensm.pid; kill -STOP $pid")


def _chip_counts(lab: Lab) -> collections.Counter[str]:
    if "rxe" in lab.options.drivers:
        return collections.Counter()
    return sum((collections.Counter(lab.counters(node)) for node in NODES), collections.Counter())


@contextlib.contextmanager
def _pair(lab: Lab, words: Sequence[str], port: int = 18515,
          client: int = 1) -> Iterator[list[Job]]:
    """Start a program of perftest's at both ends. What is left of it ends with the block."""
    words = [*words, *perftest.OPTIONS, f"--port={port}"]
    jobs = [lab.start(words, 0)]
    try:
        probe = lab.start(f"until grep -qs ':{port:04X} 0*:0000 0A ' /proc/net/tcp*; "
                          "do sleep 0.05; done")
        lab.monitor.wait(lambda: probe.ended or jobs[0].ended, PATIENCE)
        probe.kill()
        if jobs[0].ended:
            finish(jobs[0])
        jobs.append(lab.start([*words, "node0"], client))
        yield jobs
    finally:
        for job in jobs:
            job.kill()
            job.wait(PATIENCE)


def _row(jobs: list[Job]) -> perftest.Row:
    """Wait for both ends, and return the client's figures."""
    output = finish(jobs[1])
    finish(jobs[0])
    return perftest.rows(output)[0]


def timed(lab: Lab, words: Sequence[str], figure: str, messages: int = 0) -> Sample:
    """Run perftest. If told how many messages that makes, add what the model has counted."""
    before = _chip_counts(lab)
    with _pair(lab, words) as jobs:
        row = _row(jobs)
    value = row.figure({LATENCY: perftest.TYPICAL_LATENCY, BANDWIDTH: perftest.AVERAGE_BANDWIDTH,
                        RATE: perftest.MESSAGE_RATE}[figure])
    if value is None:
        return None
    sample = {figure: value * 1e6 if figure == RATE else value}
    if messages and before:
        moved = _chip_counts(lab) - before
        sample.update({name: moved[counter] / messages for name, counter in CHIP_COUNTS.items()})
    return sample


def crowded(lab: Lab, timing: str, words: Sequence[str], clients: int) -> Sample:
    """The bandwidth that so many nodes have together, with node0 as their server."""
    lab.control(f"timing {timing}")
    with contextlib.ExitStack() as stack:
        pairs = [stack.enter_context(_pair(lab, words, 18515 + node, node))
                 for node in range(1, clients + 1)]
        rates = [_row(jobs).figure(perftest.AVERAGE_BANDWIDTH) for jobs in pairs]
    return None if None in rates else {BANDWIDTH: sum(filter(None, rates))}


def _await_packets(lab: Lab, packets: int, jobs: list[Job]) -> None:
    goal = _chip_counts(lab)["packets_sent"] + packets
    deadline = time.monotonic() + PATIENCE
    while _chip_counts(lab)["packets_sent"] < goal:
        if any(job.ended for job in jobs) or time.monotonic() > deadline:
            raise LabError(" ".join(f"perftest has stopped: {jobs[1]}".split()))
        time.sleep(0.1)


class Executed:
    """What the kernels of a lab with a profile execute while perftest is in its stride."""

    def __init__(self, lab: Lab):
        self._lab = lab
        self._profilers = [Profiler(lab, node) for node in NODES]

    def _snapshots(self, packets: int, jobs: list[Job]) -> list[bytes]:
        _await_packets(self._lab, packets, jobs)
        return [profiler.snapshot() for profiler in self._profilers]

    def profile(self, words: Sequence[str], packets: int) -> Profile:
        """Watch the passing of so many packets. Each call of POST is a message."""
        with _pair(self._lab, [*words, f"--duration={PATIENCE}"]) as jobs:
            firsts = self._snapshots(packets // 8, jobs)
            lasts = self._snapshots(packets, jobs)
        total = Profile()
        for profiler, first, last in zip(self._profilers, firsts, lasts):
            total.add(profiler.between(first, last))
        return total


def costs(profile: Profile) -> Sample:
    messages = profile.calls[POST]
    return {
        "instructions": profile.instructions.total() / messages,
        "locks": sum(calls for name, calls in profile.calls.items()
                     if LOCKS.fullmatch(name)) / messages,
        "bytes copied": sum(stored for name, stored in profile.bytes_stored.items()
                            if COPIES.fullmatch(name)) / messages,
    }


def tail_latency(lab: Lab) -> Sample:
    with _pair(lab, ["ib_send_lat", "--events", "--size=2", "--iters=500"]) as jobs:
        tail = _row(jobs).figure(perftest.LATENCY_99)
    return None if tail is None else {LATENCY: tail}


def beside_bulk(lab: Lab) -> Sample:
    """Both programs sleep for their completions, so that neither waits for the guest's CPU."""
    bulk = ["ib_send_bw", "--events", "--size=65536", "--noPeak"]
    with _pair(lab, [*bulk, "--iters=100000000"], port=18516) as jobs:
        _await_packets(lab, STRIDE_PACKETS, jobs)
        start, before = time.monotonic(), lab.counters(1)["sdma_bytes"]
        tail = tail_latency(lab)
        rate = (lab.counters(1)["sdma_bytes"] - before) / (1 << 20) / (time.monotonic() - start)
        # The figure stands only if the bulk QP is still sending.
        _await_packets(lab, STRIDE_PACKETS, jobs)
    if tail is None:
        return None
    return {**tail, "time slices": tail[LATENCY] / 1e6 / (TIME_SLICE_MIB / rate),
            "bulk MiB/s": rate}


def iperf(lab: Lab, address: str) -> Sample:
    server = lab.start(["iperf3", "--server", "--one-off"])
    finish(lab.start(["ipath-listening"]))
    report = json.loads(sh(lab, f"iperf3 --client {address} --time 3 --json", 1))
    finish(server)
    return {BANDWIDTH: report["end"]["sum_received"]["bits_per_second"] / 8 / (1 << 20)}


def attach_nvme(lab: Lab) -> str:
    """Have node0 serve a RAM disk, and return its name on node1."""
    sh(lab, "modprobe brd rd_nr=1 rd_size=65536; head -c 64M /dev/zero >/dev/ram0; "
            "tools/workloads/nvme serve /dev/ram0 node0-ib")
    return sh(lab, "tools/workloads/nvme attach node0-ib", 1).strip()


def random_reads(lab: Lab, disk: str) -> Sample:
    report = sh(lab, f"fio --name=read --filename={disk} --rw=randread --bs=4k --direct=1 "
                     "--ioengine=libaio --iodepth=32 --thread --clocksource=clock_gettime "
                     "--time_based --ramp_time=1 --runtime=3 --output-format=json", 1)
    return {"reads/s": json.loads(report[report.index("{"):])["jobs"][0]["read"]["iops"]}


@contextlib.contextmanager
def ballast(lab: Lab, qps: int, regions: int, pages: int,
            nodes: Sequence[int] = NODES) -> Iterator[int]:
    """Hold idle objects during the block. Yield the kernel memory that they take on a node."""
    words = [f"{guest_path(programs.bench_helpers())}/ballast", *map(str, (qps, regions, pages))]
    jobs = [lab.start(words, node, feed=True) for node in nodes]
    lab.monitor.wait(lambda: all(job.ended or job.stdout.endswith("\n") for job in jobs), PATIENCE)
    for job in jobs:
        if not job.stdout:
            finish(job)
    yield int(jobs[0].stdout)
    for job in jobs:
        job.feed(b"")
    for job in jobs:
        finish(job)


def copy_rate(lab: Lab) -> Sample:
    return {BANDWIDTH: float(finish(lab.start([
        f"{guest_path(programs.bench_helpers())}/copy-rate"])))}


def verb_times(lab: Lab, count: int) -> Sample:
    times: dict[str, float] = json.loads(finish(lab.start([
        f"{guest_path(programs.bench_helpers())}/verb-times", str(count)])))
    return times
