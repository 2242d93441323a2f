# SPDX-License-Identifier: GPL-2.0
"""Starts the real fabric, and stands where QEMU would at the far end of its sockets."""

import contextlib
import mmap
import os
import socket
import struct
import subprocess
import tempfile
import time
import unittest

DEADLINE = 120
LOW_RAM = 16 << 20
HIGH_RAM = 1 << 20
HIGH_BASE = 1 << 32


def program():
    return os.environ["IPATH_FABRIC"]


def wait_for(condition, what):
    """Return the condition's first true value."""
    deadline = time.monotonic() + DEADLINE
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"gave up waiting for {what}")
        time.sleep(0.001)
    return value


def receive(connection, length):
    data = b""
    while len(data) < length:
        part = connection.recv(length - len(data))
        if not part:
            raise EOFError("the fabric closed the connection")
        data += part
    return data


class Refused(Exception):
    """The answer to a control command was an error."""


class Control:
    def __init__(self, connection):
        self.socket = connection
        self.unread = b""

    def line(self):
        while b"\n" not in self.unread:
            self.unread += self.socket.recv(1 << 16) or b"error: closed\n"
        line, _, self.unread = self.unread.partition(b"\n")
        return line.decode(errors="replace")

    def answer(self):
        lines = []
        while (line := self.line()) != "ok":
            if line.startswith("error: "):
                raise Refused(line.removeprefix("error: "))
            lines.append(line)
        return lines

    def __call__(self, command):
        self.socket.sendall(command.encode() + b"\n")
        return self.answer()


class Ram:
    """A guest's memory, addressed as the chip addresses it."""

    def __init__(self, case):
        self.fd = os.memfd_create("ram")
        case.addCleanup(os.close, self.fd)
        os.ftruncate(self.fd, LOW_RAM + HIGH_RAM)
        self.bytes = mmap.mmap(self.fd, 0)
        case.addCleanup(self.bytes.close)

    @staticmethod
    def offset(address):
        return address if address < HIGH_BASE else address - HIGH_BASE + LOW_RAM

    def read(self, address, length):
        return self.bytes[self.offset(address):self.offset(address) + length]

    def write(self, address, data):
        self.bytes[self.offset(address):self.offset(address) + len(data)] = data

    def word(self, address):
        return int.from_bytes(self.read(address, 8), "little")


class Fabric:
    """One fabric process. It must end with status 0 and no misuse that the test has not taken."""

    def __init__(self, case, kinds, options=()):
        self.case = case
        self.last_poster = None
        self.folder = case.enterContext(tempfile.TemporaryDirectory())
        self.rams = [Ram(case) for _ in kinds]
        with open(f"{self.folder}/log", "w") as log:
            self.process = subprocess.Popen(
                [program(), "--dir", ".", *options, *kinds], cwd=self.folder,
                stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log)
        self.log = case.enterContext(open(f"{self.folder}/log"))
        case.addCleanup(self.stop)
        case.assertEqual(self.process.stdout.readline(), b"ready\n")
        self.control = Control(self.connect("control"))

    def stop(self):
        try:
            self.process.communicate(timeout=DEADLINE)
        finally:
            self.process.kill()
        self.case.assertEqual((self.process.returncode, self.log.read()), (0, ""))

    def connect(self, name):
        connection = self.case.enterContext(socket.socket(socket.AF_UNIX))
        connection.settimeout(DEADLINE)
        # A socket's address is short, and the temporary folder's name may not be.
        folder = os.open(self.folder, os.O_PATH)
        try:
            connection.connect(f"/proc/self/fd/{folder}/{name}")
        finally:
            os.close(folder)
        return connection

    def settle(self):
        """Return once the fabric has done all that it can do without the passing of time."""
        self.control("counters")

    def counters(self, node=0):
        return {name: int(value)
                for name, value in map(str.split, self.control(f"@{node} counters"))}

    def take_log(self):
        self.settle()
        return self.log.read().splitlines()


class Bus:
    """QEMU's vfio-user client, and the little that Linux does to a PCI function."""

    VERSION, MAP, UNMAP, INFO, REGION_INFO, IRQ_INFO, SET_IRQS, READ, WRITE = (
        1, 2, 3, 4, 5, 7, 8, 9, 10)
    BAR, CONFIG = 0, 7
    INTX, MSI, MSIX = range(3)
    POSTED = 0x10

    def __init__(self, fabric, node, card=0):
        self.fabric = fabric
        self.ram = fabric.rams[node]
        self.socket = fabric.connect(f"node{node}.card{card}")
        self.version = self.call(self.VERSION, bytes(4) + b"{}\0")
        self.map(0, LOW_RAM, 0)
        self.map(HIGH_BASE, HIGH_RAM, LOW_RAM)
        self.eventfds = {self.INTX: [], self.MSI: [], self.MSIX: []}
        self.listen(self.MSIX, struct.unpack("<12xI", self.irq_info(self.MSIX))[0])
        self.enable()

    def send(self, command, body, flags=0, fds=()):
        # Nothing orders the sockets of two cards.
        if self.fabric.last_poster is not self:
            self.fabric.settle()
        self.fabric.last_poster = self
        message = struct.pack("<2H3I", 7, command, 16 + len(body), flags, 0) + body
        assert socket.send_fds(self.socket, [message], fds) == len(message)

    def call(self, command, body=b"", fds=()):
        self.send(command, body, fds=fds)
        *echo, size, flags, error = struct.unpack("<2H3I", receive(self.socket, 16))
        assert echo == [7, command] and flags == (0x21 if error else 1)
        if error:
            raise OSError(error, os.strerror(error))
        return receive(self.socket, size - 16)

    def map(self, address, size, offset, access=3):
        self.call(self.MAP, struct.pack("<2I3Q", 32, access, offset, address, size), [self.ram.fd])

    def unmap(self, address, size):
        self.call(self.UNMAP, struct.pack("<2I2Q", 24, 0, address, size))

    def irq_info(self, index):
        return self.call(self.IRQ_INFO, struct.pack("<4I", 16, 0, index, 0))

    def set_irqs(self, index, flags, start=0, count=0, fds=()):
        self.call(self.SET_IRQS, struct.pack("<5I", 20, flags, index, start, count), fds)

    def listen(self, index, count):
        self.eventfds[index] = [os.eventfd(0, os.EFD_NONBLOCK) for _ in range(count)]
        for vector, fd in enumerate(self.eventfds[index]):
            self.fabric.case.addCleanup(os.close, fd)
            self.set_irqs(index, 0x24, vector, 1, [fd])

    def read(self, offset, length=8, region=BAR):
        reply = self.call(self.READ, struct.pack("<Q2I", offset, region, length))
        return int.from_bytes(reply[16:], "little")

    def write(self, offset, data, step=8):
        for start in range(0, len(data), step):
            part = data[start:start + step]
            self.send(self.WRITE, struct.pack("<Q2I", offset + start, self.BAR, len(part)) + part,
                      self.POSTED)

    def config(self, offset, length=4):
        return self.read(offset, length, self.CONFIG)

    def set_config(self, offset, value, length=4):
        self.call(self.WRITE, struct.pack("<Q2I", offset, self.CONFIG, length) +
                  value.to_bytes(length, "little"))

    def capability(self, wanted):
        """Return its offset, or 0."""
        offset = self.config(0x34, 1)
        while offset and self.config(offset, 1) != wanted:
            offset = self.config(offset + 1, 1)
        return offset

    def enable(self):
        self.set_master(True)
        if msix := self.capability(0x11):
            self.set_config(msix + 2, 0x8000, 2)

    def set_master(self, on):
        self.set_config(4, 6 if on else 2, 2)

    def interrupts(self, index=MSIX):
        """Return the vectors that have fired since the last call."""
        self.fabric.settle()
        fired = []
        for vector, fd in enumerate(self.eventfds[index]):
            with contextlib.suppress(BlockingIOError):
                fired += [vector] * os.eventfd_read(fd)
        return fired


class FabricCase(unittest.TestCase):
    maxDiff = None

    def start(self, *kinds, options=()):
        self.fabric = Fabric(self, kinds, options)
        self.control = self.fabric.control
        return self.fabric

    def assert_misuse(self, pattern, node=0):
        """Exactly one new line, and of this kind."""
        lines = self.fabric.take_log()
        self.assertEqual(len(lines), 1, lines)
        self.assertRegex(lines[0], f"^misuse: node{node}: .*{pattern}")
