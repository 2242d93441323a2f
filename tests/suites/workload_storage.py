# SPDX-License-Identifier: GPL-2.0
"""fio over a storage protocol, on a good wire and on a bad one."""

import contextlib
import json
import random

from .workload import RECIPES

# The opensm option with which a pulled cable soon breaks a connection.
SHORT_TIMEOUTS = f"--config {RECIPES}/opensm.conf"
FIO_JOBS = ["512", "4k", "64k", "1m", "sectors", "bytes"]
EXPORT = "/tmp/export"
MIB = 1 << 20
MTU = 4096
FOR_EVER = 1_000_000


class Storage:
    server = 0
    client = 1
    # Mebibytes for each of fio's jobs. Four of them fill their part.
    part = 2

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.served = set()

    def serve(self, protocol, address):
        if protocol == "nfs":
            self.recipe(f"nfs serve {EXPORT}", self.server)
        else:
            disk = self.recipe(f"disk /tmp/{protocol} {len(FIO_JOBS) * self.part}", self.server)
            self.recipe(f"{protocol} serve {disk} {address}", self.server)
        self.served.add(protocol)

    @contextlib.contextmanager
    def attached(self, protocol):
        """Yield the client's block device or folder."""
        address = "" if protocol == "srp" else f"node{self.server}-ib"
        if protocol not in self.served:
            self.serve(protocol, address)
        yield self.recipe(f"{protocol} attach {address}", self.client)
        self.recipe(f"{protocol} detach", self.client)

    def files(self, protocol, target):
        """Return what fio writes to, as the client and the server call it."""
        if protocol == "nfs":
            return f"{target}/verify", f"{EXPORT}/verify"
        return target, f"/tmp/{protocol}"

    def erase(self, protocol, target):
        """fio would take the blocks of an earlier run for its own."""
        ours, theirs = self.files(protocol, target)
        if protocol == "nfs":
            self.sh(["rm", "-f", ours], self.client)
        else:
            self.sh(f"truncate -s 0 {theirs}; truncate -s {len(FIO_JOBS) * self.part}M {theirs}",
                    self.server)

    @contextlib.contextmanager
    def fio(self, protocol, target, seed=1):
        """Run fio beside the block. Then check its verdict, and the server's copy."""
        with self.through_verbs(3 * self.part * MIB, self.server, self.client):
            fio = self.background(["tools/workloads/verify", target, str(self.part),
                                   f"--randseed={seed}", "--output-format=json"], self.client)
            yield fio
            self.succeed([fio])
        jobs = json.loads(fio.stdout)["jobs"]
        self.assertEqual([(job["jobname"], job["error"]) for job in jobs],
                         [(name, 0) for name in FIO_JOBS])
        for job in jobs:
            self.assertGreater(job["write"]["io_bytes"], 0, job["jobname"])
            self.assertEqual(job["read"]["io_bytes"], job["write"]["io_bytes"], job["jobname"])

        # To fio, a mistake in writing could cancel the same one in reading.
        ours, theirs = self.files(protocol, target)
        self.assertEqual(self.sh(f"dd if={ours} bs=1M iflag=direct | md5sum", self.client),
                         self.sh(f"md5sum <{theirs}", self.server))

    def check_storage(self, protocol):
        with self.attached(protocol) as target:
            self.erase(protocol, target)
            with self.fio(protocol, target):
                pass

    def connections(self):
        """Return both nodes' RC QPs that work."""
        return {(node, qp["lqpn"]) for node in (self.server, self.client)
                for qp in json.loads(self.sh(["rdma", "-j", "resource", "show", "qp"], node))
                if (qp["type"], qp["state"]) == ("RC", "RTS")}

    def check_storage_through_loss(self, protocol):
        """Lose 1% of the packets from the start. No connection may break."""
        self.lab.control("fault drop=1%,seed=1")
        with self.attached(protocol) as target:
            connections = self.connections()
            self.erase(protocol, target)
            with self.fio(protocol, target):
                pass
            self.assertLessEqual(connections, self.connections())
        self.assertGreater(self.lab.counters(0)["faults_dropped"], 0)

    def pull_cable(self, fio, connections):
        """Once a hit has stopped fio in mid-run, pull the cable until one of these has broken."""
        self.wait_until(lambda: fio.ended or self.lab.counters(0)["hits_pending"] < FOR_EVER,
                        "the hit struck")
        self.assertFalse(fio.ended, fio)
        self.lab.control(f"@{self.client} cable pull")
        for node in self.server, self.client:
            self.lab.control(f"@{node} hit off")
            self.sh("until grep -q DOWN /sys/class/infiniband/*/ports/1/state; do sleep 0.1; done",
                    node)
        if connections:
            self.wait_until(lambda: connections - self.connections(), "a connection broke")

    def plug_cable(self):
        self.lab.control(f"@{self.client} cable plug")
        self.wait_for_links()

    def check_storage_under_faults(self, protocol, pulls):
        """Lose 1% of the packets. Each run of fio meets one pull, of which every other is long."""
        choices = random.Random(protocol)
        with self.attached(protocol) as target:
            for pull in range(pulls):
                self.erase(protocol, target)
                doomed = set() if pull % 2 else self.connections()
                # The client sends what fio writes, and the server what it reads.
                sender = choices.choice((self.server, self.client))
                packet = choices.randrange(100, 3 * self.part * MIB // MTU)
                self.lab.control(f"fault drop=1%,seed={pull + 1}")
                self.lab.control(f"@{sender} hit drop any {packet} {FOR_EVER}")
                with self.fio(protocol, target, seed=pull + 1) as fio:
                    self.pull_cable(fio, doomed)
                    dropped = self.lab.counters(0)["faults_dropped"]
                    self.plug_cable()
                self.assertGreater(self.lab.counters(0)["faults_dropped"], dropped)
