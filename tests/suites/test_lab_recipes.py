# SPDX-License-Identifier: GPL-2.0
"""The recipes of Documentation/recipes.rst, each run as it is printed there."""

import os
import re
import shlex
import subprocess
import textwrap

from lab.cluster import PATIENCE
from lab.host import PROJECT, run

from . import trees
from .command import LAB, CommandCase


def printed(title):
    """Return the literal blocks of a section."""
    parts = re.split(r"(?m)^(.+)\n=+\n", (PROJECT / "Documentation/recipes.rst").read_text())
    return [textwrap.dedent(block).strip() + "\n" for block in
            re.findall(r"::\n\n((?:    .*\n|\n)+)", parts[parts.index(title) + 1])]


class Recipes(CommandCase):
    seconds = 300
    long = True

    def setUp(self):
        super().setUp()
        (self.folder / "partitions.conf").write_text(*printed("A partition"))
        (self.folder / "greet.c").write_text(*printed("A verbs program"))

    def follow(self, script):
        result = subprocess.run(["sh", "-ec", script], cwd=self.folder, capture_output=True,
                                text=True, timeout=3 * PATIENCE,
                                env={**os.environ, "PATH": f"{LAB.parent}:{os.environ['PATH']}"})
        self.assertEqual(result.returncode, 0, result.stdout + result.stderr)
        return result.stdout

    def expect_pings(self, output):
        for node in (0, 1):
            self.assertIn(f"node{node}: 64 bytes from 10.2.0.{2 - node}:", output)

    def test_network_manager(self):
        self.expect_pings(self.follow(*printed("NetworkManager")))

    def test_networkd(self):
        self.expect_pings(self.follow(*printed("systemd-networkd")))

    def test_gdb(self):
        output = self.follow(*printed("gdb on both ends"))
        for node, opcode in enumerate(("RECV", "SEND")):
            self.assertRegex(output, rf"node{node}: #1 .* in main .* at greet.c:\d+")
            self.assertRegex(output, rf"node{node}: .*IBV_WC_SUCCESS, opcode = IBV_WC_{opcode},")
            self.assertIn(f"node{node}: hello: success\n", output)

    def test_pytest(self):
        suite, commands = printed("A pytest suite")
        (self.folder / "test_greet.py").write_text(suite)
        self.assertIn(" 2 passed in ", self.follow(commands))


class HostedJob(CommandCase):
    """A new tree, with an empty cache, stands in for the container."""

    seconds = 400
    long = True

    def test_its_script(self):
        job, = printed("A hosted CI job")
        release, = re.findall(r"(?m)^  image: debian:(\d+)$", job)
        exports = [f"export {name}={value}"
                   for name, value in re.findall(r"(?m)^    ([A-Z_]+): (.*)$", job)]
        commands = re.findall(r"(?m)^    - (.*)$", job)
        with trees.tree(release) as tree:
            run(["git", "clone", "--bare", "--no-local", PROJECT, tree.root / "tmp/ib_ipath.git"])
            tree.sh("chown -R root: /tmp/ib_ipath.git; mkdir -p /builds/greet; "
                    f"printf %s {shlex.quote(*printed('A verbs program'))} >/builds/greet/greet.c")
            output = tree.sh("\n".join(["export CI_PROJECT_DIR=/builds/greet HOME=/root",
                                        "export IB_IPATH_URL=file:///tmp/ib_ipath.git",
                                        "cd $CI_PROJECT_DIR", *exports, *commands]))
            self.assertIn("node0: hello: success\n", output)
            kept = [name for names in re.findall(r"paths: \[(.*)\]", job)
                    for name in names.split(", ")]
            self.assertEqual(tree.sh(f"cd /builds/greet; ls -dU {shlex.join(kept)}").split(),
                             [".cache", "logs", "wire.pcap"])
