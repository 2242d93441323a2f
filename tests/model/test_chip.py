# SPDX-License-Identifier: GPL-2.0
"""The chip as a well-behaved driver sees it: registers, link, both send engines, interrupts."""

from card import (ACTIVE, ARMED, CONTROL, DOWN, FIRST, HEAD_COPY, INIT, INT_CLEAR, INT_MASK,
                  INT_STATUS, INTERRUPT, LARGE, LAST,
                  LINK_CONTROL, LINK_ON, LINK_OPTIONS, LINK_STATUS, PORT_ERROR_MASK, PORT_RECEIVE,
                  PORT_SEND, PUBLISH, RECEIVE, RECEIVE_ON, RING_LENGTH, SCRATCH, SDMA_CLEAN,
                  SDMA_HALT, SDMA_HEAD, SDMA_ON, SEND, SEND_ON, VECTOR_MAP, WRITE_HEAD, CardCase,
                  Context, buffer_address, packet, pattern, pbc, word)
from harness import HIGH_BASE, wait_for


class Registers(CardCase):
    def test_layout(self):
        card, = self.plug(1, options=["--ports", "2"])
        card.write(0, 0)
        self.assertEqual(card.read(0), 0x202010602)
        self.assertEqual((card.read(0x1c8, 4), card.read(0x1cc, 4)), (0x100000, 0x180000))
        card.write(PORT_RECEIVE, 0)
        for layout, entries in enumerate((4096, 2048, 1024)):
            card.write(RECEIVE, layout << 41)
            self.assertEqual(card.read(0x140), entries)

    def test_half_a_register(self):
        card, = self.plug(1)
        card.write(SCRATCH, 0x1111111122222222)
        card.bus.write(SCRATCH + 4, b"\x33" * 4)
        self.assertEqual(card.read(SCRATCH), 0x3333333322222222)

    def test_counters_are_written_only_for_diagnosis(self):
        card, = self.plug(1)
        card.write(0x12188, 5)
        self.assertEqual(card.read(0x12188), 0)
        card.write(0xb0, 1 << 61)
        card.write(0x12188, 5)
        self.assertEqual(card.read(0x12188), 5)


class Link(CardCase):
    def test_states_come_in_order(self):
        a, b = self.plug()
        a.wait_for_link()
        for command, state in ((3, INIT), (2, ARMED), (3, ACTIVE), (2, ACTIVE)):
            a.write(LINK_CONTROL, LINK_ON | command << 19)
            self.assertEqual(a.state(), state)
        self.assertEqual(a.read(LINK_STATUS), 1 << 29 | 1 << 9 | ACTIVE << 5 | 1)
        self.assertEqual(b.state(), INIT)

    def test_disable_takes_both_ends_down(self):
        self.connect()
        self.a.write(LINK_CONTROL, LINK_ON | 1 << 16)
        self.assertEqual([card.read(LINK_STATUS) & 0xff for card in (self.a, self.b)], [0, 2])
        self.assertEqual(self.b.take_errors(), ([], [58]))
        self.assertEqual(self.b.read(0x12180), 1)

    def test_speed_and_width_are_negotiated(self):
        self.connect()
        self.a.write(LINK_OPTIONS, 1 << 3 | 1 << 2)
        self.a.write(LINK_CONTROL, LINK_ON | 1 << 19)
        self.a.wait_for_link()
        self.assertEqual(self.b.read(LINK_STATUS), 1 << 8 | INIT << 5 | 1)

    def test_packets_on_a_dead_link_are_no_misuse(self):
        self.connect()
        self.control("@1 cable pull")
        self.a.pio(packet())
        self.a.pio(packet(vl=15, qpn=0))
        self.a.sdma(packet())
        self.assertEqual(self.a.availability(0), (1, 0))
        self.assertEqual(self.a.ram.word(HEAD_COPY), 1)
        self.assertEqual(self.a.take_errors(), ([], [33, 34, 58]))
        self.assertEqual(self.a.read(0x12058), 3)

        self.control("@0 cable plug")
        self.a.activate()
        self.b.activate()
        self.a.pio(packet(7))
        self.assertEqual(self.b.context.psns(), [7])

    def test_only_vl15_passes_in_init(self):
        a, b = self.plug()
        a.activate()
        a.pio(packet(1))
        a.pio(packet(2, vl=15, qpn=0))
        self.assertEqual(b.context.psns(), [2])

    def test_loopback(self):
        self.connect()
        self.a.write(LINK_CONTROL, LINK_ON | 1 << 63)
        self.a.wait_for_link()
        self.a.pio(packet(3, vl=15, qpn=0))
        self.assertEqual((self.a.context.psns(), self.b.state()), ([3], DOWN))

    def test_two_ports_of_one_card(self):
        card, = self.plug(1, options=["--ports", "2"])
        second = Context(card, 1, 256)
        card.write(PORT_RECEIVE + 0x1000, RECEIVE_ON | 2)
        card.write(PORT_SEND + 0x1000, SEND_ON)
        card.write(LINK_CONTROL + 0x1000, LINK_ON | 2 << 16)
        card.activate(1)
        card.activate(2)
        card.pio(packet(1))
        card.pio(packet(2), control=pbc(packet(), port=2))
        self.assertEqual((second.psns(), card.context.psns()), ([1], [2]))

    def test_a_guest_that_goes_takes_its_link(self):
        self.connect()
        self.a.bus.socket.close()
        wait_for(lambda: self.b.state() == DOWN, "the link to drop")

    def test_reset(self):
        self.connect()
        self.control("@0 credits hold")
        self.a.pio(packet(1))
        self.a.sdma(packet(2))
        self.a.write(SCRATCH, 5)
        self.a.write(CONTROL, 1)
        self.a.bus.enable()
        self.assertEqual([self.a.read(offset) for offset in (SCRATCH, 0x3000, 0x12180)], [0] * 3)
        self.assertEqual(self.a.take_errors(), ([63], []))
        self.assertEqual(self.b.state(), DOWN)

        self.control("restore")
        self.a.probe()
        self.a.activate()
        self.b.activate()
        self.a.sdma(packet(3))
        self.assertEqual(self.b.context.psns(), [3])


class Send(CardCase):
    def setUp(self):
        self.connect()

    def test_both_engines_carry_every_byte(self):
        sent = [packet(i, pattern(size)) for i, size in enumerate((0, 4, 2048, 4096))]
        for data in sent:
            self.a.pio(data, number=128 if len(data) > 4096 else 5)
        self.a.sdma(*sent)
        self.assertEqual([arrival.data for arrival in self.b.context.take()], sent * 2)
        size = sum(map(len, sent))
        self.assertLessEqual(
            dict(pio_packets=4, sdma_packets=4, pio_bytes=size, sdma_bytes=size).items(),
            self.fabric.counters(0).items())
        self.assertEqual(self.fabric.counters(1)["packets_received"], 8)
        self.assertEqual((self.a.read(0x12030), self.b.read(0x12078)), (size // 2 + 8,) * 2)

    def test_generation_flips_once_a_use(self):
        data = packet()
        self.a.write(buffer_address(33), pbc(data))
        self.assertEqual(self.a.availability(33, copy=False), (1, 1))
        self.a.bus.write(buffer_address(33) + 8, data)
        self.assertEqual(self.a.availability(33), (1, 0))
        self.a.disarm(33)
        self.assertEqual(self.a.availability(33), (1, 0))
        self.a.write(buffer_address(33), pbc(data))
        self.a.disarm(33)
        self.assertEqual(self.a.availability(33), (0, 0))
        self.assertEqual(len(self.b.context.take()), 1)

    def test_a_pbc_of_zero_sends_nothing(self):
        self.a.pio(packet(payload=bytes(256)), control=0)
        self.a.disarm(0)
        self.assertEqual((self.a.availability(0), self.b.context.take()), ((1, 0), []))

    def test_gather_across_the_rings_end_and_above_4_gib(self):
        for _ in range(RING_LENGTH - 1):
            self.a.sdma(packet())
        self.b.context.collect(RING_LENGTH - 1)
        data = packet(9, pattern(4096))
        self.a.ram.write(HIGH_BASE + 4, data[20:])
        self.a.describe(word(pbc(data)) + data[:20], FIRST | LARGE)
        self.a.kick()
        self.a.describe(data[20:], LAST | LARGE | WRITE_HEAD, offset=28, address=HIGH_BASE + 4)
        self.a.kick()
        self.assertEqual([arrival.data for arrival in self.b.context.take()], [data])
        self.assertEqual(self.a.ram.word(HEAD_COPY), 1)

    def test_without_credit_data_waits_in_order_and_vl15_passes(self):
        self.control("@0:1 credits hold")
        self.a.pio(packet(1), number=1)
        self.a.sdma(packet(2), packet(3))
        self.a.pio(packet(4), number=2)
        self.a.pio(packet(99), number=3)
        self.a.sdma(packet(5))
        self.a.pio(packet(6, vl=15, qpn=0))
        self.a.disarm(3)
        self.assertEqual(self.b.context.psns(), [6])
        self.assertEqual((self.a.availability(1), self.a.read(SDMA_HEAD)), ((1, 1), 0))
        self.control("@0:1 credits release")
        self.assertEqual(self.b.context.psns(), [1, 2, 3, 4, 5])
        self.assertEqual((self.a.availability(1), self.a.read(SDMA_HEAD)), ((1, 0), 3))

    def test_held_buffers_send_but_stay_busy(self):
        self.control("@0 buffers hold")
        self.a.pio(packet(1))
        self.a.pio(packet(2, vl=15, qpn=0))
        self.a.sdma(packet(3))
        self.assertEqual(self.b.context.psns(), [1, 2, 3])
        self.assertEqual((self.a.availability(0), self.a.availability(160)), ((1, 1), (1, 0)))
        self.control("@0 buffers release")
        self.assertEqual(self.a.availability(0), (1, 0))

    def test_halt_drain_and_clean_up(self):
        self.control("@0 credits hold")
        self.a.pio(packet(1))
        self.a.sdma(packet(2))
        self.a.write(PORT_SEND, SEND_ON | SDMA_ON | SDMA_HALT | 1 << 14)
        self.assertEqual(self.a.take_errors(), ([], [49]))
        self.assertEqual(self.a.availability(0), (1, 0))
        self.a.write(PORT_SEND, SEND_ON | SDMA_ON | SDMA_HALT | SDMA_CLEAN)
        self.assertEqual(self.a.read(INT_STATUS), 1 << 56)
        self.a.restart_sdma()
        self.control("restore")
        self.a.sdma(packet(3))
        self.assertEqual(self.b.context.psns(), [3])

    def test_limits_that_the_subnet_manager_sets_are_no_misuse(self):
        self.a.pio(packet(vl=2))
        self.a.write(LINK_CONTROL, 1 << 61 | 100 << 21)
        self.a.pio(packet(payload=bytes(512)))
        self.assertEqual((self.a.take_errors(), self.b.context.take()), (([], [30, 37]), []))


class Interrupts(CardCase):
    def setUp(self):
        self.connect()
        for card in self.a, self.b:
            card.write(INT_MASK, 2**64 - 1)

    def test_receive_fires_once_for_each_arming(self):
        context, fired = self.b.context, self.b.bus.interrupts
        self.b.write(VECTOR_MAP, 31)
        self.a.pio(packet())
        self.assertEqual(fired(), [])
        context.free(arm=True)
        self.assertEqual(fired(), [31], "an entry is unread")
        self.b.write(INT_CLEAR, 1)
        self.a.pio(packet())
        self.assertEqual(fired(), [])
        context.take()
        context.free(arm=True)
        self.assertEqual(fired(), [])
        self.a.sdma(packet(), packet())
        self.assertEqual(fired(), [31])

    def test_a_vector_waits_for_its_clear(self):
        fired = self.a.bus.interrupts
        self.a.sdma(packet())
        self.assertEqual(fired(), [0])
        self.a.sdma(packet(), flags=INTERRUPT)
        self.assertEqual(fired(), [])
        self.a.write(INT_CLEAR, 1 << 58)
        self.assertEqual((fired(), self.a.read(INT_STATUS)), ([0], 1 << 62))
        self.a.write(INT_CLEAR, 0)
        self.assertEqual(fired(), [0])
        self.assertEqual(self.fabric.counters(0)["interrupts"], 3)

    def test_progress(self):
        self.a.write(0x1190, 3)
        self.a.sdma(packet(), packet())
        self.assertEqual(self.a.read(INT_STATUS), 1 << 58)
        self.a.sdma(packet())
        self.assertEqual(self.a.read(INT_STATUS), 1 << 58 | 1 << 60)

    def test_a_buffer_freed_just_before_the_enabling_is_announced(self):
        self.a.write(VECTOR_MAP + 8, 5 << 55)
        self.a.pio(packet())
        self.assertEqual(self.a.bus.interrupts(), [])
        for expected in [5], []:
            self.a.write(SEND, PUBLISH)
            self.a.write(SEND, PUBLISH | 2)
            self.assertEqual(self.a.bus.interrupts(), expected)
            self.a.write(INT_CLEAR, 1 << 23)
        self.a.pio(packet())
        self.assertEqual(self.a.bus.interrupts(), [5])

    def test_an_error_stands_until_it_is_cleared(self):
        self.control("cable pull")
        self.assertEqual(self.a.bus.interrupts(), [])
        self.a.write(PORT_ERROR_MASK, 1 << 58)
        self.assertEqual(self.a.bus.interrupts(), [0])
        self.a.write(INT_CLEAR, 1 << 30)
        self.assertEqual(self.a.bus.interrupts(), [0])
        self.a.take_errors()
        self.assertEqual((self.a.bus.interrupts(), self.a.read(INT_STATUS)), ([], 0))
