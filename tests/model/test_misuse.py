# SPDX-License-Identifier: GPL-2.0
"""Each mistake of a driver is reported, sets the chip's error, and can be recovered from."""

import random
import time

from card import (AVAILABILITY, AVAILABILITY_ADDRESS, BUFFER_ERRORS, CONTROL, FIRST, HEADER_ADDRESS,
                  LARGE, LAST, LINK_CONTROL, PORT_RECEIVE, RECEIVE, RECEIVE_ON, RING, RING_LENGTH,
                  SDMA_BASE, SDMA_HEAD, SDMA_HEAD_ADDRESS, SDMA_TAIL, CardCase, buffer_address,
                  packet, pbc, word)
from harness import LOW_RAM

GOOD = packet(1, b"good")
SMP = packet(vl=15, qpn=0)
WHOLE = word(pbc(GOOD)) + GOOD


class Pio(CardCase):
    def setUp(self):
        self.connect()

    def test_bad_packets(self):
        for number, data, control, complaint, errors in (
                (1, SMP, pbc(SMP), "VL15 packet for port 1 in send buffer 1", ([55], [])),
                (161, SMP, pbc(SMP), "VL15 packet for port 1 in send buffer 161", ([55], [])),
                (160, GOOD, pbc(GOOD), "data packet in VL15 buffer", ([], [54])),
                (2, GOOD, pbc(GOOD, port=2), "port 2 of a one-port card", ([26], [])),
                (3, GOOD, 600, "bad length: PBC names 2404 bytes", ([], [30])),
                (4, GOOD, pbc(GOOD) - 1, "bad length: write beyond", ([], [32])),
                (5, GOOD + bytes(4), pbc(GOOD) + 1, "the LRH names 7 dwords", ([], [32])),
                (6, GOOD[:8], 3, "bad length: a packet of 8 bytes", ([], [29])),
                (7, GOOD, pbc(GOOD) | 1 << 59, "the LRH names VL0, the PBC VL1", ([36], [])),
                (159, GOOD, pbc(GOOD), "belongs to SDMA", ([], [38]))):
            with self.subTest(complaint):
                self.a.pio(data, number, control)
                self.assert_misuse(complaint)
                self.assertEqual(self.a.take_errors(), errors)
                register = BUFFER_ERRORS + number // 64 * 8
                self.assertEqual(self.a.read(register), 1 << number % 64)
                self.assertEqual(self.a.availability(number, copy=False), (1, 1))
                self.a.write(register, 1 << number % 64)
                self.a.disarm(number)
                self.assertEqual((self.a.read(register), self.a.availability(number)), (0, (1, 0)))
        self.a.pio(GOOD, 4)
        self.assertEqual([arrival.data for arrival in self.b.context.take()], [GOOD])

    def test_write_to_a_busy_buffer(self):
        for hold in "credits", "buffers":
            self.control(f"{hold} hold")
            self.a.pio(GOOD)
            self.a.write(buffer_address(0), pbc(GOOD))
            self.assert_misuse("write to busy send buffer 0")
            self.assertEqual(self.a.take_errors(), ([35], []))
            self.control("restore")
            self.assertEqual([arrival.data for arrival in self.b.context.take()], [GOOD])

    def test_two_writers_in_one_buffer(self):
        self.a.write(buffer_address(0), pbc(GOOD))
        self.a.pio(GOOD)
        self.assert_misuse("a second PBC")

    def test_a_word_after_the_packets_end(self):
        self.a.pio(GOOD)
        self.a.write(buffer_address(0) + len(WHOLE), 0)
        self.assert_misuse("before its PBC")

    def test_no_such_buffer(self):
        for address in buffer_address(0) + 0x880, buffer_address(162):
            self.a.write(address, 0)
            self.assert_misuse("outside any send buffer")
        self.a.disarm(162)
        self.assert_misuse("disarm of send buffer 162")

    def test_no_longest_packet(self):
        self.a.write(LINK_CONTROL, 1 << 61)
        self.a.pio(GOOD)
        self.assert_misuse("no longest packet")


class Sdma(CardCase):
    def setUp(self):
        self.connect()

    def assert_halts(self, complaint, errors, head=0):
        self.assert_misuse(complaint)
        self.assertEqual(self.a.take_errors(), errors)
        self.a.sdma(GOOD)
        self.assertEqual((self.b.context.take(), self.a.read(SDMA_HEAD)), ([], head))
        self.a.write(SDMA_BASE, RING)
        self.a.bus.set_master(True)
        self.a.restart_sdma()
        self.a.sdma(GOOD)
        self.assertEqual([arrival.data for arrival in self.b.context.take()], [GOOD])
        self.a.restart_sdma()

    def test_bad_descriptors(self):
        both = FIRST | LAST
        start = dict(data=WHOLE[:16], flags=FIRST)
        for complaint, chip_errors, port_errors, descriptors in (
                ("generation 1, not 0", [], [39], [dict(data=WHOLE, flags=both, generation=1)]),
                ("without the first flag", [], [43], [dict(data=WHOLE, flags=LAST)]),
                ("in the middle", [], [43], [start, start]),
                ("not dword aligned", [], [48], [dict(data=WHOLE, flags=both, address=0x100002)]),
                ("no dwords", [], [45], [dict(data=b"", flags=both)]),
                ("offset of 20 bytes after 16", [], [46],
                 [start, dict(data=WHOLE[16:], flags=LAST, offset=20)]),
                ("large flag differs", [], [40],
                 [start, dict(data=WHOLE[16:], flags=LAST | LARGE, offset=16)]),
                ("overrun a buffer of 2176", [], [40], [dict(data=bytes(2180), flags=both)]),
                ("overrun a buffer of 4224", [], [40],
                 [dict(data=bytes(8188), flags=both | LARGE)]),
                ("28 bytes gathered", [], [46], [dict(data=WHOLE[:-4], flags=both)]),
                ("36 bytes gathered", [], [40], [dict(data=WHOLE + bytes(4), flags=both)]),
                ("VL15 packet", [56], [], [dict(data=word(pbc(SMP)) + SMP, flags=both)]),
                ("other port", [26], [], [dict(data=word(pbc(GOOD, 2)) + GOOD, flags=both)]),
                ("the LRH names", [], [32],
                 [dict(data=word(pbc(GOOD) - 1) + GOOD[:-4], flags=both)]),
                ("DMA outside RAM.*: SDMA data", [], [42],
                 [dict(data=WHOLE, flags=both, address=LOW_RAM - 16)])):
            with self.subTest(complaint):
                for descriptor in descriptors:
                    self.a.describe(**descriptor)
                self.a.kick()
                self.assert_halts(complaint, (chip_errors, port_errors + [49]),
                                  head=len(descriptors) - 1)

    def test_tail_outside_the_ring(self):
        self.a.write(SDMA_TAIL, RING_LENGTH)
        self.assert_halts("tail 128 is outside", ([], [41, 49]))

    def test_ring_outside_ram(self):
        self.a.write(SDMA_BASE, 1 << 40)
        self.a.sdma(GOOD)
        self.assert_halts("DMA outside RAM.*: SDMA ring", ([], [42, 49]))

    def test_bus_mastering_off(self):
        self.a.bus.set_master(False)
        self.a.sdma(GOOD)
        self.assert_halts("DMA with bus mastering off", ([], [42, 49]))

    def test_no_send_buffer(self):
        self.a.write(0x1230, 0)
        self.a.sdma(GOOD)
        self.assert_misuse("no such send buffer")

    def test_head_address_unset(self):
        self.a.write(SDMA_HEAD_ADDRESS, 0)
        self.a.sdma(GOOD)
        self.assert_misuse("DMA outside RAM.*: SDMA head at 0,")


class Receive(CardCase):
    def test_bad_memory(self):
        self.connect()
        context = self.b.context
        for register, bad, complaint in (
                (HEADER_ADDRESS, LOW_RAM, "DMA outside RAM.*: header queue"),
                (context.table, 0, "eager entry 0 is invalid"),
                (context.table, 2 << 37 | LOW_RAM >> 11, "DMA outside RAM.*: eager buffer"),
                (0x120, 31, "header queues of 256 entries of 31 dwords")):
            with self.subTest(complaint):
                good = self.b.read(register)
                self.b.write(register, bad)
                self.a.pio(GOOD)
                self.assert_misuse(complaint, node=1)
                self.b.write(register, good)
        self.b.bus.set_master(False)
        self.a.pio(GOOD)
        self.assert_misuse("bus mastering off: header queue", node=1)

    def test_bad_heads(self):
        card, = self.plug(1)
        for offset, value in (8, 33), (8, 256 * 32), (0x18, 2048):
            card.write(card.context.page + offset, value)
            self.assert_misuse(f"head {value} is at no entry")

    def test_contexts_that_the_card_lacks(self):
        card, = self.plug(1)
        card.write(RECEIVE, 0)
        for number in 1, 6:
            card.write(PORT_RECEIVE, RECEIVE_ON | 1 << number)
            self.assert_misuse(f"context {number} is enabled, but has no eager entries")


class Accesses(CardCase):
    def test_no_such_register(self):
        card, = self.plug(1)
        for offset, length in (0x60 + 4, 8), (0x7000, 8), (0x100000, 8), (0x320000, 8), (0, 2):
            self.assertEqual(card.read(offset, length), 256**length - 1)
            self.assert_misuse(f"read of {length} bytes at .*no register")
            self.assertEqual(card.take_errors()[0], [61])
        card.bus.write(0x20, bytes(16), step=16)
        self.assert_misuse("write of 16 bytes at 0x20")

    def test_availability_address(self):
        card, = self.plug(1)
        card.write(AVAILABILITY_ADDRESS, LOW_RAM - 8)
        card.pio(GOOD)
        self.assert_misuse("DMA outside RAM.*: buffer availability")
        card.write(AVAILABILITY_ADDRESS, AVAILABILITY + 4)
        card.pio(GOOD)
        self.assert_misuse("not aligned")

    def test_reports_are_rate_limited(self):
        card, = self.plug(1)
        start = time.monotonic()
        for _ in range(1000):
            card.write(0x7000, 0)
        lines = len(self.fabric.take_log())
        self.assertTrue(20 <= lines <= 21 + time.monotonic() - start, lines)

    def test_a_wild_guest_harms_only_itself(self):
        self.connect()
        chance = random.Random(1)
        places = [*range(0x10, 0x128, 8), *range(0x1c0, 0x2a0, 8), *range(0x1100, 0x1240, 8),
                  *range(0x540, 0x578, 8), 0x468, 0x14000, 0x200008, 0x200018]
        for step in range(10000):
            value = chance.getrandbits(chance.choice((3, 8, 13, 24, 64)))
            if step % 4 == 0:
                self.a.bus.write(buffer_address(chance.randrange(164)) + chance.choice((0, 0, 8)),
                                 word(value) + chance.randbytes(4 * chance.randrange(12)), 56)
            elif step % 64 == 1:
                self.a.ram.write(RING, chance.randbytes(4096))
                self.control(f"@1 send {packet(step, bytes(value % 1024 * 4)).hex()}")
            else:
                self.a.write(chance.choice(places), value)
        self.a.write(CONTROL, 1)
        self.assertTrue(all(line.startswith("misuse: node0: ") for line in self.fabric.take_log()))
        self.a.bus.enable()
        self.a.probe()
        self.a.activate()
        self.b.activate()
        self.b.pio(GOOD)
        self.assertEqual([arrival.data for arrival in self.a.context.take()], [GOOD])
