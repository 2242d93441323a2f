# SPDX-License-Identifier: GPL-2.0
"""Reliable traffic on a bad wire, pulled cables, and reloading the driver."""

import re

from lab.cluster import PATIENCE
from lab.options import Options

from .base import PROGRAMS, RC_OPERATIONS, LabCase

BAD_WIRE = "drop=0.02,duplicate=0.02,reorder=0.02,corrupt=0.005"
STRESS_DEADLINE = 3000
# These parts of the kernel remark on it when the host has kept a guest waiting.
SLOW_HOST = re.compile(r"\] (hrtimer|sched|workqueue|clocksource|NOHZ)\b")


class Stress(LabCase):
    options = Options(kernel="debug", cpus=2, fault=f"{BAD_WIRE},seed=7")
    seconds = 300
    messages = 100_000

    def test_messages_arrive_whole_once_and_in_order(self):
        self.traffic(self.messages, "--qps 16 --both", STRESS_DEADLINE)
        counters = self.lab.counters(0)
        for fault in ("dropped", "duplicated", "reordered", "corrupted"):
            self.assertGreater(counters[f"faults_{fault}"], self.messages // 500, counters)


class LongStress(Stress):
    options = Options(cpus=2, fault=f"{BAD_WIRE},delay=0.01,seed=8")
    seconds = 900
    messages = 1_000_000
    long = True


class RaceDetector(Stress):
    options = Options(kernel="kcsan", cpus=2, fault=f"{BAD_WIRE},seed=9")
    messages = 20_000
    long = True


class LossWithQib(LabCase):
    options = Options(driver="ipath,qib", fault="drop=0.02,seed=7")
    seconds = 60
    long = True

    def test_messages_to_and_from_qib(self):
        with self.growth(self.lab.counters, 0) as moved:
            self.traffic(10_000, "--qps 16 --both")
        self.assertGreater(moved["faults_dropped"], 100)

    def test_each_opcode_in_both_directions(self):
        for operation in RC_OPERATIONS:
            with self.subTest(operation):
                with self.growth(self.lab.counters, 0) as moved:
                    self.traffic(1000, f"--qps 8 --both --ops {operation} --size 0-10k")
                self.assertGreater(moved["faults_dropped"], 0)


class UnreliableLossWithQib(LabCase):
    options = Options(driver="ipath,qib", ipoib=False)

    def survivors(self, kind, operation, sender, drops):
        """Return the messages that arrive whole, when these packets, from 1, are lost."""
        words = [f"{PROGRAMS}/lossy", kind, operation]
        receiver = self.lab.start([*words, str(self.lid(sender))], 1 - sender)
        self.addCleanup(receiver.kill)
        self.lab.monitor.wait(lambda: receiver.ended or "ready\n" in receiver.stdout, PATIENCE)
        self.assertIn("ready\n", receiver.stdout, receiver)
        for packet in drops:
            self.lab.control(f"@{sender} hit drop any {packet}")
        self.sh([*words, str(self.lid(1 - sender)), *receiver.stdout.split()[:3]], sender)
        self.succeed([receiver])
        return list(map(int, receiver.stdout.partition("whole:")[2].split()))

    def test_a_loss_takes_its_own_message_alone(self):
        # On UC: the first packet of message 2, the middle one of 5 and the last one of 8.
        cases = [("uc", operation, (7, 17, 27))
                 for operation in ("send", "send-imm", "write", "write-imm")]
        for kind, operation, drops in *cases, ("ud", "send", (3, 6, 9)):
            for sender in 0, 1:
                with self.subTest(kind=kind, operation=operation, sender=sender):
                    self.assertEqual(self.survivors(kind, operation, sender, drops),
                                     [0, 1, 3, 4, 6, 7, 9, 10, 11])


class Reload(LabCase):
    seconds = 30
    rounds = 3

    def test_reloading_leaves_a_clean_log(self):
        self.sh(["dmesg", "--clear"], node=1)
        for _ in range(self.rounds):
            self.sh("rmmod ib_ipath; modprobe ib_ipath; ipath-wait", node=1)
            self.traffic(100, "--both")
        self.sh(["rmmod", "ib_ipath"], node=1)
        log = self.sh(["dmesg", "--level=emerg,alert,crit,err,warn"], node=1)
        self.sh("modprobe ib_ipath; ipath-wait", node=1)
        self.assertEqual([line for line in log.splitlines() if not SLOW_HOST.search(line)], [])

    def test_the_subnet_managers_node_can_reload_too(self):
        self.sh("modprobe -r ib_ipath; modprobe ib_ipath")
        self.wait_for_links()
        self.traffic(100, "--both")

    def test_a_process_with_the_old_managers_pid_is_left_alone(self):
        # Not every kernel lets us choose a PID, so the record is made to name the new process.
        self.sh("""
            read pid rest </run/opensm.pid
            kill -KILL $pid
            while [ -d /proc/$pid ]; do sleep 0.1; done
            modprobe -r ib_ipath; modprobe ib_ipath
            sleep 1000 >/dev/null 2>&1 &
            echo "$! $rest" >/run/opensm.pid
            ipath-wait
            kill $!""")
        self.wait_for_links()

    def test_a_replugged_cable_comes_back(self):
        self.sh(["ipath-ctl", "cable", "pull"], node=1)
        for node in (0, 1):
            self.wait_until(lambda: "DOWN" in self.sh("cat /sys/class/infiniband/*/ports/1/state",
                                                      node), "the port went down")
        self.sh(["ipath-ctl", "cable", "plug"], node=1)
        self.wait_for_links()
        self.traffic(100, "--both")


class TwentyReloads(Reload):
    seconds = 90
    rounds = 20
    long = True


class ReloadOnDebug(TwentyReloads):
    options = Options(kernel="debug", cpus=2)
    seconds = 300
    long = True
