# SPDX-License-Identifier: GPL-2.0
"""The driver's line coverage, and the collecting of its counters."""

import json
import re
import subprocess
import tempfile
import unittest
from pathlib import Path

from lab import gcov
from lab.host import PROJECT
from lab.options import Options

from .base import LabCase


def coverage(*words):
    return subprocess.run([PROJECT / "tools" / "coverage", *words], text=True,
                          stdout=subprocess.PIPE, stderr=subprocess.STDOUT)


class Counters(LabCase):
    options = Options(kernel="debug", nodes=1, ports=2, ipoib=False)
    seconds = 60
    long = True

    def lines_that_ran(self):
        gcov.collect(self.lab, self.folder, "record")
        files = json.loads((gcov.records(self.folder) / "record.json").read_text())["files"]
        return {(file["file"], line["line_number"])
                for file in files for line in file["lines"] if line["count"]}

    def test_they_outlast_a_reload_and_are_held_to_the_minimum(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.sh("ibv_rc_pingpong -n 10 & ipath-listening; ibv_rc_pingpong -n 10 localhost; wait $!")
        before = self.lines_that_ran()
        self.assertIn("ipath_rc_responder.c", dict(before))
        self.sh("rmmod ib_ipath; modprobe ib_ipath")
        after = self.lines_that_ran()
        self.assertGreater(after, before)

        result = coverage("--report", "--folder", self.folder)
        self.assertRegex(result.stdout, rf"(?m)^TOTAL +\d+ +{len(after)} ")
        self.assertEqual(result.returncode, 1)
        self.assertEqual(coverage("--report", "--folder", self.folder, "--minimum=9").returncode, 0)


class Total(unittest.TestCase):
    options = Options(kernel="debug")
    seconds = 2000
    long = True

    def test_nine_lines_in_ten_run(self):
        with tempfile.TemporaryDirectory() as folder:
            result = coverage("--folder", folder)
        print(result.stdout)
        self.assertEqual(result.returncode, 0)
        self.assertGreaterEqual(float(re.search(r"(?m)^TOTAL .* ([\d.]+)%", result.stdout)[1]), 90)
