# SPDX-License-Identifier: GPL-2.0
"""Runs rdma-core's own Python suite, as Debian ships it."""

import dataclasses
import json
import re

from lab.cluster import Lab
from lab.host import PROJECT
from lab.options import Options

from .base import LabCase

SUITE_DEADLINE = 3000
# The cases that pass, in Debian 12's version of the suite.
PASSES = PROJECT / "tests" / "suites" / "rdma_core_passes.txt"
# Why a case may skip itself; Documentation/testing.rst explains the groups.
OTHER_DEVICES = ("MLX5", "EFA", "cuda", "dmabuf", "PCI device must be passed", "Device memory",
                 "device real time", "Ethernet link layer", "RoCE")
NOT_IN_THE_PROVIDER = ("Extended QP", "Extended CQ", "extended attrs", "XRCD", "Create MW",
                       "memory window", "Rereg MR", "ODP", "Parent Domain")
REASONS = "|".join(OTHER_DEVICES + NOT_IN_THE_PROVIDER)
# This one looks for an Ethernet port. From any other case, the words would mean a dead link.
SPECIAL_REASONS = {"tests.test_mlx5_udp_sport.UdpSportTestCase.test_rc_modify_udp_sport":
                   "No supported port is up",
                   # As on ib_qib, an unused entry holds the subnet prefix.
                   "tests.test_device.DeviceTest.test_query_gid_ex_bad_flow":
                   "All gid indices populated"}


def run_suite(lab):
    """Return each case's verdict and its detail, by name."""
    job = lab.run("echo 16 >/proc/sys/vm/nr_hugepages; "
                  "python3 -B -P tests/suites/guest_rdma_core.py", timeout=SUITE_DEADLINE)
    assert job.status == 0, job
    cases = map(json.loads, re.findall(r"(?m)^case (.*)$", job.stdout))
    return {name: (verdict, detail) for name, verdict, detail in cases}


def passed(cases):
    return {name for name, (verdict, _) in cases.items() if verdict == "passed"}


class Pyverbs(LabCase):
    options = Options(nodes=1, release="12")
    seconds = 40

    def test_no_case_fails_or_skips_without_reason(self):
        cases = run_suite(self.lab)
        for name, (verdict, detail) in cases.items():
            if verdict == "skipped":
                with self.subTest(name):
                    self.assertRegex(detail, SPECIAL_REASONS.get(name, REASONS))
            else:
                with self.subTest(tap=name):
                    self.assertEqual(verdict, "passed", detail)
        self.assertEqual(passed(cases), set(PASSES.read_text().split()))


class PyverbsAgainstQib(LabCase):
    """Long, because the cases that ib_qib fails run into their time-outs."""

    options = Pyverbs.options
    seconds = 150
    long = True

    def test_every_case_passes_that_does_with_qib(self):
        ours = passed(run_suite(self.lab))
        with Lab(dataclasses.replace(self.options, driver="qib")) as lab:
            theirs = passed(run_suite(lab))
        self.assertTrue(theirs)
        self.assertEqual(theirs - ours, set())
