# SPDX-License-Identifier: GPL-2.0
"""Fabrics of many switches: forwarding, adapters without a guest, and the commands for both."""

import json
import os
import re
import struct
import subprocess
from pathlib import Path
from unittest import mock

from card import DOWN, packet
from fabrics import as_ibnetdiscover, cables, deep_fat_tree, fat_tree
from harness import FabricCase, Refused, wait_for
from manager import TopologyCase
from test_switch import (BAD_ATTRIBUTE, BAD_VALUE, EXTENDED_COUNTERS, GET, LINEAR, MULTICAST,
                         NODE_INFO, PKEYS, PORT_INFO, SL_TO_VL, SWITCH_INFO, TRAP, datagram, field,
                         mad)

SOURCE = Path(__file__).resolve().parents[2] / "tools" / "fabric"
# The LID that the tests give node 1
GUEST = 60


class SmallTree(TopologyCase):
    """Nodes 0 and 1 are on port 1 of leaf0 and leaf1. A leaf's ports 3 and 4 lead to the spines."""

    def setUp(self):
        super().setUp()
        self.nodes = self.load(fat_tree(leaves=3, half=2), nodes=2)
        self.manager.route()
        self.lids, self.guest = self.manager.lids, self.others[0]
        self.reroute(leaf0={GUEST: 3}, spine0={GUEST: 2}, leaf1={GUEST: 1})

    def received(self):
        """Return the PSNs of the data that node 1 has got. Discovery sends it SMPs too."""
        return [arrival.psn for arrival in self.guest.context.take() if arrival.headers[0] < 0xf0]

    def reroute(self, **routes):
        for name, table in routes.items():
            self.manager.routes[name].update(table)
        self.manager.set_routes(self.manager.routes)

    def counters(self, name, port, **how):
        return self.manager.performance([(name, port)], **how)[0]

    def state(self, name, port):
        return self.manager.smp(self.nodes[name].path, PORT_INFO, port)[32] & 15

    def status(self, name, attribute, modifier=0):
        request = mad(0x81, GET, attribute, modifier, path=self.nodes[name].path, hop=1)
        return field(self.manager.exchange([datagram(request)])[0], 4, 2) & 0x7fff


class Forwarding(SmallTree):
    def test_data_crosses_three_switches(self):
        self.manager.card.sdma(*(packet(psn, bytes(2048), dlid=GUEST) for psn in range(40)))
        self.assertEqual(self.received(), list(range(40)))

    def test_a_slow_receiver_holds_back_every_hop_and_loses_nothing(self):
        self.control("@1 rate 0")
        self.manager.card.sdma(*(packet(psn, bytes(4096), dlid=GUEST) for psn in range(40)))
        self.assertEqual([self.control(f"@{port} queue show")[2]
                          for port in ("1", "leaf1:3", "spine0:1")], ["bytes 32928"] * 3)
        self.control("restore")
        self.assertEqual(self.received(), list(range(40)))

    def test_multicast(self):
        for name, mask in ("leaf0", 0b1110), ("spine0", 0b110), ("leaf1", 0b1010):
            self.manager.smp(self.nodes[name].path, MULTICAST, 3, struct.pack(">2xH", mask))
        self.manager.card.sdma(packet(7, dlid=0xc061, qpn=0xffffff))
        self.assertEqual((self.received(), self.manager.take()), ([7], []))
        self.assertEqual(field(self.counters("host3", 1, attribute=EXTENDED_COUNTERS), 64, 8), 1)

    def test_a_packet_in_a_routing_loop_holds_nothing_up(self):
        self.reroute(leaf1={GUEST: 4}, spine1={GUEST: 1})
        self.manager.card.sdma(packet(7, dlid=GUEST))
        self.assertGreater(field(self.counters("spine1", 1), 32, 4), 100)
        self.reroute(leaf1={GUEST: 1})
        self.assertEqual(self.received(), [7])

    def test_a_multicast_storm_holds_nothing_up(self):
        for name, node in self.nodes.items():
            if node.is_switch:
                mask = 0b11000 if name.startswith("leaf") else 0b1110
                self.manager.smp(node.path, MULTICAST, 0, struct.pack(">H", mask))
        for vl in 0, 15:
            self.control(f"send {packet(vl=vl, dlid=0xc000, qpn=0xffffff).hex()}")
        for name in "spine0", "spine1":
            self.control(f"@{name} power off")
        self.assertGreater(field(self.counters("leaf0", 3), 36, 4), 1000)

    def test_a_lifetime_ends_a_wait_for_a_switch_but_not_for_an_adapter(self):
        self.manager.change_ports([(self.nodes[name].path, port, {42: 8})
                                   for name, port in (("spine0", 2), ("leaf1", 1))])
        self.control("@1 rate 0")
        self.manager.card.sdma(*(packet(psn, bytes(4096), dlid=GUEST) for psn in range(12)))
        wait_for(lambda: "bytes 0" in self.control("@leaf1:3 queue show"), "the spine's queue")
        self.assertEqual(field(self.counters("spine0", 2), 14, 2), 4, "discards")
        self.control("restore")
        self.assertEqual(self.received(), list(range(8)))


class Adapters(SmallTree):
    def test_it_has_a_ports_tables_and_none_of_a_switchs(self):
        path = self.nodes["host2"].path
        for attribute, data in (PKEYS, bytes(range(64))), (SL_TO_VL, bytes(range(8))):
            self.manager.smp(path, attribute, 0, data)
            self.assertEqual(self.manager.smp(path, attribute, 0)[:len(data)], data)
        self.assertEqual([self.status("host2", attribute) for attribute in
                          (SWITCH_INFO, LINEAR, MULTICAST)], [BAD_ATTRIBUTE] * 3)
        self.assertEqual(self.status("host2", PORT_INFO, 2), BAD_VALUE)

    def test_it_passes_nothing_on(self):
        self.assertIsNone(self.manager.smp((*self.nodes["host2"].path, 1), NODE_INFO, 0))

    def test_it_answers_to_each_of_its_lids_and_to_no_other(self):
        self.manager.change_ports([(self.nodes["host3"].path, 1, {17: 40, 34: 2})])
        self.reroute(leaf0=dict.fromkeys(range(39, 45), 2))
        for kind, attribute in (0x01, NODE_INFO), (0x04, 0x01):
            for lid in range(39, 45):
                self.control(f"send {datagram(mad(kind, GET, attribute), lid, 1).hex()}")
            self.assertEqual([field(arrival.headers, 6, 2) for arrival in self.manager.take()],
                             [40, 41, 42, 43])

    def test_it_counts_and_drops_data(self):
        self.counters("host5", 1, clear=0xffff)
        self.manager.card.sdma(*(packet(payload=bytes(4096), dlid=self.lids["host5"]),) * 50)
        self.assertEqual(field(self.counters("host5", 0), 36, 4), 51, "with the request")


class Commands(SmallTree):
    def test_any_cable_can_be_pulled_and_the_switch_tells(self):
        self.manager.change_ports([(self.nodes["leaf2"].path, 0, {19: 1})])
        self.control("@spine1:3 cable pull")
        self.assertEqual((self.state("spine1", 3), self.state("leaf2", 4)), (1, 1))
        trap = self.manager.card.context.collect(1)[0].payload
        self.assertEqual((trap[3], field(trap, 74, 2)), (TRAP, self.lids["leaf2"]))
        self.control("@leaf2:4 cable plug")
        wait_for(lambda: self.state("spine1", 3) == 2, "the link")

    def test_a_cable_can_be_moved(self):
        self.control("@host5 cable to @leaf0:2")
        wait_for(lambda: self.state("leaf0", 2) == 2, "the link")
        self.assertEqual(self.manager.discover()["host5"].path, (1, 2))
        self.assertNotIn("host3", self.manager.nodes)

    def test_a_switch_fails_and_comes_back_blank(self):
        self.control("@spine0 power off")
        self.assertEqual([self.state("leaf0", port) for port in (3, 4)], [1, 4])
        self.manager.card.sdma(packet(1, dlid=GUEST))
        self.nodes = self.manager.discover()
        self.assertNotIn("spine0", self.nodes)
        self.manager.set_routes({"leaf0": {GUEST: 4}, "spine1": {GUEST: 2}})
        self.manager.card.sdma(packet(2, dlid=GUEST))
        self.assertEqual(self.received(), [2])

        self.control("@spine0 power on")
        wait_for(lambda: self.state("leaf0", 3) == 2, "the link")
        self.assertEqual(self.manager.smp((1, 3), LINEAR, 0), b"\xff" * 64)
        self.assertEqual(field(self.manager.smp((1, 3), PORT_INFO, 0), 16, 2), 0)

    def test_a_switch_fails_with_packets_in_it(self):
        self.control("@1 rate 0")
        self.manager.card.sdma(*(packet(psn, bytes(4096), dlid=GUEST) for psn in range(30)))
        self.control("@leaf1 power off")
        self.assertEqual(self.guest.state(), DOWN)
        self.assertEqual([self.control(f"@{port} queue show")[2]
                          for port in ("1", "leaf1:3", "spine0:1")], ["bytes 0"] * 3)

    def test_error_counters(self):
        names = ("SymbolErrorCounter LinkErrorRecoveryCounter LinkDownedCounter PortRcvErrors "
                 "PortRcvRemotePhysicalErrors PortRcvSwitchRelayErrors PortXmitDiscards "
                 "PortXmitConstraintErrors PortRcvConstraintErrors LocalLinkIntegrityErrors "
                 "ExcessiveBufferOverrunErrors VL15Dropped").split()

        def read(*port, **how):
            return struct.unpack_from(">H2B4H2BxB2xH", self.counters(*port, **how), 4)

        for name, port in ("spine1", 2), ("host4", 1):
            self.control(f"@{name}:{port} errors " +
                         " ".join(f"{name}={value}" for value, name in enumerate(names, 1)))
            self.assertEqual(read(name, port), (*range(1, 10), 0xab, 12))
            self.control(f"@{name}:{port} errors symbolerrorcounter=70000,{names[10]}=16")
            self.assertEqual(read(name, port, clear=1 << 9), (0xffff, *range(2, 10), 0x0f, 12))

    def test_a_cards_error_counters(self):
        self.control("@host1 errors SymbolErrorCounter=5 VL15Dropped=6 LocalLinkIntegrityErrors=7")
        self.assertEqual([self.guest.read(offset) for offset in (0x12188, 0x121c8, 0x121b0)],
                         [5, 6, 7])

    def test_every_way_to_name_a_node(self):
        guid = field(self.nodes["leaf2"].info, 12, 8)
        for value, target in enumerate(("leaf2:1", "LEAF2:1", '"leaf2":1', f"{guid:#x}:1",
                                        f"S-{guid:016x}:1"), 1):
            self.control(f"@{target} errors SymbolErrorCounter={value}")
            self.assertEqual(field(self.counters("leaf2", 1), 4, 2), value)

    def test_refusals(self):
        for command, cause in (
                ("@leaf9 power off", "no node 'leaf9'"), ("@leaf0:5 cable pull", "no port '5'"),
                ("@leaf0 cable pull", "name a port"), ("@spine0:4 cable pull", "no cable"),
                ('@"leaf0 power off', "closing quote"), ("power off", "must be a switch"),
                ("@host1 power off", "without a guest"), ("@leaf0:1 power off", "cable pull"),
                ("@leaf0 power", "on or off"), ("@leaf0 counters", "for a guest"),
                ("@host2 hit drop any 1", "for a guest"), ("@host2 fault drop=1", "for a guest"),
                ("@leaf0:2 queue show", "not cabled to"), ("cable to @leaf0", "name a port"),
                ("@host2 errors", "COUNTER=VALUE"), ("@host2 errors VL15Dropped", "a number"),
                ("@host2 errors SymbolErrorCounter=1 Bad=1", "'Bad' is none"),
                ("errors PortRcvSwitchRelayErrors=1", "does not count")):
            with self.subTest(command), self.assertRaisesRegex(Refused, cause):
                self.control(command)
        self.assertEqual(field(self.counters("host2", 1), 4, 2), 0)


class Shapes(TopologyCase):
    def test_the_longest_directed_route(self):
        chain = [(f"s{i}", 2, f"s{i + 1}", 1) for i in range(61)]
        nodes = self.load(as_ibnetdiscover([("host0", 1, "s0", 1), *chain, ("s61", 2, "host1", 1)],
                                           2))
        self.assertEqual(len(nodes["host1"].path), 63)

    def test_names_with_colons_spaces_and_twins(self):
        self.load('Ca 1 "a"\n[1] "s"[1]\nSwitch 2 "s" # "MF0;x:MQM8700/U1"\n[1] "a"\n'
                  'Ca 1 "7" # "a twin"\nCa 1 "c" # "a twin"\nCa 1 "d" # "交换:a"\n')
        self.control("@交换:a power off")
        self.control('@"7" power off')
        with self.assertRaisesRegex(Refused, 'fits both "7" and "c"'):
            self.control('@"a twin" power off')
        self.assertEqual(self.control("@MF0;x:MQM8700/U1:1 rate off"), [])
        self.control("@MF0;x:MQM8700/U1 power off")
        self.assertEqual(self.manager.card.state(), DOWN)

    def test_which_ports_a_guests_card_has(self):
        file = self.save('Switch 3 "s"\n[1] "a"[1]\n[2] "a"[2]\n[3] "b"[2]\n'
                         'Ca 2 "a"\n[1] "s"[1]\n[2] "s"[2]\nCa 2 "b"\n[2] "s"[3]\n')

        def show(*targets):
            return [self.control(f"@{target} cable show")[0] for target in targets]

        self.start("pci", "pci", options=["--topology", file])
        self.control("@s:3 cable pull")
        self.assertEqual(show("0:2", "a:2", "1:1", "b:2", "b"), ["plugged"] * 2 + ["pulled"] * 3)
        for target in "1:2", "b:1":
            with self.assertRaisesRegex(Refused, "no port"):
                show(target)

        self.start("pci", "pci", options=["--topology", file, "--ports", "2"])
        self.assertEqual(show("1:1", "b:1", "1:2", "b:2", "b"), ["none"] * 2 + ["plugged"] * 3)


class Help(FabricCase):
    def test_it_explains_every_command(self):
        self.start("pci", "pci", options=["--switch"])
        lines = self.control("help")
        entries = lines[lines.index("") + 1:]
        names = [line.split()[0] for line in entries[::2]]
        self.assertLessEqual({"cable", "errors", "fault", "help", "power"}, set(names))
        self.assertEqual([line for name in names for line in self.control(f"HELP {name}")], entries)
        for command in "help explode", "explode", "":
            with self.assertRaisesRegex(Refused, "try help"):
                self.control(command)
        self.assertEqual(self.control("@switch:2 errors PortRcvErrors=1"), [])


class Size(TopologyCase):
    def manage(self, text):
        """Discover a fabric, bring it up, and ask each node for its counters by its LID."""
        nodes = self.load(text)
        self.assertEqual(self.manager.cables(), cables(text.replace('"host0"', '"node0"')))
        self.manager.route()
        self.assertNotIn(None, self.manager.performance([(name, 1) for name in nodes]))

    def test_648_adapters(self):
        self.manage(fat_tree())


class Growth(TopologyCase):
    seconds = 20
    long = True

    def cost(self, pods):
        """Return the lines of its source that the fabric runs, and its peak of memory in KiB."""
        for counts in self.folder.glob("*.gcda"):
            counts.unlink()
        Size.manage(self, deep_fat_tree(pods))
        process = self.fabric.process
        memory = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
        process.stdin.close()
        process.stdin = None
        process.wait()
        reports = subprocess.run(["gcov", "--json-format", "--stdout", *self.folder.glob("*.gcda")],
                                 capture_output=True, check=True, text=True).stdout
        # Most of control.c's work is to read the test's own packets in hexadecimal.
        lines = sum(line["count"] for report in reports.splitlines()
                    for file in json.loads(report)["files"] for line in file["lines"]
                    if not file["file"].endswith("/control.c"))
        return lines, int(memory[1])

    def test_ten_times_the_adapters_cost_ten_times_as_much(self):
        # An object for each file, since two of one name would share their counts.
        objects = {self.folder / f"{number}.o": file
                   for number, file in enumerate(SOURCE.rglob("*.c"))}
        for target, file in objects.items():
            subprocess.run(["gcc", "--coverage", "-D_GNU_SOURCE", "-I", SOURCE, "-c", file,
                            "-o", target], check=True)
        subprocess.run(["gcc", "--coverage", *objects, "-o", self.folder / "ipath-fabric"],
                       check=True)
        self.enterContext(mock.patch.dict(os.environ, IPATH_FABRIC=f"{self.folder}/ipath-fabric"))
        small, large = self.cost(2), self.cost(20)
        print(f"lines run and KiB: {small} for 648 adapters, {large} for 6480")
        for before, after in zip(small, large):
            self.assertLess(after, 12 * before)
