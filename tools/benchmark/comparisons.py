# SPDX-License-Identifier: GPL-2.0
"""What is compared with what, and the targets. Rows that need the same labs stand together."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from lab.cluster import Lab
from lab.host import PROJECT
from lab.options import Options

from . import costs, lab_times, samples, workloads
from .results import LATENCY, Sample, Target
from .rows import Method, Row, Side
from .samples import BANDWIDTH, RATE, TAIL

QUIET = Options(ipoib=False, shares=(PROJECT,))
IPATH = Side("ib_ipath", QUIET)
QIB = Side("ib_qib", dataclasses.replace(
    QUIET, driver="qib", append="ib_qib.sdma_descq_cnt=1024 ib_qib.rcvhdrcnt=4096"), share=0.25)
RXE = Side("rxe", dataclasses.replace(QUIET, driver="rxe"), share=0.125,
           latency_words=("--inline_size=64",))


def _with_qib(**options: Any) -> tuple[Side, Side]:
    return IPATH.changed(**options), QIB.changed(**options)


# A guest and the fabric have a core each on a small host. But only one end can poll.
ONE_GUEST = _with_qib(nodes=1, ports=2)
TWO_CPUS = _with_qib(nodes=1, ports=2, cpus=2)
IOMMU = _with_qib(nodes=1, ports=2, iommu=True)
TWO_GUESTS = _with_qib()
# The plugin slows the guests down, so these labs give no times.
PROFILED = _with_qib(profile=True)
SERVICES = _with_qib(ipoib=True, packages=workloads.PACKAGES)
# An NFS client needs fast registration, which ib_qib lacks.
NFS_SERVERS = SERVICES[0], SERVICES[1].changed(driver="qib,ipath").named("ib_qib as the server")
RXE_SERVICES = SERVICES[0], RXE.changed(ipoib=True, packages=workloads.PACKAGES)
STRICT = IPATH.changed(timing="strict")

KIB, MIB = 1 << 10, 1 << 20
SWEEP_SIZES = (8, 256, 4096, 65536, MIB)
SWEEP_BYTES = 256 * MIB
EVENTS = "--events"
ATOMIC_SIZE = 8


@dataclass(frozen=True)
class Measure:
    """A run of perftest's ib_PROGRAM. The iterations are those of all QPs together."""

    program: str
    size: int
    iterations: int
    more: str = ""
    qps: int = 1
    loopback: bool = False
    counted: bool = True

    @property
    def figure(self) -> str:
        return LATENCY if "lat" in self.program else RATE if self.size <= 64 else BANDWIDTH

    def words(self, side: Side) -> list[str]:
        words = [f"ib_{self.program}", "--mtu=4096", *self.more.split()]
        if "atomic" not in self.program:
            words.append(f"--size={self.size}")
        if self.figure != LATENCY:
            return [*words, "--noPeak", f"--qp={self.qps}"]
        return [*words, *side.latency_words] if self._echoed else words

    @property
    def _echoed(self) -> bool:
        return self.program in ("send_lat", "write_lat")

    def __call__(self, side: Side, lab: Lab) -> Sample:
        iterations = max(int(self.iterations * side.share), 20) // self.qps
        each = 2 if self._echoed or "--bidirectional" in self.more else 1
        with samples.quick_teardown(lab, self.qps > 1):
            return samples.timed(lab, [*self.words(side), f"--iters={iterations}"], self.figure,
                                 iterations * self.qps * each * self.counted, self.loopback)


def _perftest(title: str, measure: Measure, speed: float = 1,
              sides: Sequence[Side] = ONE_GUEST) -> Row:
    return Row(title, sides, [measure], {measure.figure: Target(least=speed)})


def _plain(function: Callable[..., Sample], *arguments: object) -> Method:
    """For a way to sample that is the same on any side."""
    return lambda side, lab: function(lab, *arguments)


def _rates(title: str, sides: Sequence[Side], method: Method, *figures: str,
           speed: float = 1) -> Row:
    return Row(title, sides, [method], dict.fromkeys(figures, Target(least=speed)))


def _polled(sides: Sequence[Side], verb: str, size: int = 2) -> Row:
    return _perftest(f"{verb.upper()} latency, {size} bytes, polled, two guests",
                     Measure(f"{verb}_lat", size, 1200), sides=sides)


QIB_ROWS = [
    _perftest("loopback WRITE, 64 KiB", Measure("write_bw", 64 * KIB, 4000, loopback=True)),
    _perftest("loopback READ, 64 KiB", Measure("read_bw", 64 * KIB, 4000, loopback=True)),
    _perftest("loopback WRITE, 64 bytes", Measure("write_bw", 64, 24000, loopback=True)),
    _perftest("loopback READ latency", Measure("read_lat", 2, 8000, loopback=True)),
    _perftest("atomics", Measure("atomic_bw", ATOMIC_SIZE, 8000), 1.5),
    _perftest("SEND latency, events", Measure("send_lat", 2, 1000, EVENTS), 1.25),
    _perftest("READ latency", Measure("read_lat", 2, 2000), 1.25),
    _perftest("atomic latency", Measure("atomic_lat", ATOMIC_SIZE, 2000), 1.25),
    _perftest("WRITE, 4,099 bytes", Measure("write_bw", 4099, 10000), 2),
    _perftest("WRITE, 64 bytes", Measure("write_bw", 64, 20000), 2),
    _perftest("SEND, 64 KiB, events", Measure("send_bw", 64 * KIB, 3000, EVENTS), 3),
    _perftest("READ, 64 KiB", Measure("read_bw", 64 * KIB, 3000), 3),
    _perftest("WRITE, 64 KiB", Measure("write_bw", 64 * KIB, 3000), 3),
    _perftest("WRITE, 1,000 bytes", Measure("write_bw", 1000, 12000)),
    _perftest("READ, 300,001 bytes", Measure("read_bw", 300001, 600, "--tx-depth=32")),
    _perftest("SEND latency, 256 bytes, events", Measure("send_lat", 256, 600, EVENTS)),
    _perftest("UC WRITE, 64 KiB", Measure("write_bw", 64 * KIB, 3000, "--connection=UC")),
    _perftest("UC SEND latency, events", Measure("send_lat", 2, 1000, f"--connection=UC {EVENTS}")),
    # Every message has a receive from the start, since the server would wait for a lost one.
    _perftest("UD SEND, 2 KiB, events",
              Measure("send_bw", 2 * KIB, 8000, f"--connection=UD --rx-depth=8000 {EVENTS}")),
    _perftest("UD SEND latency, events", Measure("send_lat", 2, 1000, f"--connection=UD {EVENTS}")),
    _perftest("SEND to an SRQ, 4 KiB, events",
              Measure("send_bw", 4 * KIB, 8000, f"--use-srq {EVENTS}")),
    _perftest("WRITE on 1,000 QPs, 64 bytes",
              Measure("write_bw", 64, 32000, "--tx-depth=4 --cq-mod=4", qps=1000)),
    _perftest("two CPUs: WRITE, 64 KiB", Measure("write_bw", 64 * KIB, 3000), sides=TWO_CPUS),
    _perftest("two CPUs: WRITE, 64 bytes", Measure("write_bw", 64, 20000), sides=TWO_CPUS),
    _perftest("IOMMU: WRITE, 64 KiB", Measure("write_bw", 64 * KIB, 200, "--tx-depth=16"),
              sides=IOMMU),
    _perftest("IOMMU: SEND latency, events", Measure("send_lat", 2, 600, EVENTS), sides=IOMMU),
    _perftest("WRITE in both directions, 64 KiB, two guests",
              Measure("write_bw", 64 * KIB, 1500, "--bidirectional"), sides=TWO_GUESTS),
    _polled(TWO_GUESTS, "send"),
    _polled(TWO_GUESTS, "write", 256)]

RXE_ROWS = [
    *(_perftest(f"{verb.upper()}, 64 KiB, two guests", Measure(f"{verb}_bw", 64 * KIB, 3000), 10,
                (IPATH, RXE)) for verb in ("write", "read", "send")),
    *(_polled((IPATH, RXE), verb) for verb in ("send", "write", "read"))]

VERBS_ROWS = [
    _rates("RC QPs", ONE_GUEST, _plain(samples.helper, "verb-times", "qps", 50),
           "created/s", "connected/s", "destroyed/s"),
    *(_rates(f"regions of {title}", ONE_GUEST,
             _plain(samples.helper, "verb-times", "regions", count, pages),
             "registered/s", "deregistered/s")
      for title, count, pages in (("a page", 50, 1), ("16 MiB", 15, 4096))),
    _rates("MADs, one at a time", ONE_GUEST, _plain(samples.helper, "mad-rate", 150),
           "NodeInfo/s", "PortCounters/s")]


def _cost(title: str, measure: Measure) -> Row:
    """Here the iterations are the packets to watch, on any side: far more than are in flight."""
    def sample(side: Side, lab: Lab) -> Sample:
        return costs.sample(f"{title}: {side.name}", lab, measure.words(side), measure.size,
                            measure.iterations)

    return Row(title, PROFILED, [sample], {costs.BEYOND: Target(most=0.5)})


COSTS_ROWS = [
    _cost("lone SEND, 2 bytes", Measure("send_lat", 2, 2400)),
    _cost("WRITE, 64 bytes", Measure("write_bw", 64, 12000)),
    *(_cost(f"{verb.upper()}, 64 KiB", Measure(f"{verb}_bw", 64 * KIB, 48000, "--tx-depth=64"))
      for verb in ("write", "read", "send")),
    _cost("atomics", Measure("atomic_bw", ATOMIC_SIZE, 10000))]

WORKLOADS_ROWS = [
    _rates("IPoIB, datagram mode", SERVICES, _plain(workloads.iperf, "datagram"), BANDWIDTH),
    _rates("IPoIB, connected mode", SERVICES, _plain(workloads.iperf, "connected"), BANDWIDTH),
    _rates("rdma_cm", SERVICES, _plain(workloads.connections, 50), "connections/s"),
    _rates("MPI ping-pongs and all-reduces", SERVICES, _plain(workloads.mpi),
           "ping-pong 8 B/s", "ping-pong 256 KiB/s", "reduce 8 B/s", "reduce 256 KiB/s"),
    _rates("NFS, 1 MiB reads", NFS_SERVERS,
           _plain(workloads.fio, workloads.nfs_file, "read", MIB, 4), BANDWIDTH),
    _rates("NFS, 4 KiB writes", NFS_SERVERS,
           _plain(workloads.fio, workloads.nfs_file, "write", 4 * KIB, 32), BANDWIDTH),
    Row("IPoIB, connected mode", (RXE_SERVICES[0], RXE_SERVICES[1].named("virtio-net")),
        [_plain(workloads.iperf, "connected"), _plain(workloads.iperf, None)],
        {BANDWIDTH: Target(least=1)}),
    *(_rates(f"NVMe-oF, {title} reads", RXE_SERVICES,
             _plain(workloads.fio, workloads.nvme_disk, "read", size, depth), BANDWIDTH, speed=3)
      for title, size, depth in (("4 KiB", 4 * KIB, 32), ("1 MiB", MIB, 4)))]

BESIDE = STRICT.named("beside the other"), STRICT.named("alone")
BESIDE_ROWS = [
    Row("a small SEND's latency beside a bulk QP", BESIDE,
        [_plain(samples.beside_bulk), _plain(samples.tail_latency)], {TAIL: Target(most=4)}),
    Row("a bulk QP's rate beside small SENDs", BESIDE,
        [_plain(samples.bulk_rate, True), _plain(samples.bulk_rate, False)],
        {BANDWIDTH: Target(least=0.9)})]

IDLE_LATENCY = Measure("send_lat", 2, 2000, counted=False)


def _among_idle_objects(side: Side, lab: Lab) -> Sample:
    samples.keep_ballast(lab, 30000, 100000, 1)
    return IDLE_LATENCY(side, lab)


SCALE_ROWS = [
    Row("64-byte WRITEs on 1,000 QPs and on 10", (IPATH.named("many"), IPATH.named("few")),
        [Measure("write_bw", 64, 256000, qps=qps) for qps in (1000, 10)],
        {RATE: Target(least=0.8)}),
    Row("SEND latency with 30,000 idle QPs and 100,000 regions, and with none",
        (Side("many", QUIET, copy=1), IPATH.named("few")), [_among_idle_objects, IDLE_LATENCY],
        {LATENCY: Target(least=0.9)})]

ALONE_ROWS = [
    Row("a small SEND's latency beside a bulk QP", [IPATH], [_plain(samples.beside_bulk)],
        {"time slices": Target(most=1, absolute=True)}),
    Row("a small SEND's latency by itself", [IPATH], [_plain(samples.tail_latency)]),
    Row("kernel memory of a QP", [IPATH], [_plain(samples.memory, 10000, 0, 0)],
        {"bytes": Target(most=2048, absolute=True)}),
    Row("kernel memory of a registered page", [IPATH], [_plain(samples.memory, 0, 20, 50000)],
        {"bytes": Target(most=16, absolute=True)}),
    Row("memcpy in a guest", [IPATH], [_plain(samples.copy_rate)])]


def _crowded(program: str, qps: int, clients: int, side: Side, lab: Lab) -> Sample:
    return samples.crowded(lab, side.name, [
        program, f"--size={MIB}", "--mtu=4096", f"--qp={qps}", "--tx-depth=4", "--duration=4",
        "--margin=1"], clients)


# Patient timing loses nothing. A guest receives far more slowly than the strict wire sends.
STRICT_ROWS = [
    _rates(title, [IPATH.changed(nodes=4).named(timing) for timing in ("strict", "patient")],
           partial(_crowded, program, qps, clients), BANDWIDTH, speed=0.8)
    for title, program, qps, clients in (("one sender", "ib_write_bw", 4, 1),
                                         ("three senders", "ib_write_bw", 4, 3),
                                         ("READs on 16 QPs", "ib_read_bw", 16, 1))]


class Sweep(Measure):
    """The plot has bandwidths at small sizes too."""

    @property
    def figure(self) -> str:
        return LATENCY if "lat" in self.program else BANDWIDTH


SIZES_ROWS = [
    Row(f"ib_{program}, {size} bytes", (IPATH, peer),
        [Sweep(program, size, min(most, SWEEP_BYTES // size // divisor), counted=False)])
    for peer in (QIB, RXE)
    for program, most, divisor in (("write_lat", 1000, 4), ("write_bw", 16000, 1))
    for size in SWEEP_SIZES]

LAB_ROWS = [Row("a warm two-node `run -- true`", (), sampler=lab_times.two_nodes),
            Row("eight nodes, until every port is ACTIVE", (), sampler=lab_times.eight_nodes)]

PARTS = {"verbs": VERBS_ROWS, "qib": QIB_ROWS, "rxe": RXE_ROWS, "costs": COSTS_ROWS,
         "workloads": WORKLOADS_ROWS, "beside": BESIDE_ROWS, "scale": SCALE_ROWS,
         "alone": ALONE_ROWS, "strict": STRICT_ROWS, "sizes": SIZES_ROWS, "lab": LAB_ROWS}
