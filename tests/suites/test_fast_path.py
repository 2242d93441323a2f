# SPDX-License-Identifier: GPL-2.0
"""Shows by counters and lock statistics that traffic takes the tuned path."""

import collections
import contextlib
import re
import time

from benchmark import samples
from lab.options import Options
from lab.profile import Profiler

from .base import LabCase

# 4.096 us * 2^25 is over two minutes, so nothing is sent twice because the host was slow.
NO_RETRANSMISSION = "--ack-timeout 25 --stall 600"
# The driver has the chip repeat lost interrupts, four times a second with two register writes.
PATROL_WRITES_A_SECOND = 8


def in_driver(counts):
    return sum(count for name, count in counts.items() if name.endswith(" [ib_ipath]"))


def copied(profile):
    return sum(stored for name, stored in profile.bytes_stored.items() if "memcpy" in name)


class Counters(LabCase):
    seconds = 30

    @classmethod
    def setUpClass(cls):
        """A silent module is read a second time, through the registers. Its files wait for that."""
        super().setUpClass()
        for node in 0, 1:
            journal = []
            cls().wait_until(lambda: journal.extend(cls.lab.control(f"@{node} journal")) or
                             "".join(journal).count("module selected") > 1, "it was read again")
            cls.lab.run("cat /sys/class/infiniband/ipath0/ports/1/cable/vendor", node)

    def run_counted(self, program, size, messages, *words):
        """Return node1's counts. ib_core's MADs go by PIO, and take no other register write."""
        def read(node):
            lines = self.sh("grep ipath-sdma /proc/interrupts", node).splitlines()
            return {**self.lab.counters(node), "seconds": time.monotonic(),
                    "sdma_interrupts": sum(int(line.split()[1]) for line in lines)}

        with self.opensm_paused(), self.growth(read, 1) as chip:
            self.assertEqual(self.perftest(program, "-s", str(size), "-n", str(messages), *words),
                             [(size, messages)])
        chip["other_writes"] = (chip["register_writes"] - PATROL_WRITES_A_SECOND * chip["seconds"]
                                - chip["pio_bytes"] / 8 - chip["pio_packets"])
        self.assertLess(chip["register_reads"], messages // 100, chip)
        return chip

    def test_a_lone_message_and_its_ack_take_14_register_writes(self):
        """Each takes 4 to send, and 3 for its interrupt. A node has the half of two messages."""
        chip = self.run_counted("ib_send_lat", 2, 1000)
        self.assertLess(chip["pio_packets"], 2.2 * 1000, chip)
        self.assertLess(chip["other_writes"], 6.5 * 1000, chip)
        self.assertLess(chip["interrupts"], 2.1 * 1000, chip)

    def test_64_kib_take_one_doorbell_and_no_interrupt_but_that_of_the_ack(self):
        chip = self.run_counted("ib_write_bw", 65536, 1000, "--tx-depth=1", "--noPeak")
        self.assertLess(chip["other_writes"], 4.5 * 1000, chip)
        self.assertLess(chip["sdma_interrupts"], 0.1 * 1000, chip)

    def test_a_lone_read_or_atomic_is_answered_by_pio(self):
        for program, size, words in ("ib_read_lat", 2, ["-s2"]), ("ib_atomic_lat", 8, []):
            with self.subTest(program), self.opensm_paused(), \
                    self.growth(self.lab.counters, 0) as chip:
                self.assertEqual(self.perftest(program, "-n", "500", *words), [(size, 500)])
            self.assertGreaterEqual(chip["pio_packets"], 500, chip)
            self.assertEqual(chip["sdma_packets"], 0, chip)

    def test_unsignalled_uc_writes_ask_for_no_interrupt(self):
        chip = self.run_counted("ib_write_bw", 2048, 2000, "--connection=UC", "--cq-mod=100",
                                "--noPeak")
        self.assertGreaterEqual(chip["sdma_packets"], 2000, chip)
        self.assertLess(chip["sdma_interrupts"], 0.1 * 2000, chip)

    def test_a_stream_of_small_writes_shares_its_register_writes(self):
        # Late ACKs make it a stream on any host.
        self.lab.control("@0 fault delay=1,delay_us=20000")
        chip = self.run_counted("ib_write_bw", 64, 5000, "--noPeak")
        self.assertLess(chip["other_writes"], 0.9 * chip["sdma_packets"], chip)
        self.assertGreater(chip["sdma_packets"], 0.5 * 5000, chip)

    def test_acks_leave_from_the_interrupt_and_no_register_is_read(self):
        messages = 1000
        with self.opensm_paused(), self.growth(self.driver_counters, 0) as driver, \
                self.growth(self.lab.counters, 0) as chip:
            self.assertEqual(self.perftest("ib_send_lat", "-n", str(messages)), [(2, messages)])
        acks = driver["acks_from_interrupt"] + driver["acks_from_tasklet"]
        # An ACK may cover two messages, if the interrupt for the first came late.
        self.assertGreaterEqual(acks, messages // 2, driver)
        self.assertGreaterEqual(driver["acks_from_interrupt"], 0.99 * acks, driver)
        self.assertGreaterEqual(chip["pio_packets"], messages, chip)
        self.assertLess(chip["register_reads"], messages // 20, chip)

    def test_bulk_data_goes_by_sdma(self):
        with self.growth(self.driver_counters, 1) as driver, \
                self.growth(self.lab.counters, 1) as chip:
            self.assertEqual(self.perftest("ib_write_bw", "-n", "300"), [(65536, 300)])
        for moved in (driver, chip):
            total = moved["sdma_bytes"] + moved["pio_bytes"]
            self.assertGreaterEqual(total, 300 * 65536, moved)
            self.assertGreaterEqual(moved["sdma_bytes"], 0.95 * total, moved)

    def test_starved_acks_are_handed_over_and_none_is_lost(self):
        messages = 10000
        with self.growth(self.driver_counters, 0) as responder, \
                self.growth(self.driver_counters, 1) as requester:
            handed_over = self.driver_counters(0)["acks_handed_over"]
            self.lab.control("@0 buffers hold")
            jobs = self.start_traffic(f"--messages {messages} --ops write --size 1-64 --qps 4 "
                                      f"{NO_RETRANSMISSION}")
            self.wait_until(lambda: jobs[1].ended or
                            self.driver_counters(0)["acks_handed_over"] > handed_over,
                            "the responder ran out of buffers")
            self.lab.control("@0 buffers release")
            self.finish_traffic(jobs, messages)
        self.assertGreater(responder["acks_handed_over"], 0, responder)
        self.assertGreater(responder["acks_from_tasklet"], 0, responder)
        self.assertEqual(requester["timeouts"], 0, requester)

    def test_a_qp_takes_at_most_2_kib_beyond_its_queues(self):
        self.assertLessEqual(samples.memory(self.lab, 5000, 0, 0)["bytes"], 2048)

    def test_an_idle_fabric_leaves_the_processor_alone(self):
        before = self.lab.fabric_seconds()
        self.sh(["sleep", "3"])
        self.assertLess(self.lab.fabric_seconds() - before, 0.3)


class Instructions(LabCase):
    options = Options(profile=True, ipoib=False)
    seconds = 25

    @contextlib.contextmanager
    def profiled(self):
        """The list that this gives has each node's profile once the block has ended."""
        profilers, profiles = [Profiler(self.lab, node) for node in (0, 1)], []
        with self.opensm_paused():
            firsts = [profiler.snapshot() for profiler in profilers]
            yield profiles
            profiles += [profiler.between(first, profiler.snapshot())
                         for profiler, first in zip(profilers, firsts)]

    def profiles(self, size, messages):
        """Return the responder's and the requester's, for WRITEs that go one at a time."""
        with self.profiled() as profiles:
            self.perftest("ib_write_bw", "-s", str(size), "-n", str(messages), "--mtu=4096",
                          "--tx-depth=1", "--noPeak")
        return profiles

    def test_a_sender_copies_no_payload_of_odd_length(self):
        """Starting perftest copies some megabytes, whatever it sends."""
        few, many = (copied(self.profiles(65539, messages)[1]) for messages in (10, 1010))
        self.assertLess(many - few, 0.03 * 1000 * 65539)

    def test_loopback_copies_a_payload_once(self):
        def run(program, messages):
            with self.profiled() as profiles:
                self.sh(f"run='{program} -F -s 65536 -n {messages} --noPeak'; $run & "
                        "until $run localhost; do sleep 0.2; done; wait $!")
            return copied(profiles[0])

        for program in "ib_write_bw", "ib_read_bw":
            with self.subTest(program):
                self.assertAlmostEqual((run(program, 2010) - run(program, 10)) / (2000 * 65536), 1,
                                       delta=0.2)

    def test_a_lone_read_or_atomic_runs_no_tasklet(self):
        for program in "ib_read_lat", "ib_atomic_lat":
            with self.subTest(program):
                with self.profiled() as profiles:
                    self.perftest(program, "-n", "1000")
                self.assertLess(profiles[0].calls["__tasklet_schedule"], 300)

    def test_the_profile_counts_each_call(self):
        profile = self.profiles(65536, 77)[1]
        self.assertEqual(profile.calls["ib_uverbs_post_send [ib_uverbs]"], 77)
        self.assertGreater(in_driver(profile.instructions), 77 * 20)
        self.assertGreater(in_driver(profile.bytes_stored), 77 * 20)

    def test_a_packet_of_a_long_message_costs_a_fraction_of_a_lone_one(self):
        lone, streamed = self.profiles(4096, 500), self.profiles(256 * 4096, 20)
        for node in 0, 1:
            with self.subTest(node=node):
                costs = (in_driver(lone[node].instructions) / 500,
                         in_driver(streamed[node].instructions) / (20 * 256))
                print(f"node{node}: {costs[0]:.0f} instructions alone, {costs[1]:.0f} in a stream")
                self.assertLess(costs[1], costs[0] / 2)


class Contexts(LabCase):
    options = Options(cpus=2)

    def interrupts(self, node):
        """Return, for each of the driver's vectors and each CPU, how often it has fired."""
        table = self.sh("grep ipath /proc/interrupts", node)
        return {(line.split()[-1], cpu): int(line.split()[1 + cpu])
                for line in table.splitlines() for cpu in (0, 1)}

    def test_receive_contexts_are_spread_over_the_cpus(self):
        with self.opensm_paused(), self.growth(self.interrupts, 0) as fired:
            self.traffic(2000, "--ops write --size 1-64 --qps 16")
        busy = [key for key, count in fired.items() if count and "rx" in key[0]]
        self.assertEqual({cpu for _, cpu in busy}, {0, 1}, fired)
        self.assertGreaterEqual(len({vector for vector, _ in busy}), 2, fired)


class Locks(LabCase):
    options = Options(kernel="debug", ipoib=False)
    seconds = 60

    def acquisitions(self):
        """Return how often each class of lock has been taken, for reading or writing."""
        taken = collections.Counter()
        for name, figures in re.findall(r"(?m)^ *(\S.*?)(?:-[RW])?:((?: +[\d.]+){12})$",
                                        self.sh("cat /proc/lock_stat")):
            taken[name] += int(figures.split()[7])
        return taken

    def let_management_end(self):
        """ib_core asks a silent SA for its ClassPortInfo some forty times, up to 1.4 s apart."""
        script = ("cd /sys/class/infiniband/ipath0/ports/1/hw_counters; quiet=0; "
                  "while [ $quiet -lt 4 ]; do "
                  "now=$(cat loopback_packets pio_packets sdma_packets); "
                  '[ "$now" = "$before" ] && quiet=$((quiet + 1)) || quiet=0; '
                  "before=$now; sleep 1; done")
        self.succeed([self.lab.start(script, node) for node in (0, 1)])

    def let_packets_arrive(self, count, jobs):
        goal = self.lab.counters(0)["packets_received"] + count
        self.wait_until(lambda: any(job.ended for job in jobs) or
                        self.lab.counters(0)["packets_received"] >= goal, "the WRITEs arrived")
        self.assertFalse(any(job.ended for job in jobs), "\n".join(map(str, jobs)))

    @contextlib.contextmanager
    def recording(self):
        self.sh("echo 1 >/proc/sys/kernel/lock_stat")
        yield
        self.sh("echo 0 >/proc/sys/kernel/lock_stat")

    def during_lone_messages(self, messages):
        self.sh("echo 0 >/proc/lock_stat")
        with self.recording():
            self.perftest("ib_send_lat", "-n", str(messages))
        return self.acquisitions()

    def during_writes(self):
        jobs = self.start_traffic("--messages 1000000000 --ops write --size 1-10k --qps 2 "
                                  f"{NO_RETRANSMISSION}")
        self.let_packets_arrive(1000, jobs)
        before = self.acquisitions()
        with self.growth(self.driver_counters, 0) as counters, self.recording():
            self.let_packets_arrive(2000, jobs)
        taken = self.acquisitions() - before
        for job in jobs:
            job.kill()
            job.wait()
        self.assertGreater(counters["acks_from_interrupt"], 0)
        self.assertTrue(taken)
        return taken

    def driver_classes(self):
        """Unload the driver and see which go. Names do not tell: workqueues have a pool->lock."""
        before = set(self.acquisitions())
        self.sh(["rmmod", "ib_ipath"])
        # Not locks, but lockdep's marks for the health poll. Other work has marks of its own.
        return {name for name in before - set(self.acquisitions())
                if "chip->health.pol" not in name and name != "(wq_completion)ipath_chip"}

    def test_a_lone_message_takes_five_locks_at_most_and_the_responder_of_writes_none(self):
        messages = 500
        with self.opensm_paused():
            self.let_management_end()
            lone, writes = self.during_lone_messages(messages), self.during_writes()
        ours = self.driver_classes()

        taken = {name: lone[name] / messages for name in ours & set(lone)}
        # The QP's to post and for the ACK, that of the PIO buffers, and a CQ's at each end.
        self.assertIn(round(sum(taken.values())), range(1, 6), taken)
        self.assertEqual({name: writes[name] for name in ours & set(writes)}, {})
