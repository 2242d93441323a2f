# SPDX-License-Identifier: GPL-2.0
"""The ways to take one sample in a running lab. Counts are for a message, and sum all nodes."""

import collections
import contextlib
import functools
import json
import shlex
import time
from collections.abc import Callable, Iterator, Sequence

from lab import perftest, programs
from lab.agent import Job
from lab.cluster import PATIENCE, Lab, guest_path
from lab.host import PROJECT, LabError

from .results import LATENCY, Sample

BANDWIDTH = "MiB/s"
RATE = "messages/s"
TAIL = "99th percentile, us"
CHIP_COUNTS = {"register reads": "register_reads", "register writes": "register_writes",
               "interrupts": "interrupts"}
TIME_SLICE_MIB = 16 * 4096 / (1 << 20)
STRIDE_PACKETS = 4096
# A program that has not ended by then hangs.
SAMPLE_SECONDS = 120
RATE_SECONDS = 1
# Both sleep for their completions, so that neither waits for the guest's CPU.
SMALL = ("ib_send_lat", "--events", "--size=2")
BULK = ("ib_send_bw", "--events", "--size=65536", "--noPeak", "--iters=100000000")


def finish(job: Job) -> str:
    if job.wait(SAMPLE_SECONDS):
        raise LabError(" ".join(str(job).split()))
    return job.stdout


def sh(lab: Lab, command: str, node: int = 0) -> str:
    """Run a script in the project's folder."""
    return finish(lab.start(f"cd {shlex.quote(guest_path(PROJECT))}; {command}", node))


def pause_opensm(lab: Lab) -> None:
    """Its sweeps would take time and be counted."""
    if "rxe" not in lab.options.drivers:
        sh(lab, "read pid _ </run/opensm.pid; kill -STOP $pid")


def _chip_counts(lab: Lab) -> collections.Counter[str]:
    if "rxe" in lab.options.drivers:
        return collections.Counter()
    return sum((collections.Counter(lab.counters(node)) for node in range(lab.options.nodes)),
               collections.Counter())


@contextlib.contextmanager
def quick_teardown(lab: Lab, wanted: bool) -> Iterator[None]:
    """ib_qib waits for a grace period for each QP that it destroys, which no row here times."""
    setting = "echo {} >/sys/kernel/rcu_expedited"
    nodes = range(lab.options.nodes if wanted else 0)
    for node in nodes:
        sh(lab, setting.format(1), node)
    yield
    for node in nodes:
        sh(lab, setting.format(0), node)


@contextlib.contextmanager
def pair(lab: Lab, words: Sequence[str], port: int = 18515, client: int = 1,
         loopback: bool = False) -> Iterator[list[Job]]:
    """Start a program of perftest's at both ends. What is left of it ends with the block.

    In a lab of one node the client is on port 2 or, for loopback, on the server's port.
    """
    place = []
    if lab.options.nodes == 1:
        client, place = 0, [f"--ib-port={1 if loopback else 2}"]
    words = [*words, *perftest.OPTIONS, f"--port={port}"]
    jobs = [lab.start(words, 0)]
    try:
        probe = lab.start(f"until grep -qs ':{port:04X} 0*:0000 0A ' /proc/net/tcp*; "
                          "do sleep 0.05; done")
        lab.monitor.wait(lambda: probe.ended or jobs[0].ended, SAMPLE_SECONDS)
        probe.kill()
        if jobs[0].ended:
            finish(jobs[0])
        jobs.append(lab.start([*words, *place, "node0"], client))
        yield jobs
    finally:
        for job in jobs:
            job.kill()
        for job in jobs:
            job.wait(SAMPLE_SECONDS)


def _row(jobs: list[Job]) -> perftest.Row:
    """Wait for both ends, and return the client's figures."""
    output = finish(jobs[1])
    finish(jobs[0])
    return perftest.rows(output)[0]


def timed(lab: Lab, words: Sequence[str], figure: str, messages: int = 0,
          loopback: bool = False) -> Sample:
    """Run perftest. If told how many messages that makes, add what the model has counted."""
    before = _chip_counts(lab)
    with pair(lab, words, loopback=loopback) as jobs:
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
        pairs = [stack.enter_context(pair(lab, words, 18515 + node, node))
                 for node in range(1, clients + 1)]
        rates = [_row(jobs).figure(perftest.AVERAGE_BANDWIDTH) for jobs in pairs]
    return None if None in rates else {BANDWIDTH: sum(filter(None, rates))}


def await_packets(lab: Lab, packets: int, jobs: list[Job]) -> None:
    goal = _chip_counts(lab)["packets_sent"] + packets
    deadline = time.monotonic() + SAMPLE_SECONDS
    while _chip_counts(lab)["packets_sent"] < goal:
        if any(job.ended for job in jobs) or time.monotonic() > deadline:
            raise LabError(" ".join(f"perftest has stopped: {jobs[1]}".split()))
        time.sleep(0.05)


def tail_latency(lab: Lab) -> Sample:
    with pair(lab, [*SMALL, "--iters=500"]) as jobs:
        tail = _row(jobs).figure(perftest.LATENCY_99)
    return None if tail is None else {TAIL: tail}


@contextlib.contextmanager
def _bulk(lab: Lab) -> Iterator[None]:
    """node1 sends during the block."""
    with pair(lab, BULK, port=18516) as jobs:
        await_packets(lab, STRIDE_PACKETS, jobs)
        yield
        # A figure stands only if the bulk QP is still sending.
        await_packets(lab, STRIDE_PACKETS, jobs)


def _meter(lab: Lab) -> Callable[[], float]:
    """Return a function that tells how many MiB a second node1 has sent since this call."""
    def sent() -> int:
        counters = lab.counters(1)
        return counters["sdma_bytes"] + counters["pio_bytes"]

    start, before = time.monotonic(), sent()
    return lambda: (sent() - before) / (1 << 20) / (time.monotonic() - start)


def beside_bulk(lab: Lab) -> Sample:
    with _bulk(lab):
        meter = _meter(lab)
        tail, rate = tail_latency(lab), meter()
    if tail is None:
        return None
    return {**tail, "time slices": tail[TAIL] / 1e6 / (TIME_SLICE_MIB / rate), "bulk MiB/s": rate}


def bulk_rate(lab: Lab, disturbed: bool) -> Sample:
    """The watch leaves out the other program's start and end, which take the guest's CPU."""
    with _bulk(lab), contextlib.ExitStack() as stack:
        small: list[Job] = []
        if disturbed:
            small = stack.enter_context(pair(lab, ["stdbuf", "-oL", *SMALL, "--iters=200000"]))
            # The table's heading comes just before the first message.
            if not lab.monitor.wait(lambda: "#bytes" in small[1].stdout or small[1].ended,
                                    SAMPLE_SECONDS):
                raise LabError(f"the small SENDs have not begun: {small[1]}")
        meter = _meter(lab)
        time.sleep(RATE_SECONDS)
        rate = meter()
        if any(job.ended for job in small):
            raise LabError(f"the small SENDs have stopped: {small[1]}")
    return {BANDWIDTH: rate}


@functools.cache
def _helpers() -> str:
    return guest_path(programs.bench_helpers())


def _ballast(lab: Lab, node: int, *counts: int) -> Job:
    """Return once the idle objects exist. They last until the job's input ends."""
    job = lab.start([f"{_helpers()}/ballast", *map(str, counts)], node, feed=True)
    lab.monitor.wait(lambda: job.ended or job.stdout.endswith("\n"), PATIENCE)
    if not job.stdout:
        finish(job)
    return job


@functools.cache
def keep_ballast(lab: Lab, qps: int, regions: int, pages: int) -> None:
    """Give each node idle objects, once, for as long as the lab lasts."""
    for node in range(lab.options.nodes):
        _ballast(lab, node, qps, regions, pages)


def memory(lab: Lab, qps: int, regions: int, pages: int) -> Sample:
    """The kernel memory of each QP or page."""
    job = _ballast(lab, 0, qps, regions, pages)
    job.feed(b"")
    return {"bytes": int(finish(job)) / (qps + regions * pages)}


def copy_rate(lab: Lab) -> Sample:
    return {BANDWIDTH: float(finish(lab.start([f"{_helpers()}/copy-rate"])))}


def helper(lab: Lab, name: str, *arguments: object) -> Sample:
    """Run one of our programs that prints its figures as JSON."""
    figures: dict[str, float] = json.loads(finish(lab.start([
        f"{_helpers()}/{name}", *map(str, arguments)])))
    return figures
