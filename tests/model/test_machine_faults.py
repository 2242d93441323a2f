# SPDX-License-Identifier: GPL-2.0
"""What each machine fault does to the chip, and what ends it."""

from card import (BUFFER_ERRORS, CONTROL, DOWN, ERROR_MASK, INT_CLEAR, INT_MASK, PORT_SEND,
                  SCRATCH, SDMA_HALT, SDMA_ON, SEND_ON, TID_ERROR, CardCase, packet)
from harness import Refused, wait_for

HARDWARE_MASK, HARDWARE_STATUS, HARDWARE_CLEAR = 0x98, 0xa0, 0xa8
FREEZE = 2
ALL_ONES = 2**64 - 1


class Machine(CardCase):
    def setUp(self):
        self.connect()
        self.a.write(HARDWARE_MASK, ALL_ONES)

    def test_a_header_overflow_drops_eight_packets_and_spares_management(self):
        self.control("@1 machine header-overflow")
        self.a.sdma(packet(99, qpn=1), *map(packet, range(10)))
        self.assertEqual(self.b.context.psns(), [99, 8, 9])
        self.assertEqual(self.b.take_errors(), ([13], []))
        self.assertEqual(self.fabric.counters(1)["machine_faults"], 8)

    def test_an_eager_overflow_delivers_eight_headers_alone(self):
        self.control("@1 machine eager-overflow")
        self.a.sdma(*(packet(psn, b"data") for psn in range(9)))
        self.assertEqual([(arrival.payload, arrival.errors) for arrival in self.b.context.take()],
                         [(b"", TID_ERROR)] * 8 + [(b"data", 0)])
        self.assertEqual(self.b.take_errors(), ([12], []))

    def test_a_halted_engine_needs_cleaning(self):
        self.control("machine sdma-halt")
        self.a.sdma(packet(1))
        self.a.sdma(packet(2))
        self.assertEqual((self.a.take_errors(), self.b.context.psns()), (([], [39, 49]), []))
        self.a.restart_sdma()
        self.a.sdma(packet(3))
        self.assertEqual(self.b.context.psns(), [3])

    def test_a_chip_that_needs_the_clean_up_held_reports_a_halt_once(self):
        self.control("silicon held-cleanup")
        self.control("machine sdma-halt")
        self.a.sdma(packet(1))
        self.assertEqual(self.a.take_errors(), ([], [39, 49]))
        self.a.write(PORT_SEND, SEND_ON | SDMA_ON | SDMA_HALT)
        self.assertEqual(self.a.take_errors(), ([], []))

    def test_that_chip_reports_the_halt_of_an_engine_that_a_freeze_has_stopped(self):
        self.control("silicon held-cleanup")
        self.control("machine freeze")
        self.assertEqual(self.a.take_errors(), ([62], []))
        self.a.write(PORT_SEND, SEND_ON | SDMA_ON | SDMA_HALT)
        self.assertEqual(self.a.take_errors(), ([62], [49]))

    def test_a_parity_error_costs_its_packet_and_freezes_the_chip(self):
        self.control("machine pio-parity")
        self.a.pio(packet(1), 3)
        self.a.pio(packet(2), 4)
        self.assertEqual([self.a.read(register) for register in
                          (CONTROL, HARDWARE_STATUS, BUFFER_ERRORS)], [FREEZE, 1 << 13, 1 << 3])
        self.assertEqual(self.b.context.psns(), [])
        self.a.write(CONTROL, 0)
        self.assertEqual(self.b.context.psns(), [2])
        self.assertEqual(self.a.availability(3), (1, 1))

    def test_a_frozen_chip_drops_what_arrives_and_its_error_stands_until_cleared(self):
        self.control("machine freeze")
        self.b.pio(packet(1))
        for _ in range(2):
            self.assertEqual(self.a.take_errors(), ([62], []))
        self.a.write(HARDWARE_CLEAR, 1 << 30)
        self.a.take_errors()
        self.a.write(CONTROL, 0)
        self.b.pio(packet(2))
        self.assertEqual((self.a.take_errors(), self.a.context.psns()), (([], []), [2]))

    def test_a_lost_interrupt_comes_again_only_when_asked_for(self):
        self.a.write(INT_MASK, ALL_ONES)
        self.a.write(ERROR_MASK, ALL_ONES)
        self.control("machine lost-interrupt")
        self.control("machine memory-error")
        self.assertEqual(self.a.bus.interrupts(), [])
        self.a.write(INT_CLEAR, 0)
        self.assertEqual(self.a.bus.interrupts(), [0])

    def test_a_vanished_card_reads_as_all_ones_and_returns_reset(self):
        self.a.write(SCRATCH, 5)
        self.control("machine vanish")
        self.a.write(SCRATCH, 6)
        self.assertEqual(self.a.read(SCRATCH), ALL_ONES)
        wait_for(lambda: self.b.state() == DOWN, "the peer's link to drop")
        with self.assertRaisesRegex(Refused, "has vanished"):
            self.control("machine freeze")
        self.control("machine return")
        self.a.bus.enable()
        self.assertEqual(self.a.read(SCRATCH), 0)

    def test_an_unknown_fault_is_refused_and_restore_ends_a_waiting_one(self):
        with self.assertRaisesRegex(Refused, "expected header-overflow"):
            self.control("machine melt")
        self.control("machine pio-parity")
        self.control("restore")
        self.a.pio(packet(1))
        self.assertEqual(self.b.context.psns(), [1])
