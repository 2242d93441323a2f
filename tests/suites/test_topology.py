# SPDX-License-Identifier: GPL-2.0
"""Labs on a topology file, as opensm and the stock diagnostic tools see them."""

import dataclasses
import re
import tempfile
import time
import unittest
from pathlib import Path
from unittest import mock

from fabrics import cables, fat_tree, ibsim_examples
from lab.cluster import Lab
from lab.options import Options
from test_topology_file import DISCOVERED, LEAF

from .base import LabCase, as_run
from .command import CommandCase
from .test_switch import PATIENT


def discovered(lab, guests):
    """Return the cables that ibnetdiscover finds, with the guests' cards under these names."""
    output = lab.run(f"ibnetdiscover {PATIENT}").stdout
    return cables(re.sub(r'"node(\d+) QLE\w+"', lambda card: f'"{guests[int(card[1])]}"', output))


class TopologyCase(LabCase):
    text = ""

    @classmethod
    def setUpClass(cls):
        file = Path(cls.enterClassContext(tempfile.TemporaryDirectory()), "fabric.net")
        file.write_text(cls.text)
        cls.enterClassContext(mock.patch.object(
            cls, "options", dataclasses.replace(cls.options, topology=file)))
        super().setUpClass()


class CommandLine(CommandCase):
    seconds = 2

    def test_a_bad_file_is_refused_before_anything_boots(self):
        file = self.folder / "fabric.net"
        file.write_text('Switch 2 "s"\n[1] "a"[1]\nHca 1 "a"\n[1] "s"[1]\n')
        self.refused("need 2 adapters, and it has 1", "run", "--topology", file, "--", "true")
        file.write_text('Switch 2 "s"\n[1] "a"[1]\n')
        self.refused('line 2: there is no node "a"', "run", "--topology", file, "--", "true")
        self.refused("must be a regular file", "run", "--topology", self.folder, "--", "true")


class OwnFabric(TopologyCase):
    """What ibnetdiscover has printed elsewhere, with one guest in it."""

    text = DISCOVERED
    options = Options(nodes=1)
    seconds = 15

    def test_ibnetdiscover_gives_it_back(self):
        def facts(text):
            """Each node's type, size and GUID; each port's far end, its LID, and the rate."""
            nodes = re.findall(r'(?m)^(Switch|Ca|Rt)\t(\d+) "(\S+)"', text)
            ports = re.findall(r'(?m)^\[(\d+)\].*?"(\S+)"\[(\d+)\].* lid (\d+) (\d+x\w+)', text)
            # The guest's link, at the leaf's port 1, has a LID and a rate of its own.
            return sorted(nodes), sorted(port[:3] if port[0] == port[2] == "1" else port
                                         for port in ports)

        output = self.sh(f"ibnetdiscover {PATIENT}")
        self.assertEqual(facts(output), facts(DISCOVERED))
        self.assertEqual([len(kind) for kind in facts(output)], [5, 8])
        self.assertIn(f'# "{LEAF}" enhanced port 0 lid 7 ', output)
        self.assertRegex(output, r'\[1\]\t"H-0002c90300000020"\[1\].*"node0 QLE7340".* 4xQDR')

    def test_monitoring_finds_the_errors_that_are_set(self):
        self.sh("ipath-ctl @old:8 errors SymbolErrorCounter=12; "
                "ipath-ctl @0x2c90300000030 errors PortRcvErrors=34; "
                "ipath-ctl errors LocalLinkIntegrityErrors=5")
        output = self.lab.run(f"ibqueryerrors {PATIENT}").stdout
        for pattern in (r"0x8f10400000050 port 8:.*\[SymbolErrorCounter == 12\]",
                        r"0x2c9030000003f port 2:.*\[PortRcvErrors == 34\]",
                        r"0x2c90300000020 port 1:.*\[LocalLinkIntegrityErrors == 5\]"):
            self.assertRegex(output, pattern)

    def test_help(self):
        self.assertIn("\npower off|on\n", self.sh("ipath-ctl help"))


class BarePort(TopologyCase):
    """Node 0, which runs opensm, has a cable at its second port only."""

    text = ('Switch 8 "s"\n[1] "a"[2]\n[2] "b"[1]\n'
            'Hca 2 "a"\n[2] "s"[1]\nHca 2 "b"\n[1] "s"[2]\n')
    options = Options(ports=2)
    seconds = 15

    def test_the_lab_uses_the_ports_that_have_cables(self):
        self.assertEqual(discovered(self.lab, ["a", "b"]), cables(self.text))
        self.sh("ping -c 1 -w 60 node1-ib")


class IbsimExamples(unittest.TestCase):
    options = Options(ports=2)
    seconds = 120
    long = True

    def test_ibnetdiscover_gives_each_back(self):
        file = Path(self.enterContext(tempfile.TemporaryDirectory()), "net")
        for name, text in ibsim_examples().items():
            file.write_text(text)
            with self.subTest(name), Lab(as_run(Options(topology=file, ports=2))) as lab:
                self.assertEqual(discovered(lab, ["Hca1", "Hca2"]), cables(text))
                self.assertEqual(lab.run("ping -c 1 -w 60 node1-ib").status, 0)


class FatTree(TopologyCase):
    """648 adapters on 36 leaves and 18 spines. Each guest is on a leaf of its own."""

    text = fat_tree()
    # -d2 has opensm write its log at once.
    options = Options(nodes=4, memory=512, opensm="-R ftree -d2", packages=("ibutils",))
    seconds = 400
    long = True

    @classmethod
    def setUpClass(cls):
        started = time.monotonic()
        super().setUpClass()
        print(f"the lab was up after {time.monotonic() - started:.0f} s, "
              f"of which the fabric ran for {cls.lab.fabric_seconds():.1f} s")

    def wait_for_active_ports(self, count):
        self.wait_until(lambda: self.sh(f"iblinkinfo {PATIENT} --line").count("Active/") == count,
                        f"{count} ports are Active")

    def spine_between(self, source, destination):
        trace = self.lab.run(f"ibtracert {PATIENT} {self.lid(source)} {self.lid(destination)}")
        return re.findall(r'"(spine\d+)"', trace.stdout)

    def test_every_port_is_active_and_routed_by_ftree(self):
        self.wait_for_active_ports(4 * 648)
        engines = re.findall(r"(\w+) tables configured", self.sh("cat /var/log/opensm.log"))
        self.assertEqual(set(engines), {"ftree"})
        self.assertEqual(discovered(self.lab, [f"host{node}" for node in range(4)]),
                         cables(self.text))

    def test_ibdiagnet_finds_no_error(self):
        self.wait_for_active_ports(4 * 648)
        output = self.sh("ibdiagnet -o /tmp", 3)
        self.assertIn("702 nodes (54 Switches & 648 CA-s) discovered", output)
        self.assertEqual(re.findall(r"-E-.*", output), [])
        self.assertIn("No bad link were found", output)

    def test_rc_traffic_survives_the_loss_of_a_spine(self):
        (spine,) = self.spine_between(2, 1)
        # 8 tries of 17 s each outlast opensm's sweep.
        with self.growth(self.lab.counters, 1) as moved:
            jobs = self.start_traffic("--messages 20000 --both --ack-timeout 22 --stall 600", 1, 2)
            before = self.lab.counters(1)["packets_received"]
            self.wait_until(lambda: self.lab.counters(1)["packets_received"] > before + 1000,
                            "traffic flows")
            self.sh(f"ipath-ctl @{spine} power off")
            self.addCleanup(self.wait_for_active_ports, 4 * 648)
            self.addCleanup(self.lab.control, f"@{spine} power on")
            at_loss = self.lab.counters(1)["packets_received"] - before
            self.finish_traffic(jobs, 20000)
        self.assertGreater(moved["packets_received"], at_loss + 1000, "it was under way")
        (other,) = self.spine_between(2, 1)
        self.assertNotEqual(other, spine)
