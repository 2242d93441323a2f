# SPDX-License-Identifier: GPL-2.0
"""Clusters on the switch, as the stock diagnostic tools see them."""

import itertools
import re
import unittest

from lab.cluster import Lab
from lab.options import Options

from .base import LabCase

# The tools' own time-out for an answer is too short for a busy host.
PATIENT = "-t 10000"


class Topology:
    """Port P of node N is cabled to port N * ports + P of the switch."""

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.guids, cls.lids = {}, {}
        for node in range(cls.options.nodes):
            words = cls.lab.run("cd /sys/class/infiniband/*; cat node_guid ports/*/lid",
                                node).stdout.split()
            cls.guids[node] = words[0].replace(":", "")
            cls.lids.update({(node, port): int(lid, 16) for port, lid in enumerate(words[1:], 1)})

    def switch_port(self, node, port):
        return node * self.options.ports + port

    def switch_lid(self):
        (lid,) = re.findall(r"(?m)^Switch.* lid (\d+) ", self.sh(f"ibnetdiscover {PATIENT}"))
        return lid

    def test_ibnetdiscover(self):
        links = re.findall(r'(?m)^\[(\d+)\]\s+"H-(\w+)"\[(\d)\].* lid (\d+) 4xQDR',
                           self.sh(f"ibnetdiscover {PATIENT}"))
        self.assertEqual(len(set(self.lids.values())), self.options.nodes * self.options.ports)
        self.assertEqual(links, [(str(self.switch_port(node, port)), self.guids[node], str(port),
                                  str(lid)) for (node, port), lid in self.lids.items()])

    def test_iblinkinfo(self):
        links = re.findall(r"(\d+)\[ *\] ==\( *4X +10.0 Gbps +Active/ +LinkUp\)==> +(\d+) +(\d+)\[",
                           self.sh(f"iblinkinfo {PATIENT} --switches-only"))
        self.assertEqual(links, [(str(self.switch_port(node, port)), str(lid), str(port))
                                 for (node, port), lid in self.lids.items()])

    def test_ibroute(self):
        table = self.sh(f"ibroute {PATIENT} {self.switch_lid()}")
        routes = {int(lid, 16): int(port)
                  for lid, port in re.findall(r"(?m)^0x(\w{4}) (\d{3}) : \(Channel", table)}
        self.assertEqual(routes, {lid: self.switch_port(*end) for end, lid in self.lids.items()})

    def test_ibtracert(self):
        first, *_, last = self.lids
        hops = re.findall(r"(?m)^\[(\d+)\] -> (switch|ca) port \{\w+\}\[(\d+)\]",
                          self.sh(f"ibtracert {PATIENT} {self.lids[first]} {self.lids[last]}"))
        self.assertEqual(hops, [(str(first[1]), "switch", str(self.switch_port(*first))),
                                (str(self.switch_port(*last)), "ca", str(last[1]))])

    def test_every_pair_of_nodes_passes_a_pingpong(self):
        for server, client in itertools.combinations(range(self.options.nodes), 2):
            with self.subTest(server=server, client=client):
                self.pingpong("rc", "-e", iterations=20, server=server, client=client)

    def test_ipoib_finds_every_node_by_multicast(self):
        for node in range(1, self.options.nodes):
            self.sh(f"ping -c 1 -w 60 node{node}-ib")


class EightNodes(Topology, LabCase):
    options = Options(nodes=8, memory=512)
    seconds = 110
    long = True


class QibOnTheSwitch(Topology, LabCase):
    options = Options(nodes=3, ports=2, driver="qib,qib,ipath")
    seconds = 60

    def test_the_second_ports_carry_traffic(self):
        self.traffic(200, "--both --port 2", receiver=1, sender=2)


class LateLink(unittest.TestCase):
    """opensm can miss for good a link that comes up during its first sweep."""

    options = Options(switch=True, ipoib=False)
    seconds = 15

    def test_opensm_starts_when_every_link_is_up(self):
        states = []

        class Watched(Lab):
            def _everywhere(self, words, what):
                if words == ["ipath-wait"]:
                    states.append(self.run("cat /sys/class/infiniband/*/ports/1/state", 1).stdout)
                if words[0] == "ipath-boot":
                    self.control("@1 cable pull")
                else:
                    self.start("sleep 3; ipath-ctl cable plug", 1)
                super()._everywhere(words, what)

        with Watched(self.options):
            self.assertEqual(states, ["2: INIT\n"])
