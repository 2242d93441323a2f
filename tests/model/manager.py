# SPDX-License-Identifier: GPL-2.0
"""A small subnet manager on node 0, which discovers a fabric and routes it by shortest paths."""

import struct
import tempfile
from dataclasses import dataclass, field as default
from pathlib import Path

from card import Card, CardCase
from test_switch import (ANSWER, COUNTERS, GET, LINEAR, NODE_INFO, PORT_INFO, SET, SWITCH_INFO,
                         datagram, edit, field, mad)

DESCRIPTION = 0x10
ADAPTER, SWITCH, ROUTER = 1, 2, 3
EAGER_ENTRIES, EAGER_TAIL, EAGER_HEAD = 2048, 0x10, 0x18
BATCH = 100


@dataclass
class Node:
    path: tuple
    info: bytes
    description: str = ""
    # By port: the far node and its port
    links: dict = default(default_factory=dict)

    @property
    def is_switch(self):
        return self.info[2] == SWITCH


class Manager:
    def __init__(self, fabric):
        self.control = fabric.control
        self.card = Card(fabric, 0)
        self.card.probe(eager=EAGER_ENTRIES)
        # All links start to train together, and the card's starts last.
        self.card.activate()
        self.own = Node((), bytes([1, 1, ADAPTER, 1]), "node0")
        self.nodes = {}

    def take(self):
        context = self.card.context
        arrivals = context.take()
        context.free()
        self.card.write(context.page + EAGER_HEAD, self.card.read(context.page + EAGER_TAIL))
        return arrivals

    def exchange(self, packets):
        """Return the answer to each packet's MAD, or None."""
        answers = {}
        for start in range(0, len(packets), BATCH):
            batch = packets[start:start + BATCH]
            self.control.socket.sendall("".join(f"send {data.hex()}\n" for data in batch).encode())
            for _ in batch:
                self.control.answer()
            answers.update({arrival.payload[8:16]: arrival.payload for arrival in self.take()
                            if arrival.payload[3] == ANSWER})
        return [answers.get(data[-256:][8:16]) for data in packets]

    def smps(self, requests):
        """Each is a path, an attribute, its modifier and, for a Set, its data."""
        answers = self.exchange([
            datagram(mad(0x81, SET if data else GET, attribute, modifier, *data, path=path, hop=1))
            for path, attribute, modifier, *data in requests])
        assert all(field(answer, 4, 2) == 0x8000 for answer in answers if answer)
        return [answer and answer[64:128] for answer in answers]

    def smp(self, *request):
        return self.smps([request])[0]

    def discover(self):
        """Return the nodes that answer, by description. No other guest does."""
        found, probes = {}, [(self.own, 1)]
        while probes:
            infos = self.smps([((*node.path, port), NODE_INFO, 0) for node, port in probes])
            asked, probes = probes, []
            for (node, port), info in zip(asked, infos):
                if not info:
                    continue
                new = Node((*node.path, port), info)
                far = found.setdefault(info[12:20], new)
                node.links[port], far.links[info[36]] = (far, info[36]), (node, port)
                if far is new and far.is_switch:
                    probes += [(far, out) for out in range(1, info[3] + 1) if out != info[36]]
        names = self.smps([(node.path, DESCRIPTION, 0) for node in found.values()])
        for node, name in zip(found.values(), names):
            node.description = name.rstrip(b"\0").decode()
        self.nodes = {node.description: node for node in found.values()}
        assert len(self.nodes) == len(found)
        return self.nodes

    def cables(self):
        return {(node.description, port, far.description, far_port)
                for node in (self.own, *self.nodes.values())
                for port, (far, far_port) in node.links.items()}

    def change_ports(self, changes):
        """Each is a path, a port, and the bytes of its PortInfo to change."""
        infos = self.smps([(path, PORT_INFO, port) for path, port, _ in changes])
        requests = []
        for (path, port, values), info in zip(changes, infos):
            info = edit(info, 32, 0, 2)  # no change of state
            for offset, value in values.items():
                info = edit(info, offset, value)
            requests.append((path, PORT_INFO, port, info))
        return self.smps(requests)

    def activate(self):
        """Give each node a LID, from 2 on, and make every port that has a link Active."""
        self.lids = {name: lid for lid, name in enumerate(self.nodes, 2)}
        self.change_ports([(node.path, 0, {16: self.lids[name] >> 8, 17: self.lids[name] & 255})
                           for name, node in self.nodes.items()])
        switches = [node for node in self.nodes.values() if node.is_switch]
        ports = [(node.path, port) for node in self.nodes.values()
                 for port in (range(1, node.info[3] + 1) if node.is_switch else node.links)]
        infos = self.smps([(path, PORT_INFO, port) for path, port in ports])
        for state in 3, 4:
            self.change_ports([(*port, {32: state})
                               for port, info in zip(ports, infos) if info[32] & 15 == 2])
        self.smps([(node.path, SWITCH_INFO, 0, edit(bytes(64), 6, 0xbfff, 2)) for node in switches])

    def set_routes(self, routes):
        """Each switch's whole table, as ports by LID."""
        self.smps([(self.nodes[name].path, LINEAR, block,
                    bytes(table.get(64 * block + i, 255) for i in range(64)))
                   for name, table in routes.items() for block in {lid // 64 for lid in table}])

    def route(self):
        """Route along the tree by which the nodes were found. Node 0 has LID 1."""
        self.activate()
        self.routes = {name: {1: node.info[36]} for name, node in self.nodes.items()
                       if node.is_switch}
        for name, lid in self.lids.items():
            node = self.own.links[1][0]
            for port in self.nodes[name].path[1:]:
                self.routes[node.description][lid] = port
                node = node.links[port][0]
        self.set_routes(self.routes)

    def performance(self, requests, attribute=COUNTERS, clear=0):
        """Each is a description and a port. Returns the attributes, or None for no answer."""
        answers = self.exchange([
            datagram(mad(0x04, SET if clear else GET, attribute,
                         data=struct.pack(">xBH", port, clear)), self.lids[name], 1)
            for name, port in requests])
        assert not any(field(answer, 4, 2) for answer in answers if answer)
        return [answer and answer[64:] for answer in answers]


class TopologyCase(CardCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def save(self, text, name="net"):
        file = self.folder / name
        file.write_bytes(text if isinstance(text, bytes) else text.encode())
        return str(file)

    def load(self, text, nodes=1):
        self.start(*["pci"] * nodes, options=["--topology", self.save(text)])
        self.others = [Card(self.fabric, node) for node in range(1, nodes)]
        for card in self.others:
            card.probe()
        self.manager = Manager(self.fabric)
        for card in self.others:
            card.activate()
        return self.manager.discover()
