# SPDX-License-Identifier: GPL-2.0
"""With strict timing a guest receives more slowly than the wire sends, and a full ring drops."""

import collections
import re

from lab import perftest
from lab.options import Options

from .base import LabCase

PACKETS_A_MESSAGE = 256


class Strict(LabCase):
    options = Options(nodes=4, ipoib=False, timing="strict", memory=512)
    seconds = 30
    messages = 80  # perftest wants five for each QP

    def totals(self, _):
        ours = [node for node, name in enumerate(self.options.drivers) if name == "ipath"]
        return collections.Counter({
            name: sum(counts[name] for counts in read)
            for read in ([self.lab.counters(node) for node in range(self.options.nodes)],
                         [self.driver_counters(node) for node in ours]) for name in read[0]})

    def stream(self, program, qps, clients):
        """Return what all nodes have counted, and the share of the data packets that was needed."""
        words = [program, *perftest.OPTIONS, "--size=1048576", "--mtu=4096", f"--qp={qps}",
                 f"--iters={self.messages // qps}", "--tx-depth=4", "--noPeak"]
        with self.opensm_paused(), self.growth(self.totals, 0) as moved:
            jobs = [self.lab.start([*words, f"--port={18515 + node}"]) for node in clients]
            for node, server in zip(clients, jobs):
                self.wait_until(lambda: server.ended or re.search(
                    f":{18515 + node:04X} 0*:0000 0A ", self.sh("cat /proc/net/tcp*")),
                    "the server listened")
                self.assertFalse(server.ended, server)
            jobs += [self.lab.start([*words, f"--port={18515 + node}", "node0"], node)
                     for node in clients]
            self.succeed(jobs)
        needed = len(clients) * self.messages * PACKETS_A_MESSAGE / (moved["sdma_bytes"] / 4096)
        print(program, f"needed {needed:.3f}", *(f"{name}={moved[name]}" for name in (
            "eager_overflows", "header_overflows", "sequence_naks_sent", "timeouts")))
        return moved, needed

    def check(self, *traffic):
        moved, needed = self.stream(*traffic)
        self.assertGreater(needed, 0.8)
        self.assertLessEqual(moved["timeouts"], moved["sequence_naks_received"] / 100)

    def test_one_sender(self):
        self.check("ib_write_bw", 8, [1])

    def test_three_senders(self):
        self.check("ib_write_bw", 8, [1, 2, 3])

    def test_reads_on_16_qps(self):
        self.check("ib_read_bw", 16, [1])
