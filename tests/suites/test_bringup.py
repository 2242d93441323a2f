# SPDX-License-Identifier: GPL-2.0
"""What ib_ipath does to the chip, beside what ib_qib does; and cards and hosts that are unusual."""

import collections
import re
import time

from lab.cluster import PATIENCE
from lab.host import PROJECT
from lab.options import Options

from .base import TRAFFIC, LabCase

OURS, QIB = 0, 1
PORT_STRIDE = 0x1000
PIN_CONTROL, LINK_MODE, HEARTBEAT_GUID, ADAPTATION = 0xc8, 0x1568, 0x1588, 0x1660
EMPHASIS_TABLES = 0xd0000
SETTLED, ADAPTING = 0xffffffffff, 0xf0f0f0f0
LINK_ON, CUT_PACKET = 1 << 61, 1 << 12
DISABLE, POLL = 1, 2

# Counts, causes and the like: a driver leaves no setting in these.
NOT_SETTINGS = {0x20, 0x70, 0x88, 0xf0, 0x468, 0x570, 0x1088, 0x1208}

# ib_qib's waits in milliseconds: after the nth write, from 0, to this register of the last lane.
SERDES_WAITS = {(0, 0): 20, (0, 1): 20, (0, 2): 20, (12, 5): 20, (4, 1): 20, (4, 2): 20,
                (13, 4): 20, (5, 2): 20, (2, 7): 50, (1, 3): 20}
# The guest's clock is not the model's.
CLOCK_ERROR = 0.95

Event = collections.namedtuple("Event", "ms what words")


def cable(technology, loss=(0, 0), oui="123456", part="LAB", metres=0, serial=b""):
    """Return the upper page of a QSFP module, in hexadecimal."""
    page = (bytes([0x0d]) + bytes(17) + bytes([metres, technology << 4]) + b"MODEL".ljust(16) +
            b"\x07" + bytes.fromhex(oui) + part.encode().ljust(16) + b"01" + bytes(loss) +
            bytes(3))
    return (page + bytes([sum(page) % 256]) + bytes(4) + serial.ljust(16)).hex()


def listed_differences():
    """Return the rows as (first offset, last offset, mask, when)."""
    lines = (PROJECT / "tests/suites/register_differences.txt").read_text().splitlines()
    rows = [line.split(maxsplit=3) for line in lines if not line.startswith("#")]
    return [(int(offsets.split("-")[0], 16), int(offsets.split("-")[-1], 16), bit_mask(bits), when)
            for offsets, bits, when, _ in rows]


def bit_mask(text):
    high, _, low = text.replace("all", "63:0").partition(":")
    return (2 << int(high)) - (1 << int(low or high))


def as_port_1(offset):
    return offset - PORT_STRIDE if 0x2000 <= offset < 0x3000 else offset


class ChipCase(LabCase):
    def registers(self, node):
        """Return the chip's registers by offset, and the SerDes's by name."""
        pairs = map(str.split, self.lab.control(f"@{node} registers"))
        return collections.defaultdict(int, {
            name if name.startswith("serdes") else int(name, 16): int(value, 16)
            for name, value in pairs})

    def journal(self, node):
        """Return what has happened since the last call."""
        return [Event(int(words[0]) / 1000, " ".join(words[1:3]), words[3:])
                for words in map(str.split, self.lab.control(f"@{node} journal"))]

    def state(self, node, name="state", port=1):
        return self.sh(f"cat /sys/class/infiniband/*/ports/{port}/{name}", node)

    def assert_waited(self, first, second, ms):
        self.assertGreaterEqual(second.ms - first.ms, CLOCK_ERROR * ms, (first, second))


def values(events, what):
    return [int(event.words[-1], 16) for event in events if event.what == what]


def physical_command(event, port=1):
    return int(event.words[0], 16) >> 16 & 7 if event.what == f"port{port} link" else 0


class BesideQib(ChipCase):
    """Two QLE7342 on a switch. The cases are steps of one story, and run in this order."""

    options = Options(driver="ipath,qib", ports=2, ipoib=False)
    seconds = 60
    timed = (OURS,)
    cables = [f"paged {cable(10, (7, 12))}", f"flat {cable(0, oui='009065')}"]

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.ports = range(1, cls.options.ports + 1)
        cls.at_boot = [cls.journal(cls, node) for node in (OURS, QIB)]

    def settings(self, node):
        """Return the registers, less what differs between any two cards."""
        found = self.registers(node)
        for port in self.ports:
            base = (port - 1) * PORT_STRIDE
            found[base + HEARTBEAT_GUID] ^= 0x0011750000100000 + (node << 8) + port - 1
            found[base + LINK_MODE] ^= self.lids[node, port] << 32
        return found

    def differences(self, when):
        """Return the differences that are not listed, and the rows that found none."""
        ours, theirs = self.settings(OURS), self.settings(QIB)
        rows = [row for row in listed_differences() if row[3] in (when, "always", "sometimes")]
        unexplained, idle = {}, {row for row in rows if row[3] != "sometimes"}
        for name in {*ours, *theirs}:
            bits = ours[name] ^ theirs[name]
            if isinstance(name, int):
                offset = as_port_1(name)
                for row in rows:
                    if row[0] <= offset <= row[1] and bits & row[2]:
                        bits &= ~row[2]
                        idle.discard(row)
                if offset in NOT_SETTINGS:
                    continue
            if bits:
                unexplained[hex(name) if isinstance(name, int) else name] = (
                    hex(ours[name]), hex(theirs[name]))
        return unexplained, idle

    def compare(self, when="loaded"):
        """A driver that is still at work gets time to finish."""
        deadline = time.monotonic() + PATIENCE
        while (found := self.differences(when))[0] and time.monotonic() < deadline:
            time.sleep(0.2)
        self.assertEqual(found[0], {}, "unexplained; ib_ipath's value comes first")
        if self.options.ports == 2:
            self.assertEqual(found[1], set(), "listed, but no longer a difference")

    def await_adaptation(self, value):
        for node in OURS, QIB:
            for port in self.ports:
                offset = ADAPTATION + (port - 1) * PORT_STRIDE
                self.wait_until(lambda: self.registers(node)[offset] == value,
                                f"node{node} set port {port}'s adaptation to {value:#x}")

    def await_steady_links(self):
        self.wait_for_links()
        self.await_adaptation(SETTLED)
        type(self).lids = {(node, port): self.lid(node, port)
                           for node in (OURS, QIB) for port in self.ports}

    def everywhere(self, command):
        for node in OURS, QIB:
            for port in self.ports:
                self.lab.control(f"@{node}:{port} {command}")

    def serdes_recipe(self, node, port):
        """Return the SerDes writes that came before the link controller left its reset."""
        events = self.at_boot[node]
        end = next(i for i, event in enumerate(events)
                   if event.what == f"port{port} link" and int(event.words[0], 16) & LINK_ON)
        return [event for event in events[:end] if event.what == f"port{port} serdes"]

    def test_1_the_serdes_gets_the_same_writes_in_the_same_order(self):
        for port in self.ports:
            ours, theirs = ([event.words for event in self.serdes_recipe(node, port)]
                            for node in (OURS, QIB))
            self.assertGreater(len(theirs), 150)
            self.assertEqual(ours, theirs)

    def test_1_the_links_mode_is_set_while_it_is_in_reset(self):
        for node in OURS, QIB:
            events = self.at_boot[node]
            first = next(event for event in events if event.what == "port1 mode" or
                         (event.what == "port1 link" and int(event.words[0], 16) & LINK_ON))
            self.assertEqual(first.what, "port1 mode")

    def test_2_the_serdes_gets_its_time(self):
        for node in self.timed:
            for port in self.ports:
                recipe = self.serdes_recipe(node, port)
                for (register, nth), ms in SERDES_WAITS.items():
                    at = [i for i, event in enumerate(recipe)
                          if event.words[0] == f"4.{register}"][nth]
                    self.assert_waited(recipe[at], recipe[at + 1], ms)

    def test_3_with_the_links_up(self):
        self.await_steady_links()
        self.compare()

    def assert_coding_was_reset(self, events):
        """Its false fault is masked first, and cleared before it is unmasked."""
        steps = ""
        for event in events:
            value = int(event.words[-1], 16) if event.words[-1].startswith("0x") else 0
            steps += {"chip fault-mask": "U" if value & CUT_PACKET else "M",
                      "chip fault-clear": "C" if value & CUT_PACKET else "",
                      "port1 link": "E" if value & LINK_ON else "D",
                      "port1 coding": "R" if value & 7 == 7 else "r"}.get(event.what, "")
        self.assertRegex(steps, "MDRr[DE]CU")

    def test_4_across_a_bounce(self):
        self.await_steady_links()
        for node in OURS, QIB:
            self.journal(node)
        for port in self.ports:
            for node in OURS, QIB:
                self.lab.control(f"@{node}:{port} cable pull")
            # One port at a time, so that the two resets cannot mingle in the journal.
            for node in OURS, QIB:
                self.wait_until(lambda: "DOWN" in self.state(node, port=port), "the link dropped")
        self.await_adaptation(ADAPTING)
        for node in OURS, QIB:
            self.assertEqual(self.registers(node)[PIN_CONTROL] & 0xf, 0, "the LEDs are out")
        self.everywhere("cable plug")
        self.await_steady_links()
        self.compare()

        for node in OURS, QIB:
            events = self.journal(node)
            self.assert_coding_was_reset(events)
            detects_loss = [value >> 13 & 1 for value in values(events, "port1 serdes-control")]
            self.assertEqual((detects_loss[0], detects_loss[-1]), (1, 0))
            if node in self.timed:
                up = next(event for event in events if event[1:] == ("port1 state", ["2"]))
                self.assert_waited(up, [event for event in events
                                        if event.what == "port1 adaptation"][-1], 4000)

    def swap_modules(self, modules):
        self.everywhere("module remove")
        for node in OURS, QIB:
            for port in self.ports:
                self.wait_until(lambda: "Disabled" in self.state(node, "phys_state", port),
                                "the empty port was disabled")
            self.journal(node)
        for node in OURS, QIB:
            for port, module in zip(self.ports, modules):
                self.lab.control(f"@{node}:{port} module {module}")

    def test_5_with_other_cables(self):
        self.await_steady_links()
        for first in range(0, len(self.cables), len(self.ports)):
            with self.subTest(cable=first):
                before = self.registers(OURS)
                self.swap_modules(self.cables[first:])
                self.await_steady_links()
                self.compare()
                if not first:
                    self.assertNotEqual(self.registers(OURS)[EMPHASIS_TABLES],
                                        before[EMPHASIS_TABLES])
                for node in self.timed:
                    module = {event.words[0]: event for event in reversed(self.journal(node))
                              if event.what == "port1 module"}
                    self.assert_waited(module["inserted"], module["addressed"], 2000)
                    self.assert_waited(module["selected"], module["addressed"], 2)

    def test_6_after_unloading(self):
        self.await_steady_links()
        for node, name in (QIB, "ib_qib"), (OURS, "ib_ipath"):
            self.journal(node)
            self.sh(["rmmod", name], node)
            events = self.journal(node)
            self.assertIn(DISABLE, map(physical_command, events))
            self.assert_coding_was_reset(events)
        self.compare("unloaded")

    def test_7_ib_ipath_takes_over_from_ib_qib(self):
        self.lab.run(["rmmod", "ib_qib"], QIB)
        self.succeed([self.lab.start("modprobe ib_ipath && IPATH_DRIVER=ipath ipath-wait", node)
                      for node in (OURS, QIB)])
        taken_over = self.registers(QIB)
        self.assertEqual([taken_over[offset] for offset in (0x4c0, 0x4c8, 0x4d0, 0x14a8, 0x24a8)],
                         [0] * 5, "ib_qib's checks of outgoing headers are still on")
        self.pingpong("rc")


class BesideQibOnOnePort(BesideQib):
    """Two QLE7340. A stalled host can cut ib_qib's waits short, so only this form times them."""

    options = Options(driver="ipath,qib", ipoib=False, switch=True)
    timed = (OURS, QIB)
    cables = BesideQib.cables[:1]
    long = True


class BesideQibWithEveryCable(BesideQib):
    seconds = 400
    long = True
    cables = [*BesideQib.cables,
              *(f"flat {cable(technology, (3, 10))}" for technology in (0, *range(8, 16))),
              *(f"flat {cable(10, loss)}" for loss in ((0, 0), (1, 2), (16, 17))),
              *(f"flat {cable(10, (5, 5), oui, part)}" for oui, parts in (
                  ("415048", "584470002 584470004 58447000"),
                  ("009065", "FCBG410QB1C03-QL FCBG410QB1C30-QL"),
                  ("002177", "QSN3300-1 QSN3300-2 QSN3800-1 QSN3800-3 QSN7000-5 QSN7000-7 "
                             "QSN7600-5 QSN7600-7"),
                  ("0030b4", "QLX4000CQSFP0532 QLX4000CQSFP0730 QLX4000CQSFP1028 "
                             "QLX4000CQSFP1224 OTHER"),
                  ("002563", "ANY"), ("00093a", "74757-2201 74763-0025")
              ) for part in parts.split()), "silent"]


def eeprom(guid, serial=b"", prefix=b"", error=0):
    image = bytearray(b"\x02\x00\x80" + guid.to_bytes(8, "big") + b"\x01" +
                      serial.ljust(66, b"\0") + prefix.ljust(50, b"\0"))
    image[1] = (~sum(image) + error) % 256
    return image.hex()


class OneCardCase(ChipCase):
    """A QLE7342 whose ports are cabled together."""

    def setUp(self):
        self.lab.control("board mend")
        if self.lab.run(["test", "-e", "/sys/class/infiniband/ipath0"]).status:
            self.reload()
        self.wait_for_links()
        self.device = self.sh("dmesg --clear; "
                              "readlink -f /sys/class/infiniband/ipath0/device").strip()
        self.journal(0)

    def reload(self):
        """Return what the driver logs as it probes."""
        return self.sh("[ ! -d /sys/module/ib_ipath ] || rmmod ib_ipath; "
                       "dmesg --clear; modprobe ib_ipath; dmesg")

    def works(self):
        self.wait_for_links()
        words = [TRAFFIC, "--messages", "30", "--both"]
        self.finish_traffic([self.lab.start([*words, "--port", "1"]),
                             self.lab.start([*words, "--port", "2", "node0"])], 30)

    def config(self, offset):
        return int(self.sh(f"od -An -tu2 -j{offset} -N2 {self.device}/config"))

    def vectors(self):
        return self.sh("grep ipath /proc/interrupts").splitlines()


class TwoVectors(OneCardCase):
    options = Options(nodes=1, ports=2, ipoib=False, cpus=2, vectors=2)

    def test_they_are_enough(self):
        self.assertEqual(len(self.vectors()), 2)
        self.works()


class Msi(OneCardCase):
    options = Options(nodes=1, ports=2, ipoib=False, cpus=2, vectors=0)

    def test_one_message_serves_all(self):
        line, = self.vectors()
        self.assertRegex(line, r"PCI-MSI\b")
        self.works()


class OneCard(OneCardCase):
    """In a host with memory above 4 GiB."""

    options = Options(nodes=1, ports=2, ipoib=False, memory=3584, append="swiotlb=force")
    seconds = 50

    def test_the_function_has_a_wide_bar_and_reports_errors(self):
        wide = 0x100000
        self.assertTrue(int(self.sh(f"head -n 1 {self.device}/resource").split()[2], 16) & wide)
        self.assertEqual(self.config(0x100), 1, "the ID of Advanced Error Reporting")

    def test_pcie_is_set_up(self):
        self.assertEqual(128 << (self.config(0x78) >> 12 & 7), 4096, "the read request size")
        bar = int(self.sh(f"head -n 1 {self.device}/resource").split()[0], 16)
        self.assertRegex(self.sh("cat /sys/kernel/debug/x86/pat_memtype_list"),
                         rf"0x0*{bar + 0x100000:x}-0x0*{bar + 0x180000:x}\] write-combining")

    def test_memory_above_4_gib(self):
        self.assertGreaterEqual(self.registers(0)[0x280], 1 << 32, "a header queue's address")
        with self.growth(self.lab.counters, 0) as moved:
            self.works()
        self.assertGreater(moved["sdma_packets"], 0)

    def test_an_early_eeprom_and_a_bad_lane(self):
        self.lab.control(f"board eeprom {eeprom(0x0000001175abcdef, b'0123456789', b'RFD')}")
        self.lab.control("@0:2 board bad-lane")
        log = self.reload()
        self.assertIn("serial number RFD0123456789, GUID 0011750000abcdef", log)
        self.assertEqual(re.findall(r"port (\d): a SerDes lane is not calibrated", log), ["2"])
        self.works()

    def test_intx(self):
        self.sh(f"echo 0 >{self.device}/msi_bus")
        self.reload()
        self.sh(f"echo 1 >{self.device}/msi_bus")
        self.addCleanup(self.reload)
        line, = self.vectors()
        self.assertIn("IO-APIC", line)
        self.works()

    def test_another_device_is_refused(self):
        bridge = "/sys/bus/pci/devices/0000:00:00.0"
        self.sh(f"echo ib_ipath >{bridge}/driver_override")
        self.assertIn("No such device", self.lab.run(
            "/bin/echo 0000:00:00.0 >/sys/bus/pci/drivers/ib_ipath/bind").stderr)
        self.sh(f"echo >{bridge}/driver_override")

    def cause(self, event):
        self.sh(f"modprobe ipath_pci_test event={event} && rmmod ipath_pci_test")

    def test_pci_errors(self):
        self.cause("nonfatal")
        self.assertNotIn("serial number", self.sh(["dmesg"]))
        self.cause("fatal")
        self.assertIn("serial number", self.sh(["dmesg"]))
        self.works()

    def test_the_shutdown_leaves_no_dma(self):
        self.cause("shutdown")
        registers = self.registers(0)
        self.assertEqual(self.config(4) & 4, 0, "bus mastering")
        running = {hex(offset): registers[offset]
                   for offset in (0x68, 0x1c0, 0x1100, 0x2100, 0x11c0, 0x21c0) if registers[offset]}
        self.assertEqual(running, {})
        self.sh(["rmmod", "ib_ipath"])

    def counter(self, name):
        return int(self.state(0, f"counters/{name}"))

    def test_a_recovery_is_no_link_down(self):
        recoveries = self.counter("link_error_recovery")
        with self.opensm_paused():
            self.lab.control("training recover")
            self.wait_until(lambda: "Recovery" in self.state(0, "phys_state"), "it recovered")
            self.assertIn("ACTIVE", self.state(0))
            self.lab.control("training steady")
            self.wait_until(lambda: "LinkUp" in self.state(0, "phys_state"), "it had recovered")
        self.assertEqual(values(self.journal(0), "port1 coding"), [])
        self.assertEqual(self.counter("link_error_recovery"), recoveries + 1)

    def test_a_chase_is_ended_by_a_rest(self):
        errors, events = self.counter("symbol_error"), []
        self.lab.control("cable pull")
        self.await_both_ends(up=False)
        self.journal(0)
        self.lab.control("training chase")
        self.lab.control("cable plug")
        self.wait_until(lambda: events.extend(self.journal(0)) or
                        POLL in map(physical_command, events), "the driver stepped out and back")
        first = {physical_command(event): event for event in reversed(events)}
        start = next(event for event in events if event.what == "port1 chase")
        self.assert_waited(start, first[DISABLE], 145)
        self.assert_waited(first[DISABLE], first[POLL], 160)
        self.wait_for_links()
        self.assertEqual(self.counter("symbol_error"), errors, "errors of training were counted")

    def await_both_ends(self, up):
        self.wait_until(lambda: all(("DOWN" not in self.state(0, port=port)) == up
                                    for port in (1, 2)), "the link came or went")

    def test_the_link_takes_the_speed_and_width_that_are_left(self):
        # opensm would enable all speeds again.
        self.enterContext(self.opensm_paused())
        for speeds, widths, rate in (1, 1, "2.5 Gb/sec (1X SDR)"), (3, 2, "20 Gb/sec (4X DDR)"), \
                (7, 3, "40 Gb/sec (4X QDR)"):
            self.sh(f"ibportstate -t 20000 -P 2 -D 0 2 speed {speeds} width {widths}")
            self.lab.control("cable pull")
            self.await_both_ends(up=False)
            self.lab.control("cable plug")
            self.await_both_ends(up=True)
            self.assertEqual(self.state(0, "rate").strip(), rate)
            # At QDR the loss-of-signal detector must be off.
            self.assertEqual(self.registers(0)[0x15e0] >> 13 & 1, speeds != 7)


class OneCardOnDebug(OneCard):
    """With DMA-API debugging and no bouncing, and the cases that reload more."""

    options = Options(nodes=1, ports=2, ipoib=False, memory=6144, kernel="debug")
    seconds = 300
    long = True

    def test_a_card_that_cannot_work_is_refused(self):
        for change, complaint in (("revision 0x202010601", "chip revision 1 is not supported"),
                                  ("revision 0x502010602", "unknown board"),
                                  (f"eeprom {eeprom(5 << 48, error=1)}", "checksum is wrong"),
                                  (f"eeprom {eeprom(0)}", "holds no GUID")):
            with self.subTest(complaint):
                self.lab.control(f"board {change}")
                self.assertIn(complaint, self.reload())
                self.assertEqual(self.sh("ls /sys/class/infiniband"), "")
                self.lab.control("board mend")

    def test_a_chip_that_was_left_frozen_is_reset(self):
        self.sh(["rmmod", "ib_ipath"])
        self.lab.control("machine memory-error")
        self.lab.control("silicon slow-reset")
        self.addCleanup(self.lab.control, "silicon usual")
        self.journal(0)
        self.sh(["modprobe", "ib_ipath"])
        reset, *following = self.journal(0)
        self.assertEqual(reset[1:], ("chip control", ["0x1"]))
        # The reset itself ends the links at once.
        self.assert_waited(reset, next(event for event in following
                                       if event.what == "chip fault-clear"), 5000)
        self.works()

    def test_a_reset_through_sysfs(self):
        self.sh(f"echo 1 >{self.device}/reset")
        self.assertIn("serial number", self.sh(["dmesg"]))
        self.works()

    def test_a_permanent_pci_error(self):
        self.cause("permanent")
        self.assertEqual(self.sh("ls /sys/class/infiniband"), "")
