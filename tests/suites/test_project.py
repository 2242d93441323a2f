# SPDX-License-Identifier: GPL-2.0
"""The other things that people type: make demo, make lint, make bench and make setup."""

import json
import os
import subprocess
import tempfile
import unittest
from pathlib import Path
from xml.etree import ElementTree

from lab import perftest
from lab.host import PROJECT
from lab.options import Options


class ToolCase(unittest.TestCase):
    def tool(self, name, *words, **settings):
        result = subprocess.run([PROJECT / "tools" / name, *words], stdout=subprocess.PIPE,
                                stderr=subprocess.STDOUT, text=True, **settings)
        self.assertEqual(result.returncode, 0, result.stdout)
        return result.stdout


class Demo(ToolCase):
    options = Options()
    seconds = 25

    def test_it_ends_with_perftests_tables(self):
        output = self.tool("demo")
        self.assertIn("State: Active", output)
        self.assertEqual([row.size for row in perftest.rows(output)], [2, 65536, 65536])


class Lint(ToolCase):
    seconds = 80

    def test_every_check_is_clean(self):
        self.assertIn("checkpatch: clean", self.tool("lint"))


class Bench(ToolCase):
    seconds = 400
    long = True

    def test_one_round_gives_every_file_and_a_verdict_on_each_target(self):
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        output = self.tool("bench", "--rounds", "1", "--folder", folder)
        verdicts = [figure["holds"] for figure in json.loads(
            (folder / "bench.json").read_text())["figures"] if figure["target"]]
        self.assertNotIn(None, verdicts)
        self.assertIn(f"{sum(verdicts)} targets hold and {verdicts.count(False)} are", output)
        self.assertIn("ib_qib, pci", ElementTree.parse(folder / "bench.svg").getroot().itertext())
        self.assertIn(" [ib_ipath]", (folder / "profile.txt").read_text())


class HostSetup(ToolCase):
    def without(self, package, *words):
        """Return what it says and does on a host that lacks one package."""
        stand_ins = {"dpkg-query": f'case "$*" in *{package}) exit 1;; esac; printf installed',
                     "apt-get": 'echo "apt-get $*" >&2', "id": "echo 0"}
        with tempfile.TemporaryDirectory() as folder:
            for name, script in stand_ins.items():
                Path(folder, name).write_text(f"#!/bin/sh\n{script}\n")
                Path(folder, name).chmod(0o755)
            return self.tool("host-setup", *words, env={**os.environ, "PATH": f"{folder}:/usr/bin"})

    def test_it_names_what_is_missing_and_then_installs_only_that(self):
        self.assertEqual(self.without("tshark").splitlines(), [
            "host-setup: installing with apt-get: tshark", "apt-get -qq update",
            "apt-get -qq install --no-install-recommends tshark"])

    def test_it_does_nothing_about_what_only_a_later_tier_needs(self):
        for package, tier, later in ("bison", "--test", "--debug"), ("spin", "--debug", "--long"):
            self.assertEqual(self.without(package, tier), "")
            self.assertIn(package, self.without(package, later))
