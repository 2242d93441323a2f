# SPDX-License-Identifier: GPL-2.0
"""One user's load, stuck link or sudden end holds up nobody else."""

from lab import perftest
from lab.options import Options
from lab.profile import Profiler

from .base import PROGRAMS, LabCase
from .test_bad_input import BadInput
from .test_fast_path import in_driver


def card(**options):
    return Options(nodes=1, ports=2, ipoib=False, **options)


class Crowds(BadInput, LabCase):
    options = card(cpus=2)
    seconds = 60

    def test_crowds(self):
        self.program(f"{PROGRAMS}/bad_crowds -T write_costs_the_same_among_many")


class Exits(BadInput, LabCase):
    options = card(cpus=2)
    seconds = 60

    def test_exits(self):
        self.program(f"{PROGRAMS}/bad_exits -T idle_qps_are_still_flushed")


class ExactOrder(BadInput, LabCase):
    options = card()

    def test_a_read_beside_streams(self):
        self.program(f"{PROGRAMS}/bad_crowds -t read_waits_one_round_of_streams")


class Costs(LabCase):
    options = card(profile=True)
    seconds = 40

    def instructions(self, program, case, stretches):
        """Return the driver's, for each stretch between two checkpoints."""
        profiler, snapshots = Profiler(self.lab, 0), []
        with self.opensm_paused():
            job = self.lab.start(f"CHECKPOINTS=1 {PROGRAMS}/{program} -t {case}", feed=True)
            for passed in range(2 * stretches):
                self.wait_until(lambda: job.ended or job.stdout.count("checkpoint") > passed,
                                "the next checkpoint")
                snapshots.append(profiler.snapshot())
                job.feed(b"\n")
            self.succeed([job])
        return [in_driver(profiler.between(*ends).instructions)
                for ends in zip(snapshots[::2], snapshots[1::2])]

    def test_a_write_costs_the_same_among_sixteen_times_the_qps(self):
        few, many = self.instructions("bad_crowds", "write_costs_the_same_among_many", 2)
        print(f"{few / 1536:.0f} and {many / 24576:.0f} instructions for each WRITE")
        self.assertLess(many, 1.5 * 16 * few)

    def test_32000_qps_in_the_error_state_cost_little(self):
        """For two seconds. Looking at each ten times a second takes a hundred million."""
        idle, = self.instructions("bad_exits", "idle_qps_are_still_flushed", 1)
        print(f"{idle} instructions")
        self.assertLess(idle, 4_000_000)


class OnOneCpu(Crowds, Exits):
    options = card()
    seconds = 120
    long = True


class OnRealtime(Crowds):
    options = card(kernel="rt", cpus=2)
    long = True


class Management(LabCase):
    options = Options(ipoib=False)

    def test_it_is_answered_beside_loopback_streams_on_the_managers_node(self):
        lid = self.lid(0)
        words = ["ib_write_bw", *perftest.OPTIONS, "--qp=24", "--size=1048576", "--tx-depth=16",
                 "--duration=600"]
        jobs = [self.lab.start(words)]
        self.sh(["ipath-listening"])
        jobs.append(self.lab.start([*words, "node0"]))
        for job in jobs:
            self.addCleanup(job.kill)
        self.wait_until(lambda: any(job.ended for job in jobs) or
                        self.driver_counters(0)["loopback_packets"] > 50000, "the streams run")
        for node in 0, 1:
            self.sh("for i in 1 2 3; do saquery -t 10000 NodeRecord && "
                    f"perfquery -t 10000 {lid} || exit; done", node)
        self.assertEqual([job.ended for job in jobs], [False, False], list(map(str, jobs)))
