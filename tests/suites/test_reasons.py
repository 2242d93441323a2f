# SPDX-License-Identifier: GPL-2.0
"""The trace, the debug lines and `rdma resource` name the cause of a failure."""

import json
import re

from lab.host import PROJECT
from lab.options import Options

from . import tap
from .base import PROGRAMS, TRAFFIC, LabCase

TRACING = "/sys/kernel/tracing"
MANUAL = (PROJECT / "Documentation" / "debugging.rst").read_text()


class Reasons(LabCase):
    options = Options(nodes=1, ports=2, ipoib=False)

    def setUp(self):
        self.sh(f"[ -d {TRACING}/events ] || mount -t tracefs none {TRACING}; "
                f"echo 1 >{TRACING}/events/ipath/enable; echo >{TRACING}/trace; dmesg --clear; "
                "echo 'module ib_ipath +p' >/sys/kernel/debug/dynamic_debug/control")

    def evidence(self):
        return self.sh(f"cat {TRACING}/trace; echo >{TRACING}/trace; dmesg --read-clear")

    def test_each_mistake_is_named(self):
        for case, *signs in (
                ("wrong_rkey", r"ipath_key_fault: .* fault=key_unknown", r"QP \d+: fault key_unk"),
                ("overrun", r"ipath_key_fault: .* length=8 access=0x4 fault=key_bounds"),
                ("missing_right", r"ipath_key_fault: .* access=0x2 fault=key_rights",
                 r"ipath_ack_in: .* kind=NAK code=2", r"ipath_completion: .* fault=peer_nak"),
                ("wrong_psn", r"ipath_wrong_psn: .* psn=1007 expected=1000",
                 r"ipath_retry: .* cause=timeout", r"ipath_qp_state: .* from=RTS to=ERR"),
                ("wrong_pkey", r"ipath_packet_drop: .* pkey=0x8123 counter=pkey_violations"),
                ("refused_modify", r"from RESET to RTS with attr_mask 0x1: no such transition",
                 r"min_rnr_timer is 32, and must be from 0 to 31"),
                ("refused_region", r"cannot pin 100 bytes at 0x1000 .*RLIMIT_MEMLOCK is \d+"),
                ("refused_resize", r"queued entries is 3, and must be from 0 to 2")):
            with self.subTest(case):
                tap.judge(self, self.sh(f"{PROGRAMS}/test_reasons -t {case} 2>&1"))
                evidence = self.evidence()
                for sign in signs:
                    self.assertRegex(evidence, sign)
                self.assertLessEqual(len(set(re.findall(r"fault=key_\w+", evidence))), 1)

    def start_traffic(self, options):
        words = [TRAFFIC, *options.split()]
        jobs = [self.lab.start([*words, "--port", "2"]), self.lab.start([*words, "node0"])]
        for job in jobs:
            self.addCleanup(job.kill)
        return jobs

    def test_each_packet_of_a_long_message_is_traced(self):
        self.finish_traffic(self.start_traffic("--messages 1 --ops write --size 256k --mtu 4096 "
                                               "--ack-timeout 25"), 1)
        evidence = self.evidence()
        for way in "out", "in":
            psns = re.findall(rf"ipath_packet_{way}: .* opcode=0x7 psn=(\d+)", evidence)
            self.assertEqual((len(psns), len(set(psns))), (62, 62), way)

    def test_the_chips_events(self):
        self.lab.control("cable pull")
        self.wait_until(lambda: "DOWN" in self.sh("cat /sys/class/infiniband/*/ports/1/state"),
                        "the link dropped")
        self.lab.control("cable plug")
        self.wait_for_links()
        evidence = self.evidence()
        self.assertRegex(evidence, r"ipath_sdma_restart: .* port=1 .* kept=0")
        self.assertRegex(evidence, r"(?s)ipath_link_training: [^\n]* state=Down.* state=Active")

    def test_an_administrator_sees_the_psns_and_everybody_the_counters(self):
        def fields(through=""):
            qps = json.loads(self.sh(f"{through} rdma -j -dd resource show qp type RC state RTS"))
            return [{name.removeprefix("drv_"): value for name, value in qp.items()} for qp in qps]

        self.lab.control("hit drop any 3")
        self.start_traffic("--messages 1000000000 --ops write --size 8k")
        self.wait_until(lambda: any(qp["retransmits"] for qp in fields()), "it had sent again")
        self.assertEqual({(qp["last_fault"], "expected_psn" in qp) for qp in fields()},
                         {("none", True)})
        self.assertEqual({("timeouts" in qp, "expected_psn" in qp) for qp in
                          fields("setpriv --reuid 1 --regid 1 --clear-groups")}, {(True, False)})

    def test_the_manual_has_every_event_and_fault(self):
        self.assertEqual(set(self.sh(f"ls -I enable -I filter {TRACING}/events/ipath").split()),
                         set(re.findall(r"``(ipath_\w+)``", MANUAL)))
        faults = re.findall(r"\tIPATH_FAULT_(\w+),", (PROJECT / "trace/fault.h").read_text())
        self.assertEqual(re.findall(r"(?m)^ ?(\d+) ``(\w+)``", MANUAL),
                         [(str(number), name.lower()) for number, name in enumerate(faults, 1)])
