# SPDX-License-Identifier: GPL-2.0
"""Faults of the card under traffic, and taking the card away from its users."""

import random
import sys
import time

from lab.cluster import PATIENCE
from lab.options import Options

from .base import TRAFFIC, LabCase

ENDLESS = "--messages 1000000000 --qps 4 --both --stall 600"
DRIVER = "/sys/bus/pci/drivers/ib_ipath"
RECOVERABLE = ("header-overflow", "eager-overflow", "sdma-halt", "pio-parity", "freeze",
               "lost-interrupt")


class CardCase(LabCase):
    """Node 1's card is the one that suffers."""

    def setUp(self):
        self.slot = self.sh("basename $(readlink /sys/class/infiniband/ipath0/device)", 1).strip()

    def let_packets_flow(self, count, jobs):
        goal = self.lab.counters(1)["packets_sent"] + count
        self.wait_until(lambda: any(job.ended for job in jobs) or
                        self.lab.counters(1)["packets_sent"] >= goal, "packets flowed")

    def start_users(self):
        """Return a watcher of events and both ends of some traffic, once all are at work."""
        watcher = self.lab.start(["ibv_asyncwatch"], 1)
        self.addCleanup(watcher.kill)
        self.expect_output(watcher, "async event FD")
        jobs = self.start_traffic(ENDLESS)
        self.wait_until(lambda: any(job.ended for job in jobs) or
                        self.sh("rdma resource show qp type RC state RTS", 1).count("lqpn") >= 4,
                        "the QPs were connected")
        self.let_packets_flow(200, jobs)
        self.assertFalse(any(job.ended for job in jobs), "\n".join(map(str, jobs)))
        return watcher, jobs

    def expect_output(self, job, text):
        self.lab.monitor.wait(lambda: job.ended or text in job.stdout, PATIENCE)
        self.assertIn(text, job.stdout, job)

    def end(self, *jobs):
        for job in jobs:
            job.kill()
            job.wait()

    def works_again(self):
        self.wait_for_links()
        self.traffic(100, "--both")


class Faults(CardCase):
    options = Options(cpus=2)
    seconds = 30
    rounds = 1

    def strike(self, fault, jobs):
        struck = self.lab.counters(1)["machine_faults"]
        self.lab.control(f"@1 machine {fault}")
        self.wait_until(lambda: any(job.ended for job in jobs) or
                        self.lab.counters(1)["machine_faults"] > struck, f"{fault} struck")
        return not any(job.ended for job in jobs)

    def test_rc_loses_nothing_in_a_recovery(self):
        """Each batch of traffic runs to its end, and meets as many faults as fit into it."""
        faults = list(RECOVERABLE * self.rounds)
        random.Random(1).shuffle(faults)
        with self.opensm_paused():
            for _ in range(4 * len(faults)):
                jobs = self.start_traffic("--messages 3000 --qps 4 --both --ack-timeout 18")
                self.let_packets_flow(100, jobs)
                while faults and self.strike(faults[-1], jobs):
                    faults.pop()
                    self.let_packets_flow(200, jobs)
                self.finish_traffic(jobs, 3000)
                self.lab.control("restore")
                if not faults:
                    break
        self.assertEqual(faults, [], "these never met the traffic")
        self.assertNotIn("the device has failed", self.sh(["dmesg"], 1))

    def fails_cleanly(self, fault, cause):
        watcher, jobs = self.start_users()
        self.lab.control(f"@1 machine {fault}")
        self.expect_output(watcher, "IBV_EVENT_PORT_ERR")
        self.expect_output(watcher, "IBV_EVENT_DEVICE_FATAL")
        jobs[1].wait()
        self.assertIn("Work Request Flushed Error", jobs[1].stderr, jobs[1])
        self.assertIn(f"the device has failed: {cause}", self.sh(["dmesg", "--read-clear"], 1))
        self.assertIn("DOWN", self.sh("cat /sys/class/infiniband/ipath0/ports/1/state", 1))
        self.wait_until(lambda: "DOWN" in self.sh("cat /sys/class/infiniband/ipath0/ports/1/state"),
                        "the peer saw the link drop")
        self.end(watcher, *jobs)
        self.sh(f"echo {self.slot} >{DRIVER}/unbind", 1)

    def test_an_error_in_the_chips_memory_fails_the_device(self):
        self.fails_cleanly("memory-error", "it cannot recover")
        self.sh(f"echo {self.slot} >{DRIVER}/bind", 1)
        self.works_again()

    def test_a_vanished_card_fails_the_device(self):
        self.fails_cleanly("vanish", "the card has left the bus")
        self.assertNotEqual(self.lab.run(f"echo {self.slot} >{DRIVER}/bind", 1).status, 0)
        self.lab.control("@1 machine return")
        self.sh(f"echo 1 >/sys/bus/pci/devices/{self.slot}/remove; echo 1 >/sys/bus/pci/rescan",
                1)
        self.works_again()


class FaultsOnOneCpu(Faults):
    options = Options()
    seconds = 40
    long = True


class LongFaults(Faults):
    options = Options(kernel="debug", cpus=2)
    seconds = 400
    rounds = 10
    long = True


class Suspend(CardCase):
    """pm_test goes through all but the sleep itself, and waits 5 s in its place."""

    options = Options()
    seconds = 80
    loses_power = (False, True)

    def suspend(self, lose_power):
        job = self.lab.start("echo platform >/sys/power/pm_test; echo freeze >/sys/power/state", 1)
        if lose_power:
            waits = self.lab.log("node1.console").count("suspend debug: Waiting")
            self.wait_until(lambda: job.ended or self.lab.log("node1.console").count(
                "suspend debug: Waiting") > waits, "the guest is suspended")
            self.lab.control("@1 machine vanish")
            self.lab.control("@1 machine return")
        self.succeed([job])

    def test_ports_and_connections_come_back(self):
        def sent():
            return int(self.sh("cat /sys/class/infiniband/*/ports/1/counters/port_xmit_data", 1))

        # The kernel's 9p does not survive a suspend, so the program must do without.
        self.sh(f'cp {TRAFFIC} /tmp; umount --lazy "$PWD"; '
                f'install -D /tmp/traffic "$PWD/{TRAFFIC}"; '
                "echo N >/sys/module/printk/parameters/console_suspend", 1)
        for lose_power in self.loses_power:
            with self.subTest(lose_power=lose_power):
                # So slow that the traffic outlasts the suspend.
                self.lab.control("@0 rate 40000")
                jobs = self.start_traffic("--messages 2000 --qps 2 --both --ack-timeout 19")
                self.let_packets_flow(50, jobs)
                before = sent()
                self.suspend(lose_power)
                self.assertNotIn("the device has failed", self.sh(["dmesg"], 1))
                self.assertGreaterEqual(sent(), before)
                self.lab.control("restore")
                self.works_again()
                self.finish_traffic(jobs, 2000)
                self.sh("until ping -c 1 -W 2 node0-ib; do sleep 0.1; done", 1)

        with self.subTest("a disabled port stays so"):
            self.sh("ibportstate -t 20000 -C ipath0 -P 1 -D 0 1 disable", 1)
            self.suspend(lose_power=False)
            self.assertIn("Disabled", self.sh("cat /sys/class/infiniband/*/ports/1/phys_state", 1))
            self.sh("ibportstate -t 20000 -C ipath0 -P 1 -D 0 1 enable", 1)
            self.works_again()


class SuspendOnDebug(Suspend):
    options = Options(kernel="debug", cpus=2)
    seconds = 100
    loses_power = (False,)
    long = True


class Removal(CardCase):
    options = Options(cpus=2)
    seconds = 40
    rounds = 4
    limit = None

    def block_sdma(self, jobs):
        self.lab.control("@1 credits hold")
        queued = self.driver_counters(1)["sdma_packets"]
        self.wait_until(lambda: any(job.ended for job in jobs) or
                        self.driver_counters(1)["sdma_packets"] > queued, "a packet was stuck")

    def test_a_link_that_the_watchdog_has_given_up_is_taken_down(self):
        watcher, jobs = self.start_users()
        self.block_sdma(jobs)
        # A process ends only once the chip has let go of its pages.
        self.end(*jobs)
        self.sh(f"echo {self.slot} >{DRIVER}/unbind", 1)
        self.expect_output(watcher, "IBV_EVENT_DEVICE_FATAL")
        self.assertRegex(watcher.stdout, "(?s)PORT_ERR.*DEVICE_FATAL")
        self.lab.control("restore")
        self.sh(f"echo {self.slot} >{DRIVER}/bind", 1)
        self.works_again()

    def test_removals_under_traffic(self):
        ways = ((f"echo {self.slot} >{DRIVER}/unbind", f"echo {self.slot} >{DRIVER}/bind"),
                ("rmmod ib_ipath", "modprobe ib_ipath"))
        slowest = 0
        for turn in range(self.rounds):
            remove, restore = ways[turn % 2]
            watcher, jobs = self.start_users()
            # The chip then holds pages of the traffic's, and will never let go by itself.
            if turn % 4 == 2:
                self.block_sdma(jobs)
            start = time.monotonic()
            self.sh(remove, 1)
            slowest = max(slowest, time.monotonic() - start)
            self.expect_output(watcher, "IBV_EVENT_DEVICE_FATAL")
            if turn % 4 == 2:
                self.assertRegex(watcher.stdout, "(?s)PORT_ERR.*DEVICE_FATAL", "the link stayed up")
            self.lab.control("restore")
            # Every other pair of times, the users and their mapped rings outlast the next probe.
            if turn % 4 < 2:
                self.end(watcher, *jobs)
            self.sh(restore, 1)
            self.end(watcher, *jobs)
            self.works_again()
        print(f"the slowest of {self.rounds} removals took {slowest:.1f} s", file=sys.stderr)
        if self.limit:
            self.assertLess(slowest, self.limit)


class RemovalOnDebug(Removal):
    options = Options(kernel="debug", cpus=2)
    seconds = 200
    long = True


class FiftyRemovals(Removal):
    seconds = 400
    rounds = 50
    limit = 10
    long = True
