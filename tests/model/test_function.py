# SPDX-License-Identifier: GPL-2.0
"""The card as a PCI function, and the vfio-user protocol by which QEMU reaches it."""

import json
import struct

from card import (CONTROL, ERROR_CLEAR, ERROR_MASK, ERROR_STATUS, FIRST, INT_MASK, LAST, SCRATCH,
                  Card, CardCase, buffer_address, packet, pattern, pbc, word)
from harness import LOW_RAM, Bus, Refused

MSI, EXPRESS, MSIX = 0x05, 0x10, 0x11
UNMASK, DISABLE = 0x11, 0x21


class Configuration(CardCase):
    def test_identity_and_bar(self):
        bus = self.plug(1)[0].bus
        bus.set_config(0, 0)
        self.assertEqual((bus.config(0), bus.config(8) >> 8), (0x73221077, 0x0c0600))
        self.assertEqual(bus.config(bus.capability(EXPRESS) + 0x12, 2) >> 4, 8)
        self.assertEqual(bus.config(bus.capability(MSIX) + 2, 2) & 0x7ff, 31)
        for bar, size in (0x10, 0xffc00004), (0x14, 0xffffffff), (0x18, 0):
            bus.set_config(bar, 0xffffffff)
            self.assertEqual(bus.config(bar), size)

    def test_error_reporting(self):
        bus = self.plug(1)[0].bus
        self.assertEqual(bus.config(0x100), 0x10001)
        bus.set_config(0x108, 0xffffffff)
        self.assertEqual((bus.config(0x104), bus.config(0x108)), (0, 0x1ff030))

    def test_a_reset_clears_it(self):
        card, = self.plug(1)
        card.bus.set_config(0x10, 0xfe000000)
        card.write(CONTROL, 1)
        self.assertEqual((card.bus.config(0x10), card.read(0)), (4, 2**64 - 1))

    def test_the_number_of_vectors_is_set_before_qemu_reads_it(self):
        self.start("pci", "pci")
        self.control("@0 board vectors 3")
        self.control("@1 board vectors 0")
        three, none = Bus(self.fabric, 0), Bus(self.fabric, 1)
        self.control("@0 board mend")
        self.assertEqual(three.config(three.capability(MSIX)) >> 16 & 0x7ff, 2)
        self.assertEqual((none.capability(MSIX), bool(none.capability(MSI))), (0, True))
        with self.assertRaisesRegex(Refused, "--vectors"):
            self.control("board vectors 4")


class Interrupts(CardCase):
    def setUp(self):
        self.card, = self.plug(1)
        self.bus = self.card.bus
        self.msix = self.bus.capability(MSIX) + 2

    def raise_error(self):
        self.card.write(ERROR_MASK, 1 << 62)
        self.card.write(0x98, 1 << 48)
        self.card.write(INT_MASK, 1 << 29)
        self.control("machine memory-error")

    def test_a_masked_function_keeps_its_vector_pending(self):
        self.bus.set_config(self.msix, 0xc000, 2)
        self.raise_error()
        self.assertEqual((self.bus.interrupts(), self.card.read(0x9000)), ([], 1))
        self.bus.set_config(self.msix, 0x8000, 2)
        self.assertEqual((self.bus.interrupts(), self.card.read(0x9000)), ([0], 0))

    def test_a_vector_stays_pending_until_qemu_listens(self):
        self.bus.set_irqs(Bus.MSIX, DISABLE)
        self.card.write(CONTROL, 1)
        self.bus.enable()
        self.card.write(ERROR_MASK, 1 << 63)
        self.card.write(INT_MASK, 1 << 29)
        self.assertEqual((self.bus.interrupts(), self.card.read(0x9000)), ([], 1))
        self.bus.listen(Bus.MSIX, 1)
        self.assertEqual((self.bus.interrupts(), self.card.read(0x9000)), ([0], 0))
        self.card.write(ERROR_CLEAR, 1 << 63)
        self.assertEqual(self.card.read(ERROR_STATUS), 0)

    def test_msi(self):
        self.bus.set_config(self.msix, 0, 2)
        self.bus.set_config(self.bus.capability(MSI) + 2, 1, 2)
        self.bus.listen(Bus.INTX, 1)
        self.bus.listen(Bus.MSI, 1)
        self.raise_error()
        self.assertEqual([self.bus.interrupts(kind) for kind in (Bus.INTX, Bus.MSI, Bus.MSIX)],
                         [[], [0], []])

    def test_the_pin_is_signalled_anew_while_its_cause_stands(self):
        self.bus.set_config(self.msix, 0, 2)
        self.bus.listen(Bus.INTX, 1)
        self.raise_error()
        self.assertEqual((self.bus.interrupts(Bus.INTX), self.bus.config(6, 1) & 8), ([0], 8))
        self.card.write(SCRATCH, 1)
        self.assertEqual(self.bus.interrupts(Bus.INTX), [])
        self.bus.set_irqs(Bus.INTX, UNMASK, count=1)
        self.assertEqual(self.bus.interrupts(Bus.INTX), [0])
        self.card.write(INT_MASK, 0)
        self.bus.set_irqs(Bus.INTX, UNMASK, count=1)
        self.assertEqual((self.bus.interrupts(Bus.INTX), self.bus.config(6, 1) & 8), ([], 0))


class Iommu(CardCase):
    """Two pages of a packet are neighbours on the bus, and far apart in RAM."""

    BUS, FIRST_PAGE, SECOND_PAGE = 1 << 36, LOW_RAM - 0x1000, LOW_RAM - 0x8000
    DATA = packet(1, pattern(512))

    def setUp(self):
        self.connect()
        whole = word(pbc(self.DATA)) + self.DATA
        self.a.ram.write(self.FIRST_PAGE + 0xf00, whole[:0x100])
        self.a.ram.write(self.SECOND_PAGE, whole[0x100:])
        self.a.bus.map(self.BUS, 0x1000, self.FIRST_PAGE, access=1)
        self.a.bus.map(self.BUS + 0x1000, 0x1000, self.SECOND_PAGE, access=1)

    def send(self):
        self.a.describe(word(pbc(self.DATA)) + self.DATA, FIRST | LAST, address=self.BUS + 0xf00)
        self.a.kick()
        return [arrival.data for arrival in self.b.context.take()]

    def test_dma_follows_the_mappings_until_one_is_gone(self):
        self.assertEqual(self.send(), [self.DATA])
        self.a.bus.unmap(self.BUS + 0x1000, 0x1000)
        self.assertEqual(self.send(), [])
        self.assert_misuse("mapped for reading: SDMA data")

    def test_one_unmap_ends_many_mappings(self):
        for page in range(2, 5000):
            self.a.bus.map(self.BUS + 0x1000 * page, 0x1000, 0)
        self.a.bus.unmap(self.BUS, 1 << 30)
        self.a.bus.map(self.BUS + 0x1000, 5000 * 0x400, 0)
        self.assertEqual(self.send(), [])
        self.assert_misuse("mapped for reading: SDMA data")

    def test_a_page_for_reading_is_not_written(self):
        self.a.write(self.a.context.table, 2 << 37 | self.BUS >> 11)
        self.b.pio(self.DATA)
        self.assert_misuse("mapped for writing: eager buffer")
        self.assertEqual(self.a.ram.read(self.FIRST_PAGE, 512), bytes(512))


class Protocol(CardCase):
    def test_version(self):
        reply = self.plug(1)[0].bus.version
        self.assertEqual((reply[:4], reply[-1]), (bytes(4), 0))
        self.assertGreaterEqual(json.loads(reply[4:-1])["capabilities"]["max_data_xfer_size"], 4096)

    def test_bad_requests_get_an_error_and_do_no_harm(self):
        card, = self.plug(1)
        bus = card.bus
        for name, request in {
                "unknown command": lambda: bus.call(99),
                "short body": lambda: bus.call(Bus.READ, bytes(8)),
                "beyond the BAR": lambda: bus.read(0x3ffffc),
                "beyond configuration space": lambda: bus.set_config(0xffe, 0),
                "no such region": lambda: bus.read(0, region=3),
                "too wide": lambda: bus.read(0, 16),
                "data is missing": lambda: bus.call(Bus.WRITE, struct.pack("<Q2I", SCRATCH, 0, 8)),
                "beyond the file": lambda: bus.map(1 << 40, 1 << 30, 0),
                "overlap": lambda: bus.map(0x1000, 0x1000, 0),
                "wraps": lambda: bus.map(2**64 - 0x1000, 0x2000, 0),
                "no such vector": lambda: bus.set_irqs(Bus.MSIX, 0x24, 2**32 - 1, 2),
                "too few eventfds": lambda: bus.set_irqs(Bus.MSIX, 0x24, 0, 2, [bus.ram.fd]),
        }.items():
            with self.subTest(name), self.assertRaises(OSError):
                request()
        card.write(SCRATCH, 5)
        self.assertEqual(card.read(SCRATCH), 5)

    def test_an_impossible_size_ends_the_connection(self):
        self.start("pci")
        for size in 3, 1 << 30:
            connection = self.fabric.connect("node0.card0")
            connection.sendall(struct.pack("<2H3I", 0, Bus.READ, size, 0, 0))
            self.assertEqual(connection.recv(1), b"")
            self.assertEqual(self.fabric.take_log(),
                             [f"ipath-fabric: node0: a vfio-user message of {size} bytes"])

    def test_a_descriptor_goes_to_its_own_message_among_many(self):
        card, = self.plug(1)
        for page in range(200):
            card.bus.send(Bus.MAP, struct.pack("<2I3Q", 32, 3, 0, 2 << 40 | page << 12, 4096),
                          Bus.POSTED)
            card.bus.send(Bus.MAP, struct.pack("<2I3Q", 32, 3, 0, 1 << 40 | page << 12, 4096),
                          Bus.POSTED, [card.ram.fd])
        card.bus.map(2 << 40, 200 << 12, 0)
        for page in range(200):
            self.assertRaises(OSError, card.bus.map, 1 << 40 | page << 12, 4096, 0)

    def test_a_command_follows_every_posted_write(self):
        card, = self.plug(1)
        before = self.fabric.counters()["register_writes"]
        write = struct.pack("<2H3IQ2I", 0, Bus.WRITE, 40, Bus.POSTED, 0, SCRATCH, 0, 8)
        card.bus.socket.sendall(b"".join(write + word(value) for value in range(20000)))
        self.assertEqual(self.fabric.counters()["register_writes"], before + 20000)
        self.assertEqual(card.read(SCRATCH), 19999)

    def test_stores_that_qemu_has_split(self):
        self.connect()
        data = packet(payload=pattern(64))
        self.a.write(buffer_address(0), pbc(data))
        self.a.bus.write(buffer_address(0) + 8, data, step=1)
        self.assertEqual([arrival.data for arrival in self.b.context.take()], [data])


class TwoCards(CardCase):
    def test_a_nodes_ports_are_numbered_through_its_cards(self):
        self.start("pci", options=("--cards", "2", "--ports", "2"))
        first, second = Card(self.fabric, 0, 0), Card(self.fabric, 0, 1)
        self.control("@0:3 machine vanish")
        self.assertEqual((first.read(SCRATCH), second.read(SCRATCH)), (0, 2**64 - 1))
        with self.assertRaisesRegex(Refused, "no port '5'"):
            self.control("@0:5 counters")

    def test_hits_end_and_misuse_is_named_on_the_second_card(self):
        self.start("pci", options=("--cards", "2"))
        self.control("@0:2 hit drop any 1")
        self.control("@0 hit off")
        self.assertEqual(self.fabric.counters()["hits_pending"], 0)
        Card(self.fabric, 0, 1).write(0x7000, 0)
        self.assert_misuse("card 1: write")
