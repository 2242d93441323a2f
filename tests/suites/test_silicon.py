# SPDX-License-Identifier: GPL-2.0
"""The drivers on each member of the model's family of chips."""

import re

from lab.host import PROJECT
from lab.options import Options

from . import tap
from .base import RC_OPERATIONS, TRAFFIC, LabCase
from .command import CommandCase, lab

ANSWERS = re.findall(r"(?m)^\\ +``([\w-]+)``",
                     (PROJECT / "Documentation" / "silicon.rst").read_text())
OPERATIONS = {"rc": ",".join(RC_OPERATIONS), "uc": "send,send-imm,write,write-imm", "ud": "send"}
# 4.096 us * 2^14 and seven retries give up long before the SDMA watchdog would help.
IMPATIENT = "--ack-timeout 14"


class Family:
    """One card, whose first port is cabled to its second."""

    options = Options(nodes=1, ports=2, ipoib=False)

    def become(self, spec):
        module = f"ib_{self.options.driver}"
        self.sh(["rmmod", module])
        self.lab.control(f"silicon {spec}")
        self.sh(f"modprobe {module} && ipath-wait 120")

    def exchange(self, options):
        words = [TRAFFIC, "--messages", "100", "--both", *options.split()]
        jobs = [self.lab.start([*words, "--port", "1"]),
                self.lab.start([*words, "--port", "2", "node0"])]
        for job in jobs:
            self.addCleanup(job.kill)
        self.finish_traffic(jobs, 100)

    def compare_bytes(self):
        for kind, operations in OPERATIONS.items():
            size = "0-4k" if kind == "ud" else "0-20k"
            self.exchange(f"--type {kind} --ops {operations} --size {size}")

    def survive(self, fault, options):
        struck = self.lab.counters(0)["machine_faults"]
        self.lab.control(f"machine {fault}")
        self.exchange(options)
        self.assertGreater(self.lab.counters(0)["machine_faults"], struck)

    def bounce(self):
        self.lab.control("cable pull")
        self.wait_until(lambda: self.sh("cat /sys/class/infiniband/*/ports/*/state").count("DOWN")
                        == 2, "the link is down")
        self.lab.control("cable plug")
        self.wait_for_links()

    def invalidate(self):
        self.sh("dmesg --clear; modprobe ipath_verbs_test; rmmod ipath_verbs_test || true")
        tap.judge(self, "\n".join(re.findall(r"(?m)\] ipath_verbs_test: (.*)$", self.sh("dmesg"))))

    def check(self, spec):
        self.become(spec)
        self.compare_bytes()
        self.survive("sdma-halt", f"--ops write --size 8k {IMPATIENT}")
        # ib_qib repeats no interrupt on any chip, and has no invalidation.
        if self.options.driver == "ipath":
            # opensm's packets would take the lost interrupt, or make up for it.
            with self.opensm_paused():
                self.survive("lost-interrupt", "--ops write --size 8k --ack-timeout 25 --stall 60")
            if "ieth" in "".join(self.lab.control("silicon show")):
                self.invalidate()
        self.bounce()
        self.compare_bytes()

    def test_each_chip(self):
        for spec in self.specs:
            with self.subTest(spec):
                self.check(spec)


class Mixes(Family, LabCase):
    seconds = 50
    specs = (",".join(name for name in ANSWERS if name != "ieth-unknown"),
             "ieth-unknown,random,seed=3")


class EachAnswer(Family, LabCase):
    seconds = 120
    long = True
    specs = ANSWERS


class EachAnswerWithQib(EachAnswer):
    options = Options(nodes=1, ports=2, ipoib=False, driver="qib")
    specs = ["usual", *(name for name in ANSWERS if "ieth" not in name)]


class HundredSeeds(Family, LabCase):
    seconds = 1500
    long = True
    specs = [f"random,seed={seed}" for seed in range(100)]


class Option(CommandCase):
    def test_the_lab_boots_the_chip_that_it_is_given(self):
        result = lab("run", "--nodes", "1", "--ports", "2", "--no-ipoib", "--silicon",
                     "Stale-Rings, held-cleanup", "--", "ipath-ctl", "silicon", "show")
        self.assertEqual((result.returncode, result.stdout.split()),
                         (0, ["held-cleanup", "stale-rings"]), result)

    def test_a_bad_choice_is_refused(self):
        for spec, cause in (("stale", "'stale' is neither"), ("seed=3", "a seed needs random"),
                            ("ieth-unknown,ieth-in-payload", "exclude each other"),
                            ("random,seed=x", "the seed must be"), ("", "expected usual")):
            with self.subTest(spec):
                self.expect(lab("run", f"--silicon={spec}", "--", "true"), 125, cause)
