# SPDX-License-Identifier: GPL-2.0
"""The soak: four nodes exchange checked messages of every kind, under one fault after another.

IPATH_SOAK_SECONDS and IPATH_SOAK_SEED replace a class's duration and seed.
"""

import collections
import os
import random
import time

from lab.cluster import PATIENCE
from lab.options import Options

from .base import PROGRAMS, LabCase
from .test_machine import RECOVERABLE

NODES = 4
WIRES = ("drop=0.01,duplicate=0.01,reorder=0.01,corrupt=0.003,delay=0.003",
         "drop=0.002,duplicate=0.05", "reorder=0.03,delay=0.01,delay_us=50000", "drop=0")
WIRE_FAULTS = ("dropped", "duplicated", "reordered", "corrupted", "delayed")
# The commands that begin and end an outage.
OUTAGES = (("cable pull", "cable plug"), ("credits hold", "credits release"),
           ("buffers hold", "buffers release"), ("rate 100000", "rate off"))


def cluster(**options):
    return Options(nodes=NODES, cpus=2, **options)


class Soak(LabCase):
    options = cluster()
    seconds = 90
    duration = 0
    seed = 1

    def totals(self):
        """Return each node's totals. A program that has found something wrong fails the test."""
        answers = [job.stdout.count("\n") for job in self.jobs]
        for job in self.jobs:
            job.feed(b"\n")
        answered = self.lab.monitor.wait(
            lambda: any(job.ended for job in self.jobs) or all(
                job.stdout.count("\n") > count for job, count in zip(self.jobs, answers)), PATIENCE)
        self.lab.check()
        if not answered or any(job.ended for job in self.jobs):
            self.lab.monitor.wait(lambda: all(job.ended for job in self.jobs), 5)
            self.fail(self.complaints())
        return self.latest()

    def latest(self):
        lines = [job.stdout.rsplit("\n", 2)[-2] for job in self.jobs]
        return [{name: int(value) for name, value in (word.split("=") for word in line.split())}
                for line in lines]

    def complaints(self):
        """The console tells why a device has failed, which a program cannot."""
        return "\n".join(f"{job.agent.name}, status {job.status}: {job.stderr}"
                         + "".join(self.lab.log(f"{job.agent.name}.console").splitlines(True)[-5:])
                         for job in self.jobs)

    def await_progress(self):
        """Pace the faults by the traffic, so that a slow host gets no more than it can take."""
        before = self.totals()

        def moved():
            time.sleep(0.2)
            return all(now["wire-rounds"] > then["wire-rounds"] + 1
                       for now, then in zip(self.totals(), before))

        self.wait_until(moved, "RC went on between the nodes")

    def strike_with_each_fault(self, dice):
        """The worst wire comes last, and stays."""
        faults = [*OUTAGES, *((f"machine {fault}", None) for fault in RECOVERABLE)]
        dice.shuffle(faults)
        for left, (begin, end) in zip(reversed(range(len(faults))), faults):
            node = dice.randrange(NODES)
            self.lab.control(f"fault {WIRES[left % len(WIRES)]},seed={dice.getrandbits(32)}")
            struck = self.lab.counters(node)["machine_faults"]
            self.lab.control(f"@{node} {begin}")
            if end:
                time.sleep(dice.uniform(0.1, 2))
                self.lab.control(f"@{node} {end}")
            else:
                self.wait_until(lambda: self.totals() and
                                self.lab.counters(node)["machine_faults"] > struck, begin)
            self.await_progress()
        return len(faults)

    def missing(self):
        """Return the kinds of message, ending and fault that have yet to happen."""
        totals, counters = self.totals(), self.lab.counters(0)
        return [*(name for name in totals[0] if name != "retries-exceeded"
                  and not any(node[name] for node in totals)),
                *(fault for fault in WIRE_FAULTS if not counters[f"faults_{fault}"])]

    def resources(self):
        """Return each node's PDs, CQs, QPs, regions, SRQs and contexts, and its pinned pages."""
        jobs = [self.lab.start("rdma resource; awk '/pin_acquired/ { n += $2 } "
                               "/pin_released/ { n -= $2 } END { print n }' /proc/vmstat", node)
                for node in range(NODES)]
        self.succeed(jobs)
        return [job.stdout for job in jobs]

    def test_nothing_is_wrong_lost_doubled_stuck_or_leaked(self):
        seed = int(os.environ.get("IPATH_SOAK_SEED", self.seed))
        duration = float(os.environ.get("IPATH_SOAK_SECONDS", self.duration))
        dice = random.Random(seed)
        # So that a lane that hangs can list its QPs at both ends.
        self.succeed([self.lab.start("echo 1 >/sys/class/infiniband/ipath0/diagnostics", node)
                      for node in range(NODES)])
        before = self.resources()
        self.jobs = [self.lab.start([f"{PROGRAMS}/soak", str(seed)], node, feed=True)
                     for node in range(NODES)]
        for job in self.jobs:
            self.addCleanup(job.kill)

        start = time.monotonic()
        self.await_progress()
        faults = self.strike_with_each_fault(dice)
        while time.monotonic() - start < duration:
            faults += self.strike_with_each_fault(dice)
        self.wait_until(lambda: not self.missing(), "all kinds of message and fault had been seen")

        self.lab.control("restore")
        for job in self.jobs:
            job.feed(b"")
        self.lab.monitor.wait(lambda: all(job.ended for job in self.jobs), PATIENCE)
        self.assertEqual([job.status for job in self.jobs], [0] * NODES, self.complaints())
        totals = sum(map(collections.Counter, self.latest()), collections.Counter())
        print(f"seed {seed}, {time.monotonic() - start:.0f} s, {faults} faults:",
              *(f"{name}={value}" for name, value in totals.items()))

        self.wait_until(lambda: self.resources() == before, f"the resources were {before} again")
        # What the driver still holds now is lost, for kmemleak and the DMA debugger to find.
        self.succeed([self.lab.start(["rmmod", "ib_ipath"], node) for node in range(NODES)])


class SoakOnAnotherChip(Soak):
    options = cluster(silicon="random,seed=5", timing="strict")
    long = True


class SoakOnDebug(Soak):
    options = cluster(kernel="debug", silicon="random,seed=2", timing="strict")
    seconds = 2000
    duration = 1800
    seed = 2
    long = True


class SoakOnKcsan(SoakOnDebug):
    options = cluster(kernel="kcsan")
    seed = 3
