# SPDX-License-Identifier: GPL-2.0
"""The base of the classes that boot one lab and run all their tests in it."""

import contextlib
import dataclasses
import os
import re
import tempfile
import time
import unittest
from pathlib import Path
from unittest import mock

from lab import gcov, perftest
from lab.cluster import PATIENCE, Lab
from lab.options import Options

PROGRAMS = "build/selftests"
TRAFFIC = f"{PROGRAMS}/traffic"
RC_OPERATIONS = ("send", "send-imm", "write", "write-imm", "read", "fetch-add", "compare-swap")


def as_run(options):
    """$IPATH_KERNEL moves a lab to a kernel of our own build, which has no ib_qib."""
    if not (kernel := os.environ.get("IPATH_KERNEL")):
        return options
    return dataclasses.replace(options, kernel=kernel,
                               driver=options.driver.replace("qib", "ipath"))


class LabCase(unittest.TestCase):
    options = Options()
    seconds = 20
    long = False
    # Whether the options get a pcap file.
    captures = False

    @classmethod
    def setUpClass(cls):
        if cls.captures:
            folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
            # Undone afterwards, since a class that inherits the options may run next.
            cls.enterClassContext(mock.patch.object(
                cls, "options", dataclasses.replace(cls.options, pcap=folder / "wire.pcap")))
        cls.lab = cls.enterClassContext(Lab(as_run(cls.options)))
        if (folder := os.environ.get("IPATH_COVERAGE")) and cls.lab.options.kernel == "debug":
            cls.addClassCleanup(gcov.collect, cls.lab, Path(folder),
                                f"{cls.__module__}.{cls.__name__}")

    def tearDown(self):
        self.lab.control("restore")
        if self.options.fault:
            self.lab.control(f"fault {self.options.fault}")

    def sh(self, command, node=0):
        """Run a command that must succeed, and return its standard output."""
        job = self.lab.run(command, node)
        self.assertEqual(job.status, 0, job)
        return job.stdout

    def succeed(self, jobs, timeout=PATIENCE):
        """Wait for jobs that must all succeed."""
        self.lab.monitor.wait(lambda: all(job.ended for job in jobs)
                              or any(job.status for job in jobs), timeout)
        if any(job.status != 0 for job in jobs):
            self.lab.monitor.wait(lambda: all(job.ended for job in jobs), 5)
            for job in jobs:
                job.kill()
            self.fail("\n".join(map(str, jobs)))

    def pair(self, *words, server=0, client=1):
        """Run a server and a client that must succeed, and return the client's output."""
        jobs = self.lab.pair(words, server, client)
        self.succeed(jobs)
        return jobs[1].stdout

    def pingpong(self, kind, *words, iterations=100, **nodes):
        output = self.pair(f"ibv_{kind}_pingpong", "-c", "-n", str(iterations), *words, **nodes)
        self.assertRegex(output, rf"(?m)^{iterations} iters in ")
        self.assertNotIn("invalid data", output)

    def perftest(self, program, *words):
        """Return each row's size and iterations. Its times mean nothing on a busy host."""
        output = self.pair(program, *perftest.OPTIONS, *words)
        return [(row.size, row.iterations) for row in perftest.rows(output)]

    def start_traffic(self, options, receiver=0, sender=1):
        words = [TRAFFIC, *options.split()]
        jobs = [self.lab.start(words, receiver),
                self.lab.start([*words, f"node{receiver}"], sender)]
        for job in jobs:
            self.addCleanup(job.kill)
        return jobs

    def finish_traffic(self, jobs, messages, timeout=PATIENCE):
        self.succeed(jobs, timeout)
        for job in jobs:
            self.assertRegex(job.stdout, rf"(?m)^ok: {messages} messages")

    def traffic(self, messages, options="", timeout=PATIENCE, **nodes):
        """Send messages between two nodes and compare every byte."""
        jobs = self.start_traffic(f"--messages {messages} {options}", **nodes)
        self.finish_traffic(jobs, messages, timeout)

    def driver_counters(self, node):
        """Return port 1's hw_counters. ib_core keeps them for a jiffy, even with no lifespan."""
        output = self.sh("cd /sys/class/infiniband/ipath0/ports/1/hw_counters; echo 0 >lifespan; "
                         "sleep 0.02; grep '' *", node)
        return {name: int(value) for name, value in re.findall(r"(\w+):(\d+)", output)}

    @contextlib.contextmanager
    def growth(self, read, node):
        """Yield a dictionary that, after the block, holds how far a node's counters have moved."""
        moved = {}
        before = read(node)
        yield moved
        moved.update({name: value - before[name] for name, value in read(node).items()})

    @contextlib.contextmanager
    def opensm_paused(self):
        self.sh("read pid _ </run/opensm.pid; kill -STOP $pid")
        try:
            yield
        finally:
            self.sh("read pid _ </run/opensm.pid; kill -CONT $pid")

    def wait_until(self, condition, what):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            self.assertLess(time.monotonic(), deadline, f"waited in vain until {what}")
            time.sleep(0.1)

    def wait_for_links(self):
        self.succeed([self.lab.start(["ipath-wait"], node) for node in range(self.options.nodes)])

    def lid(self, node, port=1):
        return int(self.sh(f"cat /sys/class/infiniband/*/ports/{port}/lid", node), 16)
