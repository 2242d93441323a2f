# SPDX-License-Identifier: GPL-2.0
"""What is compared with what, and the targets."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from lab.cluster import Lab
from lab.host import PROJECT
from lab.options import Options
from lab.profile import Profile

from . import samples
from .results import Results, Sample, Target
from .samples import BANDWIDTH, LATENCY, RATE


@dataclass(frozen=True)
class Side:
    name: str
    options: Options
    # Of the iterations that a measure names, so that a slow side takes no longer than a fast one.
    share: float = 1
    latency_words: tuple[str, ...] = ()

    def changed(self, **options: Any) -> "Side":
        return dataclasses.replace(self, options=dataclasses.replace(self.options, **options))


QUIET = Options(ipoib=False, shares=(PROJECT,))
IPATH = Side("ib_ipath", QUIET)
QIB = Side("ib_qib", dataclasses.replace(
    QUIET, driver="qib", append="ib_qib.sdma_descq_cnt=1024 ib_qib.rcvhdrcnt=4096"), share=0.25)
RXE = Side("rxe", dataclasses.replace(QUIET, driver="rxe"), share=0.125,
           latency_words=("--inline_size=64",))

SWEEP_SIZES = (8, 256, 4096, 65536, 1 << 20)
SWEEP_BYTES = 256 << 20


@dataclass(frozen=True)
class Measure:
    program: str
    size: int
    iterations: int
    figure: str

    @property
    def title(self) -> str:
        return f"{self.program}, {self.size} bytes"

    def words(self, side: Side) -> list[str]:
        words = [self.program, f"--size={self.size}", "--mtu=4096"]
        if self.figure != LATENCY:
            return [*words, "--noPeak"]
        return words if "read" in self.program else [*words, *side.latency_words]

    def sample(self, side: Side, lab: Lab, counted: bool = True) -> Sample:
        iterations = max(int(self.iterations * side.share), 20)
        # A round trip of SENDs or WRITEs is two messages.
        each = 2 if self.figure == LATENCY and "read" not in self.program else 1
        return samples.timed(lab, [*self.words(side), f"--iters={iterations}"], self.figure,
                             iterations * each if counted else 0)


LATENCIES = [Measure(f"ib_{verb}_lat", 2, 4000, LATENCY) for verb in ("send", "write", "read")]
BANDWIDTHS = [Measure(f"ib_{verb}_bw", 65536, 8000, BANDWIDTH)
              for verb in ("write", "read", "send")]
SMALL_WRITES = Measure("ib_write_bw", 64, 64000, RATE)
# For how many packets each is watched: far more than perftest has posted but not sent.
PROFILED = {LATENCIES[0]: 8000, SMALL_WRITES: 64000, BANDWIDTHS[0]: 256000}


@contextlib.contextmanager
def running(*sides: Side, quiet: bool = True) -> Iterator[list[Lab]]:
    with contextlib.ExitStack() as stack:
        labs = [stack.enter_context(Lab(side.options)) for side in sides]
        for lab in labs if quiet else ():
            samples.pause_opensm(lab)
        yield labs


def _perftest(results: Results, name: str, ours: Side, theirs: Side,
              measures: dict[Measure, dict[str, Target]], counted: bool = True) -> None:
    with running(ours, theirs) as labs:
        results.begin(name, ours.name, theirs.name)
        for measure, targets in measures.items():
            results.measure(measure.title, partial(measure.sample, ours, labs[0], counted),
                            partial(measure.sample, theirs, labs[1], counted), targets)


def qib(results: Results) -> None:
    no_reads = {"register reads": Target(most=0, absolute=True)}
    latency = {LATENCY: Target(most=0.8), "interrupts": Target(most=0.7), **no_reads}
    _perftest(results, "qib", IPATH, QIB, {
        **dict.fromkeys(LATENCIES, latency),
        **dict.fromkeys(BANDWIDTHS, {BANDWIDTH: Target(least=2), **no_reads}),
        SMALL_WRITES: {RATE: Target(least=2), "interrupts": Target(most=0.7), **no_reads}})


def costs(results: Results) -> None:
    """The plugin slows the guests down, so these labs give no times."""
    def sample(side: Side, executed: samples.Executed, measure: Measure) -> Sample:
        profile = executed.profile(measure.words(side), int(PROFILED[measure] * side.share))
        results.profiles.setdefault(f"{measure.title}: {side.name}", Profile()).add(profile)
        return samples.costs(profile)

    sides = IPATH.changed(profile=True), QIB.changed(profile=True)
    with running(*sides) as labs:
        ours, theirs = (partial(sample, side, samples.Executed(lab))
                        for side, lab in zip(sides, labs))
        results.begin("costs", IPATH.name, QIB.name)
        for measure in PROFILED:
            results.measure(measure.title, partial(ours, measure), partial(theirs, measure),
                            {"instructions": Target(most=0.6)})


def verbs(results: Results) -> None:
    with running(IPATH, QIB) as (ours, theirs):
        results.begin("verbs", IPATH.name, QIB.name)
        results.measure("microseconds for each object", partial(samples.verb_times, ours, 5000),
                        partial(samples.verb_times, theirs, 100))


def rxe(results: Results) -> None:
    _perftest(results, "rxe", IPATH, RXE, {
        **dict.fromkeys(LATENCIES, {LATENCY: Target(most=0.25)}),
        **dict.fromkeys(BANDWIDTHS, {BANDWIDTH: Target(least=10)})})


def workloads(results: Results) -> None:
    sides = (side.changed(ipoib=True, packages=("fio", "iperf3", "nvme-cli"))
             for side in (IPATH, RXE))
    with running(*sides, quiet=False) as (ours, theirs):
        for node in samples.NODES:
            samples.sh(ours, "tools/workloads/ipoib connected", node)
            # Without offloads, only an MTU like IPoIB's gives TCP segments of the same size.
            samples.sh(theirs, "ip link set eth0 mtu 65520", node)
        samples.sh(ours, "until ping -c 1 -W 2 node0-ib; do sleep 0.1; done", 1)
        results.begin("workloads", IPATH.name, "virtio-net, rxe")
        results.measure("iperf3", partial(samples.iperf, ours, "node0-ib"),
                        partial(samples.iperf, theirs, "node0"), {BANDWIDTH: Target(least=1)})
        results.measure("NVMe-oF, 4 KiB random reads",
                        partial(samples.random_reads, ours, samples.attach_nvme(ours)),
                        partial(samples.random_reads, theirs, samples.attach_nvme(theirs)),
                        {"reads/s": Target(least=3)})


def scale(results: Results) -> None:
    def rate(lab: Lab, qps: int) -> Sample:
        return samples.timed(lab, [*SMALL_WRITES.words(IPATH), f"--qp={qps}",
                                   f"--iters={256000 // qps}"], RATE, 256000)

    with running(IPATH, IPATH) as (loaded, empty):
        results.begin("scale", "many", "few")
        results.measure("64-byte WRITEs on 1,000 QPs and on 10", partial(rate, empty, 1000),
                        partial(rate, empty, 10), {RATE: Target(least=0.8)})
        with samples.ballast(loaded, 30000, 100000, 1):
            results.measure("ib_send_lat with 30,000 idle QPs and 100,000 regions, and with none",
                            partial(LATENCIES[0].sample, IPATH, loaded, False),
                            partial(LATENCIES[0].sample, IPATH, empty, False),
                            {LATENCY: Target(most=1.1)})


def alone(results: Results) -> None:
    def memory(lab: Lab, qps: int, regions: int, pages: int) -> Sample:
        with samples.ballast(lab, qps, regions, pages, nodes=(0,)) as taken:
            return {"bytes": taken / (qps + regions * pages)}

    with running(IPATH) as (lab,):
        results.begin("alone", IPATH.name)
        results.measure("99th percentile of ib_send_lat beside a bulk QP",
                        partial(samples.beside_bulk, lab),
                        targets={"time slices": Target(most=1, absolute=True)})
        results.measure("99th percentile of ib_send_lat by itself",
                        partial(samples.tail_latency, lab))
        results.measure("kernel memory of a QP", partial(memory, lab, 10000, 0, 0),
                        targets={"bytes": Target(most=2048, absolute=True)})
        results.measure("kernel memory of a registered page", partial(memory, lab, 0, 20, 50000),
                        targets={"bytes": Target(most=16, absolute=True)})
        results.measure("memcpy in a guest", partial(samples.copy_rate, lab))


def strict(results: Results) -> None:
    """Patient timing loses nothing. A guest receives far more slowly than the strict wire sends."""
    with running(IPATH.changed(nodes=4)) as (lab,):
        results.begin("strict", "strict", "patient")
        for title, program, qps, clients in (("one sender", "ib_write_bw", 4, 1),
                                             ("three senders", "ib_write_bw", 4, 3),
                                             ("READs on 16 QPs", "ib_read_bw", 16, 1)):
            words = [program, "--size=1048576", "--mtu=4096", f"--qp={qps}", "--tx-depth=4",
                     "--duration=4", "--margin=1"]
            results.measure(title, partial(samples.crowded, lab, "strict", words, clients),
                            partial(samples.crowded, lab, "patient", words, clients),
                            {BANDWIDTH: Target(least=0.8)})


def sizes(results: Results) -> None:
    sweep: dict[Measure, dict[str, Target]] = {
        Measure(program, size, min(most, SWEEP_BYTES // size // divisor), figure): {}
        for program, most, divisor, figure in (("ib_write_lat", 1000, 4, LATENCY),
                                               ("ib_write_bw", 16000, 1, BANDWIDTH))
        for size in SWEEP_SIZES}
    _perftest(results, "sizes, qib", IPATH, QIB, sweep, counted=False)
    _perftest(results, "sizes, rxe", IPATH, RXE, sweep, counted=False)


COMPARISONS: dict[str, Callable[[Results], None]] = {
    function.__name__: function
    for function in (qib, costs, verbs, rxe, workloads, scale, alone, strict, sizes)
}
