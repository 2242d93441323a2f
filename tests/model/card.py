# SPDX-License-Identifier: GPL-2.0
"""Just enough of a driver to work the model, with its own copy of the chip's numbers."""

import struct
from dataclasses import dataclass

from harness import Bus, FabricCase, wait_for

CONTROL, SCRATCH = 0x8, 0x20
INT_MASK, INT_STATUS, INT_CLEAR, VECTOR_MAP = 0x68, 0x70, 0x78, 0x540
ERROR_MASK, ERROR_STATUS, ERROR_CLEAR = 0x80, 0x88, 0x90
RECEIVE, SEND, AVAILABILITY_ADDRESS, BUFFER_ERRORS = 0x100, 0x1c0, 0x1e0, 0x240
HEADER_ADDRESS, EAGER_TABLE, CONTEXT_PAGE = 0x280, 0x14000, 0x200000
PORT_ERROR_MASK, PORT_ERRORS, PORT_ERROR_CLEAR = 0x1080, 0x1088, 0x1090
PORT_RECEIVE, PORT_SEND = 0x1100, 0x11c0
SDMA_BASE, SDMA_RING, SDMA_TAIL, SDMA_HEAD, SDMA_HEAD_ADDRESS = range(0x11f8, 0x1220, 8)
LINK_STATUS, LINK_CONTROL, LINK_OPTIONS, CODING = 0x1540, 0x1560, 0x1568, 0x15d8

DOWN, INIT, ARMED, ACTIVE = range(4)
LINK_ON = 1 << 61 | 1 << 48 | 1055 << 21  # two data VLs, and packets of 4 KiB with headers
PUBLISH = 1 << 2
SEND_ON, SDMA_CLEAN, SDMA_ON, SDMA_HALT = 1 << 3, 1 << 8, 1 << 9 | 1 << 11, 1 << 12
RECEIVE_ON = 1 << 39
LAST, FIRST, WRITE_HEAD, LARGE, INTERRUPT = (1 << bit for bit in range(11, 16))
TID_ERROR, MTU_ERROR, LENGTH_ERROR, VCRC_ERROR, ICRC_ERROR = 4, 16, 32, 128, 256

# Where things are in the guest's RAM.
AVAILABILITY, HEAD_COPY, RING, DATA = 0x1000, 0x2000, 0x10000, 0x100000
HEADER_QUEUES, EAGER_BUFFERS = 0x300000, 0x800000
ENTRY_DWORDS, EAGER_ENTRIES, RING_LENGTH = 32, 1024, 128


def packet(psn=0, payload=b"", opcode=4, qpn=2, vl=0, sl=0, dlid=2, slid=1, pkey=0xffff,
           extra=b"", grh=b""):
    """Return a packet from the LRH to the payload; extra is its extended transport headers."""
    rest = grh + struct.pack(">BBHII", opcode, 0, pkey, qpn, psn) + extra + payload
    return struct.pack(">BBHHH", vl << 4, sl << 4 | (3 if grh else 2), dlid, len(rest) // 4 + 3,
                       slid) + rest


def pattern(length):
    return bytes((7 * i + i // 251) % 256 for i in range(length))


def pbc(data, port=1):
    vl = data[0] >> 4
    return len(data) // 4 + 1 | (port - 1) << 58 | (1 << 63 if vl == 15 else vl << 59)


def word(value):
    return value.to_bytes(8, "little")


def buffer_address(number):
    return 0x100000 + number * 0x1000 if number < 128 else 0x180000 + (number - 128) * 0x2000


@dataclass
class Arrival:
    headers: bytes
    payload: bytes
    dwords: int
    kind: int
    errors: int

    @property
    def data(self):
        return self.headers + self.payload

    @property
    def psn(self):
        return int.from_bytes(self.headers[17:20], "big")


class Context:
    """A receive context, in the layout with 18 of them."""

    def __init__(self, card, number, entries):
        self.card, self.entries = card, entries
        self.page = CONTEXT_PAGE + 0x10000 * number
        self.queue = HEADER_QUEUES + 0x80000 * number
        self.eager = EAGER_BUFFERS + 0x100000 * number
        self.table = EAGER_TABLE + 8 * EAGER_ENTRIES * number
        self.position, self.sequence, self.filled = 0, 1, 0
        card.ram.write(self.queue, bytes(entries * ENTRY_DWORDS * 4))
        card.write(HEADER_ADDRESS + 8 * number, self.queue)

    def buffer(self, index):
        return self.eager + index % 256 * 4096

    def provide(self, count):
        for index in range(self.filled, self.filled + count):
            self.card.write(self.table + 8 * index, 2 << 37 | self.buffer(index) >> 11)
        self.filled += count

    def take(self):
        """Return what has arrived, without telling the chip."""
        self.card.fabric.settle()
        ram, arrivals = self.card.ram, []
        while True:
            entry = self.queue + self.position * ENTRY_DWORDS * 4
            end = entry + ENTRY_DWORDS * 4 - 8
            if ram.word(end) >> 32 & 15 != self.sequence:
                return arrivals
            # A timer may deliver while we look, so the first read could have been torn.
            flags = ram.word(end)
            start = entry + (flags >> 36 & 0x7ff) * 4
            length = (flags & 0x7ff) * 4 - 4 - (end - start) if flags >> 31 & 1 else 0
            arrivals.append(Arrival(ram.read(start, end - start),
                                    ram.read(self.buffer(flags >> 16 & 0xfff), length),
                                    flags & 0x7ff, flags >> 11 & 7, flags >> 55))
            self.position = (self.position + 1) % self.entries
            self.sequence = self.sequence % 13 + 1

    def free(self, arm=False):
        self.card.write(self.page + 8, arm << 32 | self.position * ENTRY_DWORDS)

    def collect(self, count):
        """Wait for that many packets, freeing their header entries."""
        arrivals = []

        def enough():
            arrivals.extend(self.take())
            self.free()
            return len(arrivals) >= count

        wait_for(enough, f"{count} packets")
        return arrivals

    def psns(self):
        return [arrival.psn for arrival in self.take()]


class Card:
    """Port 1 of a card, with context 0, PIO and SDMA."""

    def __init__(self, fabric, node, card=0):
        self.fabric, self.ram = fabric, fabric.rams[node]
        self.bus = Bus(fabric, node, card)
        self.read = self.bus.read

    def write(self, offset, value):
        self.bus.write(offset, word(value))

    def probe(self, entries=256, eager=80):
        self.write(ERROR_CLEAR, 2**64 - 1)
        self.write(RECEIVE, 2 << 41 | 0x3ffff << 20)
        self.write(0x118, entries)
        self.write(0x120, ENTRY_DWORDS)
        self.context = Context(self, 0, entries)
        self.context.provide(eager)
        self.write(PORT_RECEIVE, RECEIVE_ON | 1)
        self.write(AVAILABILITY_ADDRESS, AVAILABILITY)
        self.write(SEND, PUBLISH)
        self.write(SDMA_BASE, RING)
        self.write(SDMA_HEAD_ADDRESS, HEAD_COPY)
        self.write(0x1230, 0xffff0000)  # the upper half of the large buffers
        self.restart_sdma()
        self.write(CODING, 0)
        self.write(CODING + 0x1000, 0)
        self.write(LINK_CONTROL, LINK_ON | 2 << 16)

    def restart_sdma(self):
        self.write(PORT_SEND, SEND_ON | SDMA_HALT)
        self.write(SDMA_RING, RING_LENGTH)
        self.write(SDMA_RING, RING_LENGTH | 1 << 18)
        self.write(SDMA_TAIL, 0)
        self.write(PORT_SEND, SEND_ON | SDMA_HALT | SDMA_CLEAN)
        self.write(PORT_SEND, SEND_ON | SDMA_ON)
        self.write(PORT_ERROR_CLEAR, 2**64 - 1)
        self.write(INT_CLEAR, 2**64 - 1)
        self.described = 0

    def state(self, port=1):
        return self.read(LINK_STATUS + (port - 1) * 0x1000) >> 5 & 7

    def wait_for_link(self, port=1):
        wait_for(lambda: self.state(port) == INIT, "the link")

    def activate(self, port=1):
        self.wait_for_link(port)
        for command in (2, 3):
            self.write(LINK_CONTROL + (port - 1) * 0x1000, LINK_ON | command << 19)
        self.write(PORT_ERROR_CLEAR + (port - 1) * 0x1000, 2**64 - 1)
        assert self.state(port) == ACTIVE

    def take_errors(self):
        """Return the numbers of the chip's and of the port's error bits, and clear them."""
        found = []
        for status in (ERROR_STATUS, PORT_ERRORS):
            value = self.read(status)
            self.write(status + 8, value)
            found.append([bit for bit in range(64) if value >> bit & 1])
        return tuple(found)

    def pio(self, data, number=None, control=None):
        if number is None:
            number = 160 if data[0] >> 4 == 15 else 0
        self.bus.write(buffer_address(number),
                       word(pbc(data) if control is None else control) + data)

    def disarm(self, number):
        self.write(SEND, PUBLISH | 1 << 31 | number << 16)

    def availability(self, number, copy=True):
        """Return a buffer's generation and busy bits, from RAM or from the register."""
        self.fabric.settle()
        offset = number // 32 * 8
        value = self.ram.word(AVAILABILITY + offset) if copy else self.read(0x3000 + offset)
        return value >> number % 32 * 2 & 1, value >> number % 32 * 2 + 1 & 1

    def describe(self, data, flags, offset=0, address=None, generation=None):
        index = self.described % RING_LENGTH
        if address is None:
            address = DATA + index * 0x2000
            self.ram.write(address, data)
        if generation is None:
            generation = self.described // RING_LENGTH % 4
        self.ram.write(RING + 16 * index, struct.pack(
            "<IIQ", generation << 30 | len(data) // 4 << 16 | flags | offset // 4,
            address & 0xffffffff, address >> 32))
        self.described += 1

    def kick(self):
        self.write(SDMA_TAIL, self.described % RING_LENGTH)
        self.fabric.settle()

    def sdma(self, *packets, flags=WRITE_HEAD):
        """One tail write for all: up to 64 packets leave with no timer in between."""
        for data in packets:
            large = LARGE if len(data) + 8 > 0x880 else 0
            self.describe(word(pbc(data)) + data, FIRST | LAST | large | flags)
        self.kick()


class CardCase(FabricCase):
    """Cards a and b on one cable."""

    def plug(self, count=2, options=(), **probe):
        self.start(*["pci"] * count, options=options)
        cards = [Card(self.fabric, node) for node in range(count)]
        for card in cards:
            card.probe(**probe)
        return cards

    def connect(self, options=(), **probe):
        self.a, self.b = self.plug(2, options, **probe)
        self.a.activate()
        self.b.activate()
