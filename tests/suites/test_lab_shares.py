# SPDX-License-Identifier: GPL-2.0
"""What guests write in a shared folder reaches the host, on both kinds of 9p."""

import contextlib
import dataclasses
import os
import shlex
import signal
import tempfile
from pathlib import Path

from lab.agent import Timeout
from lab.cluster import Lab
from lab.host import PROJECT
from lab.options import Options

from .base import LabCase
from .command import PLAIN, CommandCase, lab, started, with_small_disk

# It keeps a log open, and a map with a store in it.
WRITER = shlex.join(["python3", "-c", """
import mmap, os, signal
log = os.open("log", os.O_WRONLY | os.O_CREAT)
os.write(log, b"accepted")
mapped = os.open("mapped", os.O_RDWR | os.O_CREAT)
os.ftruncate(mapped, 6)
memory = mmap.mmap(mapped, 0)
memory[:] = b"stored"
print("written", flush=True)
signal.pause()
"""])


class TwoNodes:
    seconds = 15

    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory(dir=PROJECT / "build")))
        self.enter = f"cd {shlex.quote(str(self.folder.relative_to(PROJECT)))}; "

    def test_appends_are_all_kept_and_whole(self):
        # Each node has the file open before the other writes. Some lines cross a page's end.
        script = (self.enter + "exec 3>>held; touch ready$NODE; "
                  "until [ -e ready0 ] && [ -e ready1 ]; do sleep 0.01; done; "
                  "for n in $(seq -f %060.0f 200); do echo $NODE $n >>reopened; echo $NODE $n >&3; "
                  "done")
        self.succeed([self.lab.start(script, node) for node in (0, 1)])
        for name in ("held", "reopened"):
            lines = (self.folder / name).read_text().splitlines()
            self.assertEqual(len(lines), 400, name)
            self.assertCountEqual(lines, [f"{node} {n:060}" for node in (0, 1)
                                          for n in range(1, 201)])

    def test_an_open_file_shows_what_another_node_adds(self):
        (self.folder / "growing").write_text("first\n")
        reader = self.lab.start(self.enter + "exec 3<growing; cat <&3; read _; cat <&3", feed=True)
        self.wait_until(lambda: reader.stdout or reader.ended, "the first line is read")
        self.sh(self.enter + "echo second >>growing", node=1)
        reader.feed(b"\n")
        self.succeed([reader])
        self.assertEqual(reader.stdout, "first\nsecond\n")

    def test_the_kernel_reads_a_large_file(self):
        (self.folder / "junk.ko").write_bytes(b"x" * (5 << 20))
        job = self.lab.run(self.enter + "insmod junk.ko")
        self.assertIn("Invalid module format", job.stderr)
        self.assertEqual(self.sh(self.enter + "ls"), "junk.ko\n")

    def test_programs_maps_and_names(self):
        self.sh(self.enter + "python3 $OLDPWD/tests/suites/guest_shares.py")
        self.assertEqual((self.folder / "mapped").read_bytes()[4999:5002], b"asa")


class TwoNodesOn612(TwoNodes, LabCase):
    options = Options(driver="rxe")


class TwoNodesOn61(TwoNodes, LabCase):
    options = Options(driver="rxe", kernel="6.1")
    long = True


class TwoNodesOnLatest(TwoNodes, LabCase):
    options = Options(driver="rxe", kernel="latest")


class Endings:
    def expect_files(self):
        self.assertEqual([(self.folder / name).read_bytes() for name in ("log", "mapped")],
                         [b"accepted", b"stored"])

    def test_a_full_disk_and_a_job_in_the_background(self):
        script = ("head -c 3M /dev/zero >/tmp/big; cp /tmp/big small; echo cp: $?; "
                  f"mkfifo /tmp/fifo; {WRITER} >/tmp/fifo & head -n 1 /tmp/fifo")
        result = lab("run", *PLAIN, "--kernel", self.options.kernel, "--", "sh", "-c", script,
                     cwd=self.folder, through=with_small_disk(self.folder / "small", "1M"))
        with self.subTest("the full disk"):
            self.expect(result, 0, "No space left on device")
            self.assertEqual(result.stdout, "cp: 1\nwritten\n")
        with self.subTest("the job"):
            self.expect_files()


class EndingsOn612(Endings, CommandCase):
    options = Options(driver="rxe", nodes=1)
    seconds = 20

    def test_a_time_out(self):
        with contextlib.chdir(self.folder), self.assertRaises(Timeout), Lab(self.options) as guests:
            job = guests.start(f"{WRITER} & wait")
            self.wait_until(lambda: job.stdout or job.ended, "the files are written")
            raise Timeout()
        self.expect_files()

    def test_a_signal(self):
        with started("run", *PLAIN, "--", "sh", "-c", f"setsid {WRITER} & wait",
                     cwd=self.folder) as child:
            self.await_line(child, b"written\n")
            # timeout(1) signals its child, and then its process group. The kernel may choose any
            # thread for that, and prefers the one that is named.
            thread = max({*map(int, os.listdir(f"/proc/{child.pid}/task"))} - {child.pid})
            os.kill(thread, signal.SIGHUP)
            with contextlib.suppress(ProcessLookupError):
                os.kill(thread, signal.SIGTERM)
            self.assertIn(child.wait() - 128, (signal.SIGHUP, signal.SIGTERM))
        self.expect_files()

    def test_a_lab_that_is_killed_leaves_the_log_and_its_own(self):
        console = self.folder / "logs" / "node0.console"
        with started("run", *PLAIN, "--logs", "logs", "--", "sh", "-c",
                     f"echo '<4>last words' >/dev/kmsg; {WRITER}", cwd=self.folder) as child:
            self.await_line(child, b"written\n")
            self.assertEqual((self.folder / "log").read_bytes(), b"accepted")
            self.wait_until(lambda: console.exists() and b"last words" in console.read_bytes(),
                            "the console has been copied")
        self.assertEqual(console.read_bytes().count(b"last words"), 1)


class EndingsOn61(Endings, CommandCase):
    options = dataclasses.replace(EndingsOn612.options, kernel="6.1")
    seconds = 5
    long = True
