# SPDX-License-Identifier: GPL-2.0
"""What surrounds the chip: the SerDes, the I2C bus, QSFP modules and link training."""

from card import ACTIVE, CODING, DOWN, LINK_CONTROL, LINK_ON, LINK_STATUS, CardCase
from harness import Refused, wait_for

PINS, PIN_CONTROL, PIN_OUTPUT, PIN_EDGES, PIN_CLEAR = 0xc0, 0xc8, 0xe0, 0xf0, 0xf8
DESELECT, EMPTY = 1 << 2, 1 << 3


class Serdes(CardCase):
    def transfer(self, card, register, value=None, select=5):
        card.write(0x460, select)
        card.write(0x468, register << 17 | (0 if value is None else value << 32 | 1 << 27))
        result = card.read(0x468)
        self.assertTrue(result >> 31 & 1)
        return result >> 32

    def test_each_port_keeps_what_is_written(self):
        card, = self.plug(1, options=["--ports", "2"])
        other = self.transfer(card, 64 + 7, select=7)
        self.control("journal")
        self.transfer(card, 64 + 7, 0xbeef)
        self.assertEqual([self.transfer(card, 64 + 7, select=port) for port in (5, 7)],
                         [0xbeef, other])
        self.assertIn("serdes1.1.7 0xbeef", self.control("registers"))
        self.assertIn("port1 serdes 1.7 0xbeef",
                      [line.partition(" ")[2] for line in self.control("journal")])
        self.assertNotIn("0xbeef", "".join(self.control("journal")))

    def test_a_lane_calibrates_when_it_is_told_to(self):
        card, = self.plug(1)
        self.assertEqual(self.transfer(card, 3 * 64 + 25), 0)
        self.transfer(card, 3 * 64 + 4, 1 << 10)
        self.assertEqual(self.transfer(card, 3 * 64 + 25) >> 9, 1)
        self.control("board bad-lane")
        self.transfer(card, 3 * 64 + 4, 1 << 10)
        self.assertEqual(self.transfer(card, 3 * 64 + 25) >> 9, 3)

    def test_a_receiver_or_the_coding_in_reset_ends_the_link(self):
        self.connect()
        self.transfer(self.a, 4 * 64, 0)
        self.assertEqual(self.b.state(), DOWN)
        self.transfer(self.a, 4 * 64, 3 << 13)
        self.b.wait_for_link()
        self.a.write(CODING, 7)
        self.assertEqual(self.b.state(), DOWN)

    def test_a_transfer_needs_the_bus(self):
        card, = self.plug(1)
        self.transfer(card, 7, 1, select=4)
        self.assert_misuse("SerDes transfer")


class Bus(CardCase):
    def setUp(self):
        self.card = self.plug()[1]
        self.driven = 0

    def lines(self, clock, data):
        self.card.write(PIN_CONTROL, (self.driven | clock ^ 1 | (data ^ 1) << 1) << 48)

    def bit(self, value=1):
        self.lines(0, value)
        self.lines(1, value)
        seen = self.card.read(PINS) >> 49 & 1
        self.lines(0, value)
        return seen

    def put(self, byte, start=False):
        if start:
            for clock, data in ((0, 1), (1, 1), (1, 0), (0, 0)):
                self.lines(clock, data)
        for shift in range(7, -1, -1):
            self.bit(byte >> shift & 1)
        return not self.bit()

    def get(self, last):
        byte = sum(self.bit() << shift for shift in range(7, -1, -1))
        self.bit(int(last))
        return byte

    def read(self, device, address, count):
        self.assertTrue(self.put(device, start=True) and self.put(address) and
                        self.put(device | 1, start=True))
        return bytes(self.get(last=i == count - 1) for i in range(count))

    def test_guid_and_checksum(self):
        image = self.read(0xa2, 0, 128)
        self.assertEqual(image[3:11].hex(), "0011750000100100")
        self.assertEqual(sum(image[:image[2]]) % 256, 0xff)

    def test_a_module_answers_while_it_is_selected(self):
        self.driven = DESELECT
        self.assertFalse(self.put(0xa0, start=True), "the first module is silent")
        self.control("@1 module flat 0d42")
        self.assertEqual((self.read(0xa0, 2, 1), self.read(0xa0, 128, 3)), (b"\4", b"\x0d\x42\0"))
        self.card.write(PIN_OUTPUT, DESELECT)
        self.assertFalse(self.put(0xa0, start=True))

    def test_a_paged_module_must_be_turned_to_its_first_page(self):
        self.driven = DESELECT
        self.control("@1 module paged 0d")
        self.assertEqual(self.read(0xa0, 128, 1), b"\xff")
        self.assertTrue(self.put(0xa0, start=True) and self.put(127) and self.put(0))
        self.assertEqual(self.read(0xa0, 128, 1), b"\x0d")


class Training(CardCase):
    def test_a_module_takes_its_link_and_shows_on_its_pin(self):
        self.connect()
        self.a.write(PIN_CONTROL, EMPTY << 32)
        self.a.write(PIN_CLEAR, 0xffff)
        self.control("module remove")
        self.assertEqual((self.a.read(PINS) >> 48 & EMPTY, self.a.read(PIN_EDGES), self.b.state()),
                         (EMPTY, 0, DOWN))
        self.control("module silent")
        self.assertEqual(self.a.read(PIN_EDGES), EMPTY)
        self.b.wait_for_link()

    def test_a_recovery_shows_as_down(self):
        self.connect()
        self.control("training recover")
        self.assertEqual((self.a.read(LINK_STATUS) & 0xff, self.a.read(0x12198)), (12, 1))
        self.control("training steady")
        self.assertEqual((self.a.state(), self.b.state()), (ACTIVE, ACTIVE))

    def test_a_chase_lasts_until_the_port_is_disabled(self):
        self.connect()
        self.control("training chase")
        wait_for(lambda: self.a.read(0x12188) > 15, "symbol errors")
        self.assertIn(self.a.read(LINK_STATUS) & 0xff, (9, 10))
        for command in 1, 2:
            self.a.write(LINK_CONTROL, LINK_ON | command << 16)
        self.a.wait_for_link()

    def test_bad_commands_change_nothing(self):
        self.plug(1)
        for command in ("board", "board revision", "board vectors 0", "board vectors 33",
                        "board eeprom 1", "board eeprom xx", "board eeprom " + "00" * 129,
                        "board mend it", "module", "module flat", "module remove 00",
                        "module paged " + "00" * 129, "training", "training steady on",
                        "registers all", "journal 1"):
            with self.subTest(command), self.assertRaises(Refused):
                self.control(command)
        self.assertNotIn("module", "".join(self.control("journal")))
