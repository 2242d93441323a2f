# SPDX-License-Identifier: GPL-2.0
"""Runs the programs of tests/selftests, and KUnit, on each kernel."""

import re

from lab.host import PROJECT
from lab.options import Options

from . import tap
from .base import PROGRAMS, LabCase

PROGRAM_DEADLINE = 3000


def card(**options):
    return Options(nodes=1, ports=2, **options)


def command(program, brief):
    """The brief form has fewer repeats, and leaves the loopback variant to two programs."""
    if not brief:
        return f"{PROGRAMS}/{program}"
    variants = "" if program in ("test_random", "test_limits") else "-V loopback"
    return f"env BRIEF=1 {PROGRAMS}/{program} {variants}"


def with_programs(pattern):
    """Give a class one test for each program, named after it."""
    def make_test(program):
        def test(self):
            job = self.lab.run(f"exec {command(program, self.brief)} 2>&1",
                               timeout=PROGRAM_DEADLINE)
            tap.judge(self, job.stdout)
            self.assertEqual(job.status, 0)
            self.lab.check()
        return test

    def decorate(case):
        for file in (PROJECT / "tests" / "selftests").glob(pattern):
            setattr(case, f"test_{file.stem.removeprefix('test_')}", make_test(file.stem))
        return case

    return decorate


@with_programs("test_*.c")
class Selftests:
    brief = False

    def test_verbs_that_only_the_kernel_can_post(self):
        self.sh("cd /sys/kernel/debug; [ ! -d failslab ] || "
                "echo 0 | tee failslab/ignore-gfp-wait failslab/verbose")
        job = self.lab.run(["modprobe", "ipath_verbs_test"])
        log = self.sh(["dmesg"])
        tap.judge(self, "\n".join(re.findall(r"(?m)\] ipath_verbs_test: (.*)$", log)))
        self.assertEqual(job.status, 0, job)
        self.assertEqual(re.findall(r"a CQ of (\w+) has overflowed its (\d+) ", log),
                         [("ipath_verbs_test", "7")])


class SlowLink(LabCase):
    """Here the card still has packets of a region when that is invalidated."""

    options = card()
    seconds = 30

    def test_verbs_that_only_the_kernel_can_post(self):
        for port in 1, 2:
            self.lab.control(f"@0:{port} rate 200000")
        Selftests.test_verbs_that_only_the_kernel_can_post(self)
        counters = "cat /sys/class/infiniband/ipath0/ports/*/hw_counters/"
        self.assertNotEqual(self.sh(f"{counters}sequence_naks_sent").split(), ["0", "0"])
        self.assertEqual(self.sh(f"{counters}timeouts").split(), ["0", "0"])


class TwoCpus(Selftests, LabCase):
    options = card(cpus=2)
    seconds = 60


class OneCpu(Selftests, LabCase):
    options = card()
    seconds = 90
    long = True


class Linux61(Selftests, LabCase):
    options = card(kernel="6.1")
    seconds = 60
    long = True


class Latest(Selftests, LabCase):
    options = card(kernel="latest", cpus=2)
    seconds = 60


class Realtime(Selftests, LabCase):
    options = card(kernel="rt", cpus=2)
    seconds = 80

    def test_the_kernel_is_preempt_rt(self):
        self.assertIn("PREEMPT_RT", self.sh(["uname", "-v"]))


class Debug(Selftests, LabCase):
    options = card(kernel="debug", cpus=2)
    seconds = 250
    brief = True

    def test_kunit(self):
        self.sh(["modprobe", "ipath_kunit"])
        tap.judge(self, self.sh("cat /sys/kernel/debug/kunit/ipath*/results"), depth=1)

    def test_the_driver_has_coverage_counters(self):
        self.assertIn("ipath_qp.gcda", self.sh("find /sys/kernel/debug/gcov -name '*.gcda'"))


class DebugLatest(Debug):
    options = card(kernel="debug-latest", cpus=2)
    long = True


class SixCpus(LabCase):
    """Each has a completion vector."""

    options = card(cpus=6)
    brief = False
    test_verbs_that_only_the_kernel_can_post = Selftests.test_verbs_that_only_the_kernel_can_post

    def test_a_program_gets_events_on_the_last_vector(self):
        self.assertRegex(self.sh(["ibv_devinfo", "-v"]), r"num_comp_vectors:\s+6\n")
        tap.judge(self, self.sh(f"{PROGRAMS}/test_cq -t one_notification_for_each_request 2>&1"))


class Linux61TwoCpus(Selftests, LabCase):
    options = card(kernel="6.1", cpus=2)
    seconds = 90
    long = True


@with_programs("long_*.c")
class LongPrograms(LabCase):
    options = card(cpus=2, memory=6144)
    seconds = 600
    brief = False
    long = True
