# SPDX-License-Identifier: GPL-2.0
"""The other things that people type: make demo, make lint, make bench and make setup."""

import contextlib
import io
import json
import os
import re
import subprocess
import tempfile
import unittest
from pathlib import Path
from xml.etree import ElementTree

from benchmark import floor
from benchmark.results import LATENCY, Figure, Label, Results, Target
from benchmark.rows import Row, Runner
from lab import perftest
from lab.host import PROJECT
from lab.options import Options
from lab.profile import Profile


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
    seconds = 600
    long = True

    def test_one_round_gives_every_file_and_a_verdict_on_each_target(self):
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        output = self.tool("bench", "--rounds", "1", "--folder", folder)
        figures = json.loads((folder / "bench.json").read_text())["figures"]
        self.assertEqual(len({(each["comparison"], each["peer"], each["measure"])
                              for each in figures}), len(self.tool("bench", "--list").splitlines()))
        verdicts = [figure["holds"] for figure in figures if figure["target"]]
        self.assertNotIn(None, verdicts)
        self.assertIn(f"{sum(verdicts)} targets hold and {verdicts.count(False)} are", output)
        self.assertIn("ib_qib", ElementTree.parse(folder / "bench.svg").getroot().itertext())
        self.assertIn(" [ib_ipath]", (folder / "profile.txt").read_text())


class BenchRules(ToolCase):
    def run_rows(self, *rows):
        outcome = Results(rounds=1)
        with contextlib.redirect_stdout(io.StringIO()), Runner(outcome) as runner:
            for row in rows:
                runner.run("part", row)
        return outcome

    def test_only_picks_rows_by_their_titles(self):
        self.assertEqual(self.tool("bench", "qib", "--list", "--only", "LOOPBACK read l"),
                         "qib: loopback READ latency (ib_qib)\n")

    def test_a_shorter_latency_is_a_higher_speed(self):
        for ours, holds in (80, True), (81, False), (125, False):
            figure = Figure(Label("", "", ""), LATENCY, [ours], [100], Target(least=1.25))
            self.assertEqual(figure.holds, holds, ours)

    def test_a_row_that_fails_leaves_the_others_and_the_worst_miss_comes_first(self):
        def row(title, value, **bound):
            return Row(title, (), targets={"n": Target(**bound, absolute=True)},
                       sampler=lambda: {"n": float(value)})

        outcome = self.run_rows(row("near", 9, least=10), row("broken", "text", least=1),
                                row("far", 4, most=1), row("good", 1, most=1))
        self.assertEqual(re.findall(r"^(?:Failed|.* for ).*part: (\w+)", outcome.summary(), re.M),
                         ["far", "near", "broken"])
        self.assertIn("1 targets hold and 2 are missed; failed rows: 1", outcome.summary())

    def test_the_floor_leaves_a_driver_its_own_allocations_and_its_second_copy(self):
        profile = Profile()
        for name, calls, stored in ((floor.POST, 10, 0), ("kfree", 40, 0), ("post [driver]", 10, 0),
                                    ("memcpy_orig", 20, 2 * 10 * 4096), ("update_curr", 10, 0)):
            profile.instructions[name] = 1000
            profile.calls[name], profile.bytes_stored[name] = calls, stored
        self.assertEqual(floor.instructions(profile, 4096), {
            floor.POST: 1000, "kfree": 750, "post [driver]": 0, "memcpy_orig": 500,
            "update_curr": 0})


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
