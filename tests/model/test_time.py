# SPDX-License-Identifier: GPL-2.0
"""The moderation of interrupts, and strict timing."""

import os
import signal
import struct
import time

from card import (FIRST, INT_CLEAR, INT_MASK, INT_STATUS, LAST, SCRATCH, SDMA_TAIL, TID_ERROR,
                  CardCase, packet, pbc, word)
from harness import wait_for

RECEIVE_DELAY, IDLE_DELAY, IDLE = 0xc00, 0x1188, 1 << 58
# With slow-timers, in seconds.
LONGEST_DELAY = 0xffff / 1e6


class Moderation(CardCase):
    def setUp(self):
        self.connect(options=["--silicon", "slow-timers"])
        self.b.write(INT_MASK, 1)

    def arm(self, count):
        self.b.write(self.b.context.page + 8, count << 32)

    def test_a_context_waits_for_its_count(self):
        self.arm(3)
        self.a.sdma(packet(), packet())
        self.assertEqual(self.b.bus.interrupts(), [])
        self.a.pio(packet())
        self.assertEqual(self.b.bus.interrupts(), [0])

    def test_or_for_its_delay(self):
        self.b.write(RECEIVE_DELAY, 0xffff)
        self.arm(16)
        start = time.monotonic()
        self.a.pio(packet())
        wait_for(self.b.bus.interrupts, "the interrupt")
        self.assertGreaterEqual(time.monotonic() - start, LONGEST_DELAY)

    def test_an_engine_is_idle_after_its_delay(self):
        self.a.write(IDLE_DELAY, 0xffff)
        start = time.monotonic()
        self.a.sdma(packet())
        wait_for(lambda: self.a.read(INT_STATUS) & IDLE, "the idle interrupt")
        self.assertGreaterEqual(time.monotonic() - start, LONGEST_DELAY)


class PostedWrites(CardCase):
    def post_while_stopped(self, writes):
        """The fabric finds them all waiting, as after the host has kept it off the CPU."""
        bus, process = self.a.bus, self.fabric.process
        self.fabric.settle()
        process.send_signal(signal.SIGSTOP)
        try:
            os.waitid(os.P_PID, process.pid, os.WSTOPPED)
            bus.socket.sendall(b"".join(
                struct.pack("<2H3IQ2IQ", 7, bus.WRITE, 40, bus.POSTED, 0, offset, bus.BAR, 8, value)
                for offset, value in writes))
        finally:
            process.send_signal(signal.SIGCONT)

    def test_a_clear_cannot_swallow_an_idle_interrupt_that_comes_after_it(self):
        self.connect()
        self.a.write(IDLE_DELAY, 1)
        # The first clear finds its bit clear, and the second finds it set.
        for psn in 1, 2:
            self.a.describe(word(pbc(packet(psn))) + packet(psn), FIRST | LAST)
            # More than the fabric's READ_SIZE lies between the tail and the clear.
            self.post_while_stopped([(SDMA_TAIL, psn), *[(SCRATCH, 0)] * 2000, (INT_CLEAR, IDLE)])
            wait_for(lambda: self.a.read(INT_STATUS) & IDLE, f"idle interrupt {psn}")
            self.assertEqual(self.b.context.psns(), [psn])


class Strict(CardCase):
    def test_a_full_ring_drops_at_once(self):
        self.connect(options=["--timing", "strict"])
        # The ring keeps one entry free, so this leaves two.
        self.b.write(self.b.context.page + 0x18, 3)
        for psn in range(4):
            self.control(f"@0 send {packet(psn, b'data').hex()}")
        self.assertEqual([arrival.errors for arrival in self.b.context.take()],
                         [0, 0, TID_ERROR, TID_ERROR])

    def test_sdma_takes_time_and_a_wire_has_its_rate(self):
        self.connect(options=["--timing", "strict"])
        self.control("@0 trace on")
        self.a.sdma(*(packet(psn, bytes(4096)) for psn in range(64)))
        self.b.context.collect(64)
        times = [int(line.rpartition("=")[2]) for line in self.control("@0 trace show")]
        # At 4 GB/s a packet takes a microsecond, and the loop may make up for eight.
        self.assertGreaterEqual(times[-1] - times[0], 64 - 9)
