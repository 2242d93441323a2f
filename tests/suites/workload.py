# SPDX-License-Identifier: GPL-2.0
"""The base of the classes that run Debian's programs through the recipes in tools/workloads."""

import contextlib

from lab.cluster import PATIENCE, guest_path
from lab.host import PROJECT
from lab.options import Options

from .base import LabCase

RECIPES = guest_path(PROJECT) + "/tools/workloads"
# One list for all, so that there is one root disk.
PACKAGES = ("fio", "iperf3", "libfabric-bin", "nfs-kernel-server", "nvme-cli", "open-iscsi",
            "openmpi-bin", "openssh-server", "prometheus-node-exporter", "python3-mpi4py", "qperf",
            "socat", "srptools", "ucx-utils")


def workload_options(**settings):
    return Options(packages=PACKAGES, **settings)


class WorkloadCase(LabCase):
    def recipe(self, words, node):
        return self.sh(f"tools/workloads/{words}", node).strip()

    def recipe_on(self, nodes, words):
        self.succeed([self.lab.start(f"tools/workloads/{words}", node) for node in nodes])

    def background(self, command, node):
        job = self.lab.start(command, node)
        self.addCleanup(job.kill)
        return job

    def serve_and_call(self, server, client):
        """Run a server on node0 and, once it listens, a client on node1. Return both outputs."""
        jobs = [self.background(server, 0)]
        probe = self.background(["ipath-listening"], 0)
        self.lab.monitor.wait(lambda: probe.ended or jobs[0].ended, PATIENCE)
        self.assertTrue(probe.ended, jobs[0])
        jobs.append(self.background(client, 1))
        self.succeed(jobs)
        return [job.stdout for job in jobs]

    def verbs_bytes(self, node):
        """What the model has seen a node's card send, less what IPoIB gave it."""
        ipoib = int(self.sh(["cat", "/sys/class/net/ib0/statistics/tx_bytes"], node))
        counters = self.lab.counters(node)
        return counters["pio_bytes"] + counters["sdma_bytes"] - ipoib

    @contextlib.contextmanager
    def through_verbs(self, size, *senders):
        """Each of these nodes must send that many bytes in the block, and not by TCP."""
        before = {node: self.verbs_bytes(node) for node in senders}
        yield
        for node in senders:
            self.assertGreaterEqual(self.verbs_bytes(node) - before[node], size, f"node{node}")
