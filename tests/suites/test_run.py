# SPDX-License-Identifier: GPL-2.0
"""tests/run itself, on made-up classes in a copy of the project: no failure may be lost."""

import shutil
import signal
import subprocess
import tempfile
import textwrap
import unittest
from pathlib import Path

from lab.cli import STATUS_LAB_FAILED
from lab.cluster import PATIENCE
from lab.host import PROJECT

HEAD = """
import os, signal, subprocess, time, unittest
from lab.host import die_with_parent
from lab.options import Options
from . import tap
"""


class Run(unittest.TestCase):
    seconds = 15

    def write(self, classes):
        root = Path(self.enterContext(tempfile.TemporaryDirectory()))
        shutil.copytree(PROJECT / "tests", root / "tests",
                        ignore=shutil.ignore_patterns("test_*", "__pycache__"))
        shutil.copy(PROJECT / "setup.cfg", root)
        (root / "tools").symlink_to(PROJECT / "tools")
        (root / "tests/suites/test_made_up.py").write_text(HEAD + textwrap.dedent(classes))
        self.program = root / "tests" / "run"

    def lines(self, status, *words):
        result = subprocess.run([self.program, *words], capture_output=True, text=True,
                                timeout=PATIENCE)
        self.assertEqual(result.returncode, status, result.stdout + result.stderr)
        return result.stdout.splitlines()

    def test_every_case_and_failure_counts_and_shows(self):
        self.write(r"""
            class Cases(unittest.TestCase):
                def test_tap(self):
                    tap.judge(self, "1..4\nok 1 a\nok 2 b # SKIP\nnot ok 3 third\nok 4 d")

                def test_subtests(self):
                    for number in range(3):
                        with self.subTest(number=number, unusual=object()):
                            self.assertEqual(number, 0)

            class BadStart(unittest.TestCase):
                @classmethod
                def setUpClass(cls):
                    print("the guest's last words")
                    raise OSError("no boot")

                def test(self):
                    pass

            class BadEnd(unittest.TestCase):
                def test(self):
                    self.addClassCleanup(self.fail, "a leak")
            """)
        lines = self.lines(1)
        self.assertEqual(lines[-1], "3 passed, 5 failed, 1 skipped")
        for text in "tap='third'", "2 != 0", "no boot", "the guest's last words", "a leak":
            self.assertIn(text, "\n".join(lines))

    def test_a_skip_or_a_crash_fails_the_run(self):
        self.write("""
            class Cases(unittest.TestCase):
                def test_good(self):
                    pass

                def test_skip(self):
                    self.skipTest("no card")

                def test_crash(self):
                    os._exit(0)
            """)
        self.assertEqual(self.lines(0, "good")[-1], "1 passed, 0 failed, 0 skipped")
        self.assertEqual(self.lines(1, "skip")[-1], "0 passed, 0 failed, 1 skipped")
        self.assertEqual(self.lines(1, "crash")[-1], "0 passed, 1 failed, 0 skipped")

    def test_slow_classes_start_first(self):
        self.write("""
            class Quick(unittest.TestCase):
                test_a = test_b = lambda self: None

            class Slow(unittest.TestCase):
                seconds = 9
                test = Quick.test_a
            """)
        self.assertRegex("\n".join(self.lines(0, "--jobs", "1")), r"Slow: 1 cases.*\n.*Quick: 2")

    def test_tiers_and_words_choose(self):
        self.write("""
            class Plain(unittest.TestCase):
                test = lambda self: None

            class Checked(Plain):
                options = Options(kernel="debug")

            class Endless(Checked):
                long = True
            """)
        for words, classes in (("", "Plain Checked"), ("--tier stock", "Plain"),
                               ("--tier debug", "Checked"), ("--long", "Plain Checked Endless"),
                               ("kernel=debug", "Checked"), ("endless plain", "Plain Endless")):
            with self.subTest(words):
                self.assertEqual(self.lines(0, "--list", *words.split()),
                                 [f"suites.test_made_up.{name}.test" for name in classes.split()])
        self.assertEqual(self.lines(2, "nonesuch"), [])

    def test_a_builder_that_fails_or_dies_ends_the_run(self):
        for ending in "Options.check(self)", "os.kill(os.getpid(), signal.SIGKILL)":
            self.write(f"""
                class Doomed(Options):
                    def check(self):
                        {ending}

                class Needy(unittest.TestCase):
                    options = Doomed(nodes=0)
                    test = lambda self: None
                """)
            with self.subTest(ending):
                self.assertEqual(self.lines(STATUS_LAB_FAILED), [])

    def test_what_a_class_has_started_dies_with_a_killed_run(self):
        self.write("""
            class Stuck(unittest.TestCase):
                def test(self):
                    subprocess.run("exec >pipe; echo started; exec sleep 600", shell=True,
                                   start_new_session=True,
                                   preexec_fn=die_with_parent(signal.SIGKILL))
            """)
        pipe = self.program.parents[1] / "pipe"
        subprocess.run(["mkfifo", pipe], check=True)
        with subprocess.Popen(["timeout", str(PATIENCE), "cat", pipe],
                              stdout=subprocess.PIPE) as reader, \
                subprocess.Popen([self.program], stdout=subprocess.DEVNULL) as run:
            first = reader.stdout.readline()
            run.send_signal(signal.SIGKILL)
        self.assertEqual((first, reader.returncode), (b"started\n", 0))
