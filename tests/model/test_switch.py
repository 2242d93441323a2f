# SPDX-License-Identifier: GPL-2.0
"""The switch, with the test as its subnet manager on node 0. Node N has LID N + 1."""

import itertools
import struct

from card import DOWN, ICRC_ERROR, PORT_RECEIVE, RECEIVE_ON, VCRC_ERROR, CardCase, packet, pattern
from harness import wait_for
from wire import captured, sealed

GET, SET, TRAP, REPRESS, ANSWER = 1, 2, 5, 7, 0x81
NOTICE, NODE_INFO, SWITCH_INFO, PORT_INFO, PKEYS, SL_TO_VL, ARBITRATION, LINEAR, MULTICAST = (
    0x02, 0x11, 0x12, 0x15, 0x16, 0x17, 0x18, 0x19, 0x1b)
COUNTERS, EXTENDED_COUNTERS = 0x12, 0x1d
BAD_ATTRIBUTE, BAD_VALUE = 0x0c, 0x1c
PORT_DOWN = 1
SWITCH_LID, PERMISSIVE = 9, 0xffff

tids = itertools.count(1)


def mad(kind, method, attribute, modifier=0, data=b"", path=(), hop=0, mkey=0, origin=PERMISSIVE):
    header = struct.pack(">4BH2BQH2xIQHH28x", 1, kind, 1, method, 0, hop, len(path), next(tids),
                         attribute, modifier, mkey, origin, PERMISSIVE)
    return (header + data.ljust(64, b"\0") + bytes([0, *path])).ljust(256, b"\0")


def datagram(body, dlid=PERMISSIVE, slid=PERMISSIVE):
    general = body[1] not in (0x01, 0x81)
    return packet(0, body, 0x64, qpn=int(general), vl=0 if general else 15, dlid=dlid, slid=slid,
                  extra=struct.pack(">II", general * 0x80010000, general))


def field(data, offset, size=1):
    return int.from_bytes(data[offset:offset + size])


def edit(data, offset, value, size=1):
    return data[:offset] + value.to_bytes(size) + data[offset + size:]


class SwitchCase(CardCase):
    def setUp(self):
        self.cards = self.plug(3, options=["--switch", "--pcap", "wire.pcap"], eager=512)
        self.a, self.b, self.c = self.cards
        for card in self.cards:
            card.activate()

    def mads(self, card):
        arrivals = card.context.take()
        card.context.free()
        return [arrival.payload for arrival in arrivals]

    def ask(self, body, **lids):
        """Return the status and attribute of the answer, or None."""
        self.a.pio(datagram(body, **lids))
        for answer in self.mads(self.a):
            if answer[3] == ANSWER:
                self.assertEqual(answer[8:24], body[8:24])
                return field(answer, 4, 2) & 0x7fff, answer[64:]
        return None

    def smp(self, method, attribute, modifier=0, data=b"", status=0, mkey=0):
        answer = self.ask(mad(0x81, method, attribute, modifier, data, [1], hop=1, mkey=mkey))
        self.assertEqual(answer[0], status)
        return answer[1][:64]

    def set_port(self, port, changes, status=0):
        info = self.smp(GET, PORT_INFO, port)
        info = edit(info, 32, 0, 2)  # no change of state
        for offset, value in changes.items():
            info = edit(info, offset, value)
        return self.smp(SET, PORT_INFO, port, info, status)

    def program(self):
        self.set_port(0, {17: SWITCH_LID, 19: 1})
        self.smp(SET, LINEAR, 0, bytes([255, 1, 2, 3, *[255] * 5, 0]).ljust(64, b"\xff"))
        self.smp(SET, SWITCH_INFO, 0, edit(self.smp(GET, SWITCH_INFO), 6, SWITCH_LID, 2))
        for port in 1, 2, 3:
            self.set_port(port, {32: 3})
            self.set_port(port, {32: 4})

    def counters(self, port, attribute=COUNTERS, clear=0):
        status, data = self.ask(mad(0x04, SET if clear else GET, attribute,
                                    data=struct.pack(">xBH", port, clear)), dlid=SWITCH_LID, slid=1)
        self.assertEqual(status, 0)
        return data


class Management(SwitchCase):
    def test_discovery(self):
        info = self.smp(GET, NODE_INFO)
        self.assertEqual((info[2], info[3], info[36]), (2, 3, 1), "a switch, 3 ports, entered by 1")
        info = self.smp(GET, PORT_INFO, 3)
        self.assertEqual((info[31], info[32] & 15, info[33] >> 4, info[35] >> 4), (2, 2, 5, 4))

    def test_a_directed_route_out_and_back(self):
        self.a.pio(datagram(mad(0x81, GET, NODE_INFO, path=[1, 3], hop=1)))
        request, = self.mads(self.c)
        self.assertEqual((request[6], request[192 + 1]), (2, 1))
        self.c.pio(datagram(edit(request, 3, ANSWER << 8 | 0x80, 2)))
        answer, = self.mads(self.a)
        self.assertEqual((answer[3], answer[6], answer[8:16]), (ANSWER, 1, request[8:16]))

    def test_a_lid_route_then_a_directed_one(self):
        self.program()
        self.a.pio(datagram(mad(0x81, GET, NODE_INFO, path=[2], origin=1), SWITCH_LID, 1))
        request, = self.mads(self.b)
        self.b.pio(datagram(edit(request, 3, ANSWER << 8 | 0x80, 2)))
        answer, = self.mads(self.a)
        self.assertEqual((answer[6], answer[8:16]), (0, request[8:16]))

    def test_by_lid(self):
        self.program()
        status, info = self.ask(mad(0x01, GET, PORT_INFO), dlid=SWITCH_LID, slid=1)
        self.assertEqual((status, field(info, 16, 2)), (0, SWITCH_LID))

    def test_tables_keep_what_is_set(self):
        for attribute, modifier, length in ((PKEYS, 2 << 16, 64), (SL_TO_VL, 1 << 8 | 2, 8),
                                            (ARBITRATION, 3 << 16 | 2, 16), (LINEAR, 767, 64),
                                            (MULTICAST, 31, 64)):
            with self.subTest(attribute):
                self.smp(SET, attribute, modifier, pattern(length))
                self.assertEqual(self.smp(GET, attribute, modifier)[:length], pattern(length))

    def test_bad_requests(self):
        for attribute, modifier in ((PORT_INFO, 4), (PKEYS, 1), (PKEYS, 4 << 16), (LINEAR, 768),
                                    (SL_TO_VL, 4 << 8), (ARBITRATION, 5 << 16 | 1),
                                    (MULTICAST, 32), (MULTICAST, 1 << 28)):
            self.smp(SET, attribute, modifier, status=BAD_VALUE)
        self.smp(GET, 0x99, status=BAD_ATTRIBUTE)
        self.smp(SET, NODE_INFO, status=BAD_ATTRIBUTE)
        self.assertEqual(self.set_port(2, {32: 4}, BAD_VALUE)[32] & 15, 2, "Init to Active")
        good = mad(0x81, GET, NODE_INFO, path=[1], hop=1)
        self.assertEqual(self.ask(edit(good, 2, 9))[0], 0x04)
        for body in (good[:252], edit(good, 6, 200), edit(good, 6, 0xffff, 2), edit(good, 4, 0x80),
                     mad(0x81, GET, NODE_INFO, path=[1, 200], hop=1)):
            self.assertIsNone(self.ask(body))

    def test_mkey(self):
        self.set_port(0, {7: 42, 34: 2 << 6})
        self.assertIsNone(self.ask(mad(0x81, GET, NODE_INFO, path=[1], hop=1)))
        self.assertEqual(field(self.smp(GET, PORT_INFO, mkey=42), 44, 2), 1)

    def test_disabling_a_port(self):
        self.set_port(2, {33: 3 << 4})
        self.assertEqual(self.b.state(), DOWN)
        self.set_port(2, {33: 2 << 4})
        self.b.wait_for_link()

    def test_a_cable_can_join_two_cards_past_the_switch(self):
        self.control("@1 cable to @2:1")
        self.assertEqual(self.smp(GET, PORT_INFO, 2)[32] & 15, PORT_DOWN)
        self.assertEqual(self.smp(GET, PORT_INFO, 3)[32] & 15, PORT_DOWN)
        self.b.activate()
        self.c.activate()
        self.b.pio(packet(7, dlid=3))
        self.assertEqual(self.c.context.psns(), [7])

    def test_a_trap_repeats_until_it_is_repressed(self):
        self.program()
        self.assertFalse(self.smp(GET, SWITCH_INFO)[11] & 4)
        self.control("@2 cable pull")
        first, second = (arrival.payload for arrival in self.a.context.collect(2)[:2])
        self.assertEqual(first, second)
        self.assertEqual((first[3], field(first, 16, 2), field(first, 68, 2), field(first, 74, 2)),
                         (TRAP, NOTICE, 128, SWITCH_LID))
        self.a.pio(datagram(edit(first, 3, REPRESS), SWITCH_LID, 1))
        self.assertTrue(self.smp(GET, SWITCH_INFO)[11] & 4)

        # A packet delayed by more than the trap's interval marks when a repeat would be due.
        self.control("@1 fault delay=1,delay_us=1100000")
        self.b.pio(packet(7, dlid=1))
        self.assertEqual([arrival.psn for arrival in self.a.context.collect(1)], [7])


class Forwarding(SwitchCase):
    def setUp(self):
        super().setUp()
        self.program()

    def test_unicast(self):
        self.a.sdma(*(packet(lid, dlid=lid) for lid in (0, 1, 2, 3, 4, 10, 3)))
        self.assertEqual([card.context.psns() for card in self.cards], [[], [2], [3, 3]])
        self.assertEqual(field(self.counters(1), 12, 2), 4, "relay errors")

    def test_multicast_spares_the_sender(self):
        self.smp(SET, MULTICAST, 0, struct.pack(">2H", 0b1110, 0b0100))
        self.a.sdma(*(packet(i, dlid=0xc000 + i, qpn=0xffffff) for i in (0, 1, 2, 0x3000)))
        self.assertEqual([card.context.psns() for card in self.cards], [[], [0, 1], [0]])

    def test_partitions(self):
        for card in self.cards:
            card.write(PORT_RECEIVE, 1 << 41 | RECEIVE_ON | 1)
        self.smp(SET, PKEYS, 1 << 16, struct.pack(">3H", 0xffff, 0x8001, 0x0002))
        self.smp(SET, PKEYS, 2 << 16, struct.pack(">2H", 0xffff, 0x8002))
        for port in 1, 2:
            self.set_port(port, {43: 0x4c})
        self.a.sdma(*(packet(key, pkey=key) for key in (0x7fff, 0x8001, 0x0002, 0x8002, 0x8003)))
        self.assertEqual(self.b.context.psns(), [0x7fff, 0x0002])
        self.assertEqual((self.counters(1)[17], self.counters(2)[16]), (2, 1))

    def test_sl_to_vl_keeps_good_crcs_good_and_bad_ones_bad(self):
        self.smp(SET, SL_TO_VL, 1 << 8 | 2, bytes([0x01, 0xf0]))
        self.control("fault seed=1")
        self.control("hit corrupt any 4")
        self.a.sdma(*(packet(sl, sl=sl) for sl in range(3)), packet(3, bytes(1024), sl=1))
        self.assertEqual([(arrival.headers[0] >> 4, arrival.errors)
                          for arrival in self.b.context.take()],
                         [(0, 0), (1, 0), (1, ICRC_ERROR | VCRC_ERROR)])
        self.assertEqual(field(self.counters(1), 8, 2), 1, "receive errors")

    def test_counters(self):
        self.counters(255, clear=0xffff)
        self.b.sdma(packet(dlid=3), packet(payload=bytes(100), dlid=3))
        self.assertEqual(struct.unpack_from(">4I", self.counters(2), 24), (0, 37, 0, 2))
        self.assertEqual(struct.unpack_from(">8Q", self.counters(3, EXTENDED_COUNTERS), 8),
                         (37, 0, 2, 0, 2, 0, 0, 0))
        self.assertEqual(struct.unpack_from(">4I", self.counters(2, clear=1 << 15), 24),
                         (0, 37, 0, 0))

    def test_two_senders_share_a_slow_receiver(self):
        """Nothing is lost but to overflow at the receiver, on a host that stalls the test."""
        self.c.write(PORT_RECEIVE, 0)
        self.c.probe(entries=4)
        self.c.activate()
        self.set_port(3, {32: 3})
        for card, first in (self.a, 0), (self.b, 100):
            card.sdma(*(packet(first + i, bytes(4096), dlid=3) for i in range(30)))
        psns = []

        def accounted():
            psns.extend(self.c.context.psns())
            self.c.context.free()
            return len(psns) + self.fabric.counters(2)["header_overflows"] == 60

        wait_for(accounted, "every packet")
        for own in [psn for psn in psns if psn < 100], [psn for psn in psns if psn >= 100]:
            self.assertEqual(own, sorted(set(own)))

    def test_the_capture_has_each_packet_once(self):
        before = len(captured(self.fabric))
        self.a.pio(packet(1))
        self.counters(1)
        data, _, answer = captured(self.fabric)[before:]
        self.assertEqual((data, answer), (sealed(packet(1)), sealed(answer[:-6])))
