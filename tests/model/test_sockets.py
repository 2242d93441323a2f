# SPDX-License-Identifier: GPL-2.0
"""The command line, the control protocol and the private Ethernet."""

import subprocess
import tempfile
import unittest

from card import CardCase, packet, pattern
from harness import Control, FabricCase, Refused, program, receive


class CommandLine(unittest.TestCase):
    def test_refused_with_the_cause(self):
        for arguments, cause in (
                ("pci", "--dir is missing"), ("--dir .", "1 to 64 nodes"),
                ("--dir . --ports 3 pci", "1 or 2"), ("--dir . isa", "not 'isa'"),
                ("--dir . --cards 5 pci", "1 to 4"), ("--dir . --cards 3 pci", "need --switch"),
                ("--dir . --switch --cards 4" + " pci" * 33, "128 ports, not 132"),
                ("--dir . pci pci pci", "need --switch"), ("--dir missing pci", "cannot enter"),
                ("--dir . --pcap missing/x pci", "cannot create"), ("--fast", "--fast"),
                ("--dir . --pcap /dev/full pci", "No space left")):
            with self.subTest(arguments), tempfile.TemporaryDirectory() as folder:
                done = subprocess.run([program(), *arguments.split()], cwd=folder, input="",
                                      capture_output=True, text=True)
                self.assertEqual((done.returncode, done.stdout, done.stderr.count("\n")),
                                 (2, "", 1))
                self.assertIn(cause, done.stderr)


class Commands(CardCase):
    def test_bad_commands_are_refused_with_the_cause(self):
        self.start("pci", "none")
        for command, cause in (
                ("", "no command"), ("explode", "unknown command"), ("@2 counters", "no node '2'"),
                ("@x counters", "no node"), ("@ counters", "no node"), ("@-1 counters", "no node"),
                ("@0:2 counters", "no port '2'"), ("@:0 counters", "no port"),
                ("counters now", "unexpected 'now'"), ("@1 cable pull", "no card"),
                ("@1 fault off", "no card"), ("cable", "pull or plug"),
                ("cable to 1", "as @N:P"), ("cable to @1", "no card"), ("cable to @0", "two ports"),
                ("credits grab", "hold or release"), ("buffers hold on", "unexpected"),
                ("fault drop=7", "above 1"), ("hit", "expected drop"), ("hit drop", "opcode"),
                ("hit drop 256 1", "opcode"), ("hit drop 4 0", "NTH"), ("hit drop 4 1 0", "COUNT"),
                ("hit drop 4 1 1 1", "unexpected"), ("trace", "on, off or show"),
                ("send", "at least an LRH"), ("send " + "00" * 9, "whole dwords"),
                ("send xyz", "hexadecimal"), ("send " + "00" * 8188, "at most 8184"),
                ("send " + packet().hex(), "link is down"), ("restore\0 x", "NUL"),
                ("x" * 300000, "longer than")):
            with self.subTest(command[:30]), self.assertRaisesRegex(Refused, cause):
                self.control(command)
        self.assertEqual(set(self.fabric.counters(1).values()), {0})

    def test_hits_are_limited(self):
        self.start("pci")
        for _ in range(64):
            self.control("hit drop any 1")
        with self.assertRaisesRegex(Refused, "64 hits"):
            self.control("hit drop any 1")

    def test_a_guests_socket_targets_its_own_node(self):
        self.connect()
        Control(self.fabric.connect("node1.control"))(f"@:1 send {packet(5).hex(' ')}\r")
        self.assertEqual(self.a.context.psns(), [5])

    def test_a_client_that_does_not_read_holds_nobody_up(self):
        self.start("none")
        slow = Control(self.fabric.connect("control"))
        slow.socket.sendall(b"counters\n" * 3000 + b"coun")
        self.fabric.connect("control").close()
        expected = self.control("counters")
        slow.socket.sendall(b"ters\n")
        self.assertEqual([slow.answer() for _ in range(3001)], [expected] * 3001)


class Ethernet(FabricCase):
    def setUp(self):
        self.start("none", "none", "none")
        self.ports = [self.fabric.connect(f"node{node}.eth") for node in range(3)]
        self.fabric.settle()

    def send(self, source, destination, payload=b"hello"):
        to = b"\xff" * 6 if destination is None else bytes([2, 0, 0, 0, 0, destination])
        frame = to + bytes([2, 0, 0, 0, 0, source, 8, 0]) + payload
        self.ports[source].sendall(len(frame).to_bytes(4) + frame)
        return frame

    def next_frame(self, node):
        return receive(self.ports[node], int.from_bytes(receive(self.ports[node], 4)))

    def test_floods_until_it_has_learnt(self):
        unknown = self.send(0, 1)
        self.assertEqual([self.next_frame(1), self.next_frame(2)], [unknown] * 2)
        jumbo, broadcast = self.send(1, 0, pattern(65535)), self.send(1, None)
        self.assertEqual([self.next_frame(0), self.next_frame(0), self.next_frame(2)],
                         [jumbo, broadcast, broadcast])

    def test_impossible_frames_are_skipped(self):
        self.ports[0].sendall(bytes(4) + (3).to_bytes(4) + b"abc")
        self.send(0, None, bytes(100000))
        self.assertEqual(self.send(0, None), self.next_frame(1))

    def test_a_guest_that_does_not_read_holds_nobody_up(self):
        for number in range(300):
            frame = self.send(0, None, bytes([number % 256]) * 60000)
            self.assertEqual(self.next_frame(1), frame)
        self.assertEqual(self.next_frame(2)[14:], bytes(60000))
