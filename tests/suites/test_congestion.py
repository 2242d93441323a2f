# SPDX-License-Identifier: GPL-2.0
"""Congestion control, set up with ibccconfig: marks, notifications, and senders that slow down."""

import collections
import re
import time

from lab import perftest
from lab.options import Options

from .base import LabCase
from .mads import PATIENT, fields

READ_RESPONSE_FIRST, ACK, CNP = 0x0d, 0x11, 0x80
BECN = 0x40
BY_QP, BY_LEVEL = 0, 1

Sent = collections.namedtuple("Sent", "opcode marks length")


class CongestionCase(LabCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.lids = [int(cls.lab.run("cat /sys/class/infiniband/*/ports/1/lid", node).stdout, 16)
                    for node in range(cls.options.nodes)]
        cls.switch = int(fields(cls.lab.run(f"smpquery {PATIENT} -D portinfo 0,1").stdout)["Lid"])

    def configure(self, *commands, node=0):
        self.sh("; ".join(f"ibccconfig {PATIENT} {command}" for command in commands), node)

    def query(self, words, node=0):
        return self.sh(f"ibccquery {PATIENT} {words}", node)

    def marking(self, threshold):
        return f"SS {self.switch} 0x14 0 0 {threshold} 0 0 0:0 0"

    def card(self, node, multipliers=(0, 0), control=BY_QP, levels=1, timer=0, increase=1,
             trigger=0, minimum=0):
        table = " ".join(f"0:{multiplier}" for multiplier in multipliers)
        return (f"CT {self.lids[node]} {len(multipliers) - 1} 0 {table}",
                f"CS {self.lids[node]} {control} {levels} {timer} {increase} {trigger} {minimum}")

    def queue(self, node):
        return {name: int(value)
                for name, value in map(str.split, self.lab.control(f"@{node} queue show"))}

    def turn_on(self, **settings):
        self.configure(self.marking(15), *self.card(0), *self.card(1, **settings))

    def slow_down_node1(self):
        self.turn_on(multipliers=(0, 16000), control=BY_LEVEL, minimum=1)
        self.lab.control("@1 trace on")

    def assert_turns(self, jobs, sender_of, count):
        """Node 1's full packets have so many senders, with 20 s of them or more in all."""
        def senders():
            trace = "\n".join(self.lab.control("@1 trace show"))
            seen.extend(map(sender_of, re.findall(r"hex=(\w+) length=4\d{3}", trace)))
            return seen

        seen = []
        self.wait_until(lambda: len(set(senders())) == count, "all have sent")
        seen.clear()
        self.wait_until(lambda: len(senders()) >= 40, "they have gone on")
        self.turn_on()
        self.succeed(jobs)
        self.assertEqual(len(set(seen[:count])), count, seen)
        self.assertEqual(seen[count:40], seen[:40 - count])

    def assert_sides_alternate(self):
        self.slow_down_node1()
        # With this seed node 0 reads and node 1 writes.
        jobs = self.start_traffic("--both --messages 2 --ops read,write --size 5m --mtu 4096 "
                                  "--ack-timeout 0 --seed 3")
        self.assert_turns(jobs, lambda packet: int(packet[16:18], 16) >= READ_RESPONSE_FIRST, 2)


class Notifications(CongestionCase):
    options = Options(switch=True, ipoib=False)
    seconds = 45

    def congest(self, options, target=0, messages=16):
        """Slow the target's link until a queue stands, and return what the target sends."""
        def stands():
            queue = self.queue(target)
            return queue["bytes"] > 2 * 4096 or queue["marked"]

        self.lab.control(f"@{target} queue reset")
        # A packet a second: a driver would give up on a link that stood still.
        self.lab.control(f"@{target} rate 4000")
        self.lab.control(f"@{target} trace on")
        jobs = self.start_traffic(f"--messages {messages} --size 4k --mtu 4096 --ack-timeout 22 "
                                  f"{options}")
        self.wait_until(stands, "a queue stands")
        self.lab.control(f"@{target} rate off")
        self.finish_traffic(jobs, messages)
        self.assertGreater(self.queue(target)["marked"], 0)
        trace = "\n".join(self.lab.control(f"@{target} trace show"))
        return [Sent(int(packet[16:18], 16), int(packet[24:26], 16), int(length))
                for packet, length in re.findall(r"hex=(\w+) length=(\d+)", trace)]

    def test_becn_goes_in_acks(self):
        self.turn_on()
        with self.growth(self.driver_counters, 1) as sender:
            with self.growth(self.driver_counters, 0) as receiver:
                sent = self.congest("--ops write")
        self.assertEqual({packet.opcode for packet in sent}, {ACK})
        becns = sum(packet.marks == BECN for packet in sent)
        self.assertGreater(becns, 0)
        self.assertEqual((receiver["fecns_received"], sender["becns_received"]),
                         (self.queue(0)["marked"], becns))

    def test_becn_goes_in_cnps(self):
        self.turn_on()
        for options, target in (("--type uc --ops write-imm", 0), ("--type ud --ops send", 0),
                                ("--ops read", 1)):
            with self.growth(self.driver_counters, 1 - target) as source:
                # More than a window, so that the source is still there for the first CNP.
                sent = self.congest(options, target, messages=80)
            cnps = [packet for packet in sent if packet.opcode == CNP]
            self.assertEqual(set(cnps), {Sent(CNP, BECN, 36)}, options)
            self.assertIn(source["becns_received"], range(1, len(cnps) + 1), options)

    def test_nothing_returns_unless_configured(self):
        """Only a service level that the traffic does not use is on."""
        self.configure(self.marking(15), *self.card(0, levels=2))
        self.assertEqual(self.congest("--type ud --ops send"), [])
        self.assertEqual({packet[:2] for packet in self.congest("--ops write")}, {(ACK, 0)})

    def test_a_sender_slows_down_and_recovers(self):
        def events():
            return int(fields(self.query(f"CL {self.lids[1]}"))["ThresholdEventCounter"])

        self.turn_on(multipliers=(0, 16000), control=BY_LEVEL, trigger=1)
        events()
        self.congest("--ops write")
        log = fields(self.query(f"CL {self.lids[1]}"))
        self.assertEqual((log["ThresholdEventCounter"], log["Local_LID_CN"],
                          log["Remote_LID_CN_Entry"]), ("1", str(self.lids[1]), str(self.lids[0])))

        # With no timer the level stays slow, at over 16 ms a packet, and crosses nothing anew.
        start = time.monotonic()
        self.congest("--ops write", messages=128)
        self.assertGreater(time.monotonic() - start, 2)
        self.assertEqual(events(), 0)

        self.turn_on(multipliers=(0, 16000), control=BY_LEVEL, trigger=1, timer=1000)
        self.congest("--ops write")
        self.assertGreater(events(), 0)

    def test_the_qps_of_a_slowed_level_take_turns(self):
        self.slow_down_node1()
        # UC, because ACKs would shuffle the QPs.
        words = ["ib_write_bw", *perftest.OPTIONS, "--connection=UC", "--qp=12",
                 "--size=262144", "--iters=5", "--mtu=4096"]
        jobs = [self.lab.start(words)]
        self.sh(["ipath-listening"])
        jobs.append(self.lab.start([*words, "node0"], 1))
        self.assert_turns(jobs, lambda packet: packet[26:32], 12)

    def test_requests_and_responses_of_a_slowed_qp_take_turns(self):
        self.assert_sides_alternate()

    def test_ibccquery_reads_back_what_ibccconfig_sets(self):
        lid = self.lids[1]
        table = [f"{i % 4}:{100 * i}" for i in range(70)]
        self.configure(f"CS {lid} 1 0x8000 500 3 20 2", f"CT {lid} 0 0 {' '.join(table[:64])}",
                       f"CT {lid} 69 1 {' '.join(table[64:])}", self.marking(9))
        for node in 0, 1:
            # Of the sixteen levels, the last one's fields remain.
            shown = fields(self.sh(f"for name in CP CI CS; do ibccquery {PATIENT} $name {lid}; "
                                   "done", node))
            wanted = dict(ClassVersion="2", ControlTableCap="2", Port_Control="0x0001",
                          Control_Map="0x8000", SL="15", CCTI_Timer="500", CCTI_Increase="3",
                          Trigger_Threshold="20", CCTI_Min="2")
            self.assertEqual({name: shown[name] for name in wanted}, wanted)
        entries = re.findall(r"CCT_Shift:\.+(\d+)\s+CCT_Multiplier:\.+(\d+)",
                             self.query(f"CT {lid}"))
        self.assertEqual(list(map(":".join, entries)), table)
        self.assertEqual(fields(self.query(f"SS {self.switch}"))["Threshold"], "0x09")
        first, second = (int(fields(self.query(f"TI {lid}"))["Timestamp"]) for _ in range(2))
        self.assertIn((second - first) % 2**32, range(1, 2**31))

    def test_the_key_guards_sets(self):
        lid = self.lids[1]
        self.configure(*self.card(1), f"CK {lid} 0x1234 1 0 0")
        try:
            self.assertNotEqual(self.lab.run(f"ibccconfig -t 50 CS {lid} 0 0 0 0 0 0").status, 0)
            self.assertEqual(fields(self.query(f"CS {lid}"))["Control_Map"], "0x0001")
            self.assertEqual(int(fields(self.query(f"CK {lid}"))["CC_Key"], 16), 0)
            shown = fields(self.query(f"-c 0x1234 CK {lid}"))
            self.assertEqual(int(shown["CC_Key"], 16), 0x1234)
            self.assertGreater(int(shown["CC_KeyViolations"]), 0)
        finally:
            self.configure(f"-c 0x1234 CK {lid} 0 0 0 0")


class Crowd(CongestionCase):
    options = Options(ipoib=False, switch=True)
    long = True
    seconds = 60

    def test_qps_that_leave_take_their_turns_with_them(self):
        """A turn for each of them would take 80 s."""
        self.configure(*self.card(1, (0, 16000), BY_LEVEL, minimum=1))
        goal = self.lab.counters(1)["sdma_packets"] + 300
        jobs = [job for port in range(18601, 18606) for job in self.start_traffic(
            f"--qps 1000 --messages 1000 --ops write --size 4k --mtu 4096 --tcp-port {port}")]
        self.wait_until(lambda: any(job.ended for job in jobs)
                        or self.lab.counters(1)["sdma_packets"] > goal, "the crowd sends")
        for job in jobs:
            self.assertFalse(job.ended, job)
        for job in jobs:
            job.kill()
            job.wait()
        self.traffic(4, "--ops write --size 4k --stall 30")


class SlowLink(CongestionCase):
    options = Options(ipoib=False, switch=True)
    long = True
    seconds = 45

    def test_requests_and_responses_take_long_turns(self):
        """At 1X DDR a turn lasts 132 ms."""
        def state(name):
            return self.sh(f"cat /sys/class/infiniband/*/ports/1/{name}", 1)

        # opensm would enable all speeds again.
        with self.opensm_paused():
            self.sh("ibportstate -t 20000 -D 0 1 speed 3 width 1", 1)
            self.lab.control("@1 cable pull")
            self.wait_until(lambda: "DOWN" in state("state"), "the link is down")
            self.lab.control("@1 cable plug")
            self.wait_until(lambda: "DOWN" not in state("state"), "the link is up")
        self.wait_for_links()
        self.assertIn("1X DDR", state("rate"))
        self.assert_sides_alternate()


class ThreeSenders(CongestionCase):
    """The outcome depends on the host's speed: the senders must be able to outrun the link."""

    options = Options(nodes=4, ipoib=False)
    long = True
    seconds = 70
    RATE = 2_000_000
    PACKETS = 4000

    def measure(self):
        """Return node 0's queue, and each sender's share, over a steady stretch."""
        def sent():
            return [self.lab.counters(node)["sdma_bytes"] for node in (1, 2, 3)]

        def wait_for_packets(count):
            self.lab.control("@0 queue reset")
            self.wait_until(lambda: self.queue(0)["packets"] >= count, "the packets have passed")

        wait_for_packets(self.PACKETS // 2)
        before, start = sent(), time.monotonic()
        wait_for_packets(self.PACKETS)
        queue, seconds = self.queue(0), time.monotonic() - start
        rates = [round((now - then) / seconds / 1000) for now, then in zip(sent(), before)]
        print(f"{queue}, kB/s {rates}", flush=True)
        return queue, rates

    def test_congestion_control_shortens_the_queue(self):
        self.lab.control(f"@0 rate {self.RATE}")
        before = [self.lab.counters(node)["sdma_packets"] for node in range(4)]
        jobs = []
        for node in 1, 2, 3:
            jobs += self.start_traffic("--messages 10000000 --ops write --size 16k --mtu 4096 "
                                       f"--ack-timeout 22 --tcp-port {18600 + node}", sender=node)
        for node in 1, 2, 3:
            self.wait_until(lambda: self.lab.counters(node)["sdma_packets"] > before[node] + 100,
                            f"node{node} sends")
        without, _ = self.measure()

        for node in range(4):
            self.configure(*self.card(node, range(0, 16000, 250), timer=50000, increase=2))
        self.configure(self.marking(12))
        with_control, rates = self.measure()

        self.assertEqual((without["marked"], [job.ended for job in jobs]), (0, [False] * 6))
        self.assertLess(with_control["mean_bytes"], without["mean_bytes"] / 2)
        self.assertGreater(min(rates), sum(rates) / 10)
