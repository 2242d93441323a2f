# SPDX-License-Identifier: GPL-2.0
"""The drivers on each member of the model's family of chips."""

import contextlib
import re

from lab.host import PROJECT
from lab.options import Options

from . import tap
from .base import PROGRAMS, RC_OPERATIONS, TRAFFIC, LabCase
from .command import CommandCase, lab

# The manual's table has the answers to each question, but for the usual one.
QUESTIONS = [re.findall(r"(?m)^\\ +``([\w-]+)``", rows) for rows in re.split(
    r"\n(?=\w)", (PROJECT / "Documentation" / "silicon.rst").read_text()) if "\n\\ " in rows]
ANSWERS = [name for answers in QUESTIONS for name in answers]
# Between them these have every answer.
MIXES = [",".join([*(answers[nth] for answers in QUESTIONS if nth < len(answers)),
                   f"random,seed={nth}"]) for nth in range(3)]
OPERATIONS = {"rc": ",".join(RC_OPERATIONS), "uc": "send,send-imm,write,write-imm", "ud": "send"}
# 4.096 us * 2^14 and seven retries give up long before the SDMA watchdog would help.
IMPATIENT = "--ack-timeout 14"


class Family:
    """One card, whose first port is cabled to its second."""

    options = Options(nodes=1, ports=2, cpus=2, ipoib=False)

    def become(self, spec):
        module = f"ib_{self.options.driver}"
        self.sh(["rmmod", module])
        self.lab.control(f"silicon {spec}")
        self.sh(f"modprobe {module} && ipath-wait 120")

    def start_both(self, options):
        words = [TRAFFIC, "--both", "--qps", "2", *options.split()]
        jobs = [self.lab.start([*words, "--port", "1"]),
                self.lab.start([*words, "--port", "2", "node0"])]
        for job in jobs:
            self.leftovers.callback(job.wait)
            self.leftovers.callback(job.kill)
        return jobs

    def exchange(self, options):
        self.finish_traffic(self.start_both(f"--messages 100 {options}"), 100)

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
        """Under traffic, so that the chip has packets to drop."""
        goal = self.lab.counters(0)["sdma_packets"] + 100
        jobs = self.start_both("--messages 1000000000 --ops write --size 0-20k")
        self.wait_until(lambda: self.lab.counters(0)["sdma_packets"] > goal, "packets flowed")
        self.lab.control("cable pull")
        self.wait_until(lambda: "DOWN" in self.sh("cat /sys/class/infiniband/*/ports/1/state"),
                        "the link is down")
        for job in jobs:
            job.kill()
            job.wait()
        self.lab.control("cable plug")
        self.wait_for_links()

    def invalidate(self):
        self.sh("dmesg --clear; modprobe ipath_verbs_test; rmmod ipath_verbs_test || true")
        tap.judge(self, "\n".join(re.findall(r"(?m)\] ipath_verbs_test: (.*)$", self.sh("dmesg"))))

    def selftest(self, program, case):
        tap.judge(self, self.sh(f"{PROGRAMS}/{program} -V loopback -t {case} 2>&1"))

    def check(self, spec):
        self.become(spec)
        self.compare_bytes()
        self.survive("sdma-halt", f"--ops write --size 8k {IMPATIENT}")
        # ib_qib thaws no chip, repeats no interrupt, and has no invalidation.
        if self.options.driver == "ipath":
            self.survive("freeze", "--ops write --size 8k")
            self.survive("pio-parity", "--ops send --size 8")
            # opensm's packets would take the lost interrupt, or make up for it.
            with self.opensm_paused():
                self.survive("lost-interrupt", "--ops write --size 8k --ack-timeout 25 --stall 60")
            chip = set(self.lab.control("silicon show"))
            if chip & {"ieth-in-payload", "ieth-unknown", "headers-first"}:
                self.invalidate()
            if "checked-pkeys" in chip:
                self.selftest("test_ports", "partitions_keep_qps_apart")
            if chip & {"deep-fetch", "halt-needs-credit"}:
                self.selftest("test_stalled_link", "error_flushes_and_rc_loses_nothing")
            elif chip & {"slow-halt", "halt-needs-enable", "halt-zeroes-head"}:
                self.selftest("test_stalled_link", "error_at_the_rings_end_spares_the_others")
        self.bounce()
        self.compare_bytes()

    def test_each_chip(self):
        for spec in self.specs:
            with self.subTest(spec), contextlib.ExitStack() as self.leftovers:
                self.check(spec)


class Mixes(Family, LabCase):
    seconds = 50
    specs = MIXES


class MixesWithQib(Mixes):
    """Two sleeping ports need not wake each other, so there is a switch."""

    options = Options(nodes=1, ports=2, ipoib=False, driver="qib", switch=True)
    long = True
    # Its fall-back to INTx has the kernel warn. One answer to that question keeps out the other.
    specs = [f"{mix.replace('dead-msix,', '')},double-interrupts" for mix in MIXES]


class EachAnswer(Family, LabCase):
    seconds = 500
    long = True
    specs = ANSWERS


class EachAnswerWithQib(MixesWithQib):
    seconds = 600
    specs = ["usual", *(name for name in ANSWERS if name != "dead-msix")]


class Seeds(Family):
    """A hundred in all. A lab mostly waits, so several share them."""

    seconds = 400
    long = True

    @property
    def specs(self):
        return [f"random,seed={seed}" for seed in range(self.first, self.first + 25)]


class SeedsFrom0(Seeds, LabCase):
    first = 0


class SeedsFrom25(Seeds, LabCase):
    first = 25


class SeedsFrom50(Seeds, LabCase):
    first = 50


class SeedsFrom75(Seeds, LabCase):
    first = 75


class Option(CommandCase):
    def test_the_lab_boots_the_chip_that_it_is_given(self):
        result = lab("run", "--nodes", "1", "--ports", "2", "--no-ipoib", "--silicon",
                     "Stale-Rings, held-cleanup", "--", "ipath-ctl", "silicon", "show")
        self.assertEqual((result.returncode, result.stdout.split()),
                         (0, ["held-cleanup", "stale-rings"]), result)

    def test_the_manual_has_every_answer(self):
        source = (PROJECT / "tools/fabric/chip/silicon.c").read_text()
        self.assertCountEqual(ANSWERS, re.findall(r'\] = { "([\w-]+)"', source))

    def test_a_bad_choice_is_refused(self):
        self.expect(lab("run", "--timing", "fast", "--", "true"), 125, "patient or strict")
        for spec, cause in (("stale", "'stale' is neither"), ("seed=3", "a seed needs random"),
                            ("ieth-unknown,ieth-in-payload", "exclude each other"),
                            ("random,seed=x", "the seed must be"), ("", "expected usual")):
            with self.subTest(spec):
                self.expect(lab("run", f"--silicon={spec}", "--", "true"), 125, cause)
