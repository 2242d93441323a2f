# SPDX-License-Identifier: GPL-2.0
"""The diagnostics agent on node 1 and its RMPP engine, as node 0 sees them."""

import json
import re

from lab.cluster import PATIENCE
from lab.options import Options

from . import tap
from .base import LabCase

HELPERS = "build/diag"
SWITCH = "/sys/class/infiniband/ipath0/diagnostics"
DIAG = ["ipath-diag", "--timeout", str(PATIENCE // 2)]
BAD_WIRE = "drop=5%,duplicate=5%,reorder=5%,management=1"
QUIET_QP = {"user": False, "srq": False, "last_error": "none"} | dict.fromkeys((
    "peer_lid", "peer_qpn", "sl", "send_depth", "receive_depth", "retransmits", "timeouts",
    "rnr_naks_received", "sequence_naks_received", "rnr_naks_sent", "sequence_naks_sent",
    "duplicate_requests", "errors"), 0)


class DiagCase(LabCase):
    def setUp(self):
        self.sh(f"echo 0 >{SWITCH}; echo 1 >{SWITCH}", node=1)
        self.target = str(self.lid(1))

    def ask(self, *words, node=0):
        return json.loads(self.sh([*DIAG, "--json", self.target, *map(str, words)], node))

    @classmethod
    def start_until(cls, command, word, node):
        """Start a command that goes on running, and wait until it has printed a word."""
        job = cls.lab.start(command, node, feed=True)
        cls.lab.monitor.wait(lambda: job.ended or job.stdout.endswith(f"{word}\n"), PATIENCE)
        assert not job.ended and job.stdout.endswith(f"{word}\n"), str(job)
        return job

    def raw_agent(self, group):
        job = self.lab.run(f"exec {HELPERS}/raw-agent {self.target} {group} 2>&1")
        tap.judge(self, job.stdout)
        self.assertEqual(job.status, 0)


class Listing(DiagCase):
    options = Options(ipoib=False)
    seconds = 50

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.at_first = cls.lab.run(f"cat {SWITCH}", node=1).stdout
        lines = cls.start_until([f"{HELPERS}/hold-qps", "5000"], "ready", 1).stdout.splitlines()
        cls.qps = sorted((QUIET_QP | json.loads(line) for line in lines[:-1]),
                         key=lambda qp: qp["qpn"])

    def assert_same(self, got, wanted):
        """assertEqual would take minutes to show how two long lists differ."""
        for one, other in zip(got, wanted):
            self.assertEqual(one, other)
        self.assertEqual(len(got), len(wanted))

    def check_table(self, node=0):
        qp0, qp1, *qps = self.ask(node=node)["qps"]
        self.assertEqual([(qp["qpn"], qp["type"], qp["state"], qp["user"]) for qp in (qp0, qp1)],
                         [(0, "SMI", "RTS", False), (1, "GSI", "RTS", False)])
        self.assertEqual(len(qps), 5000)
        self.assert_same(qps, self.qps)

    def check_list(self, count):
        wanted = self.qps[::-2][:count]
        self.assert_same(self.ask(0xfffffe, *(qp["qpn"] for qp in wanted))["qps"], wanted)

    def test_5000_qps(self):
        self.check_table()

    def test_5000_qps_from_their_own_node(self):
        self.check_table(node=1)

    def test_5000_qps_on_a_bad_wire(self):
        with self.opensm_paused(), self.growth(self.lab.counters, 0) as moved:
            self.lab.control(f"fault {BAD_WIRE},seed=5")
            self.check_table()
            self.check_list(300)
            self.lab.control("fault off")
        for name in ("dropped", "duplicated", "reordered"):
            self.assertGreater(moved[f"faults_{name}"], 20)

    def test_a_long_list_of_numbers(self):
        self.check_list(2100)

    def test_the_table_is_for_people(self):
        qp = self.qps[0]
        head, row = self.sh([*DIAG, self.target, hex(qp["qpn"])]).splitlines()
        self.assertEqual(dict(zip(head.split(), row.split(), strict=True)), {
            "QPN": str(qp["qpn"]), "TYPE": "RC", "STATE": "ERR", "PORT": "1",
            "PEER": f"{self.target}:{qp['peer_qpn']}", "SEND": "0/2", "RECEIVE": "0/3",
            "RESENT": "3", "TIMEOUT": "4", "RNR": "0/0", "SEQ": "0/0", "DUP": "0",
            "ERROR": "retries_exceeded"})

    def test_a_gap_is_counted_at_both_ends(self):
        def total(name, node):
            self.target = str(self.lid(node))
            return sum(qp[name] for qp in self.ask()["qps"])

        self.sh(f"echo 1 >{SWITCH}")
        self.addCleanup(self.sh, f"echo 0 >{SWITCH}")
        self.lab.control("@1 hit drop any 5")
        for job in self.start_traffic("--messages 100000000 --ops write --size 64k "
                                      "--ack-timeout 22"):
            self.addCleanup(job.wait, PATIENCE)
            self.addCleanup(job.kill)
        self.wait_until(lambda: total("sequence_naks_sent", 0), "node 0 has sent a NAK")
        self.wait_until(lambda: total("sequence_naks_received", 1), "node 1 has got the NAK")

    def test_the_counters_are_those_of_sysfs(self):
        before = self.driver_counters(1)
        told = {row["name"]: row["value"] for row in self.ask("--counters")["counters"]}
        after = self.driver_counters(1)
        self.assertEqual(set(told), set(before) - {"lifespan"})
        for name, value in told.items():
            self.assertTrue(before[name] <= value <= after[name], name)
        self.assertRegex(self.sh([*DIAG, "-c", self.target]), r"(?m)^ +1 rnr_naks_sent +3$")

    def test_it_is_off_at_first_and_says_how_to_turn_it_on(self):
        self.assertEqual(self.at_first, "0\n")
        self.assertEqual(self.sh(f"cat {SWITCH}; echo 0 >{SWITCH}; cat {SWITCH}", 1), "1\n0\n")
        job = self.lab.run([*DIAG, self.target])
        self.assertEqual((job.status, job.stdout), (3, ""), job)
        self.sh(job.stderr.splitlines()[-1], node=1)
        self.assertEqual(len(self.ask(1)["qps"]), 1)

    def test_mistakes_are_named(self):
        for words, status, text in (("", 2, "usage"), ("0", 2, "the LID must be"),
                                    ("1 0x1000000", 2, "a QP number must be"),
                                    ("-c 1 2", 2, "takes no QP numbers"),
                                    ("-C none 1", 1, "no such InfiniBand port"),
                                    ("-t 1 999", 1, "no answer from LID 999")):
            job = self.lab.run(["ipath-diag", *words.split()])
            self.assertEqual(job.status, status, job)
            self.assertIn(text, job.stderr)


class Fuzzing:
    options = Options(kernel="debug", ipoib=False)

    def kernel_remarks(self):
        """A busy host makes a kernel remark on its clocks. The lab looks for warnings itself."""
        return re.findall(r"(?im)^.*(?:mad|infiniband|ipath|ib_|rdma).*", self.sh("dmesg", node=1))

    def fuzz(self, count, seed):
        job = self.lab.run([f"{HELPERS}/fuzz-mads", self.target, str(count), str(seed)],
                           timeout=PATIENCE + count // 20)
        self.assertEqual((job.status, job.stdout), (0, f"sent {count}\n"), job)

    def check_fuzzing(self, count):
        said = self.kernel_remarks()
        with self.growth(self.driver_counters, 1) as moved:
            self.fuzz(count, seed=count)
        self.assertGreater(moved["bad_packets"], count // 100)
        self.assertEqual(self.kernel_remarks(), said)
        self.lab.check()
        self.assertIn("ACTIVE", self.sh("cat /sys/class/infiniband/ipath0/ports/1/state", 1))


class Engine(Fuzzing, DiagCase):
    seconds = 120

    def test_kunit(self):
        self.sh(["modprobe", "ipath_rmpp_kunit"])
        tap.judge(self, self.sh("cat /sys/kernel/debug/kunit/ipath_rmpp/results"), depth=1)

    def test_raw_segments(self):
        self.raw_agent("quick")

    def test_malformed_mads(self):
        self.check_fuzzing(2000)

    def test_switching_off_in_mid_transfer(self):
        holder = self.start_until([f"{HELPERS}/raw-agent", self.target, "hold"], "open", 0)
        self.sh(f"echo 0 >{SWITCH}", node=1)
        self.succeed([holder])

    def test_unloading_in_mid_transfer(self):
        holder = self.start_until([f"{HELPERS}/raw-agent", self.target, "hold"], "open", 0)
        asker = self.start_until(f"while :; do {' '.join(DIAG)} -c {self.target} >/dev/null; "
                                 "echo answered; done", "answered", 0)
        self.sh("rmmod ib_ipath", node=1)
        asker.kill()
        self.succeed([holder])
        self.sh("modprobe ib_ipath", node=1)
        self.wait_for_links()
        self.assertEqual(self.sh(f"cat {SWITCH}", node=1), "0\n")
        self.setUp()
        self.assertEqual(len(self.ask()["qps"]), 2)


class LongEngine(Fuzzing, DiagCase):
    seconds = 550
    long = True

    def kernel_kib(self):
        """Shrinking a cache also empties KASAN's quarantine of its objects."""
        text = self.sh("cd /sys/kernel/slab; for cache in kmalloc-[0-9]* kmemleak_object; do "
                       "echo 1 >$cache/shrink; done; cat /proc/meminfo", node=1)
        return sum(map(int, re.findall(r"(?m)^(?:SUnreclaim|VmallocUsed): +(\d+)", text)))

    def test_100000_malformed_mads(self):
        before = self.kernel_kib()
        self.check_fuzzing(100000)
        after = self.kernel_kib()
        print(f"kernel memory: {before} KiB before, {after} KiB after")
        # Keeping one MAD in five would take more.
        self.assertLess(after - before, 8192)
        # The transfers that were left open time out, and make room.
        self.assertEqual(len(self.ask()["qps"]), 2)

    def test_the_slow_timers(self):
        self.raw_agent("timers")


class Listing61(Listing):
    options = Options(kernel="6.1", ipoib=False)
    long = True
