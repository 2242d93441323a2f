# SPDX-License-Identifier: GPL-2.0
"""--changes: the disk keeps what was written however a run ends, and says when it cannot."""

import os
import shutil
import signal
from pathlib import Path

from lab import debian, image, kernels
from lab.agent import Timeout
from lab.cluster import Lab
from lab.host import cached, digest, run
from lab.options import Options

from .command import CommandCase, lab, started, with_small_disk

# As much of systemd as the lab needs, which boots in a fraction of the time.
SCRIPTS = {
    "usr/lib/systemd/systemd": "modprobe -a ib_qib ib_umad ib_uverbs; exec sleep inf",
    "usr/bin/systemctl": "echo running",
    "usr/bin/udevadm": "",
}


def system():
    """Return a tree with the guests' usual programs, and the stock kernel."""
    root_disk, kernel = image.root_disk(()), kernels.get("6.12")

    def build(folder):
        tree = folder / "tree"
        run(["fsck.erofs", f"--extract={tree}", root_disk])
        (tree / "usr/lib/modules").rmdir()
        run(["fsck.erofs", f"--extract={tree}/usr/lib/modules", kernel.folder / "modules.img"])
        release, = os.listdir(tree / "usr/lib/modules")
        package, = debian.fetch([f"linux-image-{release}"])
        run(["sh", "-c", 'dpkg-deb --fsys-tarfile "$1" | tar -x -C "$2" ./boot', "sh", package,
             tree])
        for name, script in SCRIPTS.items():
            (tree / name).parent.mkdir(exist_ok=True)
            (tree / name).unlink(missing_ok=True)
            (tree / name).write_text(f"#!/bin/sh\nPATH=/usr/sbin:/usr/bin\n{script}\n")
            (tree / name).chmod(0o755)

    version = digest(str(root_disk), kernel.folder.name, *SCRIPTS.values())
    return cached(f"test-system-{version}", "", build) / "tree"


def writing(name):
    return f"mkdir /{name}; for n in $(seq 15); do echo {name} $n >/{name}/$n; done; echo written; "


class Changes(CommandCase):
    seconds = 45

    def setUp(self):
        super().setUp()
        self.disk = self.folder / "disk"

    def words(self, script, disk=None):
        return ("run", "--nodes", "1", "--ports", "2", "--driver", "qib", "--system", system(),
                "--changes", disk or self.disk, "--", "sh", "-ec", script)

    def make_disk(self, size, files):
        """As the first release made its disks, and with what a guest of it would have left."""
        for name, text in files.items():
            (self.folder / "content" / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / "content" / name).write_text(text)
        run(["mkfs.ext4", "-q", "-d", self.folder / "content", self.disk, size])
        shutil.rmtree(self.folder / "content")

    def test_every_ending_keeps_every_file_on_a_disk_of_the_first_release(self):
        self.make_disk("8G", {"files/etc/hostname": "released\n", "work/work/#1": ""})
        for signum in (signal.SIGTERM, signal.SIGKILL):
            with started(*self.words(writing(signum.name) + "sleep inf")) as child:
                self.await_line(child, b"written\n")
                if signum == signal.SIGTERM:
                    with self.subTest("a second lab"):
                        self.expect(lab(*self.words("true")), 125, "another lab is using it")
                child.send_signal(signum)
                child.wait()
        with self.assertRaises(Timeout), Lab(Options(nodes=1, ports=2, driver="qib",
                                                     system=system(), changes=self.disk)) as guest:
            seen = guest.run("cat /etc/hostname /SIG*/*").stdout
            guest.run(writing("late"))
            guest.run("sleep inf", timeout=0.1)
        seen += run(["e2fsck", "-p", self.disk]) and run(
            ["debugfs", "-f", "-", self.disk], feed="".join(f"cat files/late/{n}\n"
                                                            for n in range(1, 16)))
        self.assertCountEqual(
            [line for line in seen.splitlines() if not line.startswith("debugfs")],
            ["released", *(f"{name} {n}" for name in ("SIGTERM", "SIGKILL", "late")
                           for n in range(1, 16))])

    def test_a_full_disk_in_the_guest(self):
        self.make_disk("32M", {"files/kept": ""})
        self.expect(lab(*self.words("cat /dev/zero >/big")), 125, "the disk of --changes is full")

    def test_a_full_disk_on_the_host(self):
        small = self.folder / "small"
        self.expect(lab(*self.words("head -c 64M /dev/zero >/big", small / "disk"),
                        through=with_small_disk(small, "32M")),
                    125, "disk: no space left on the disk that holds it")
        self.refused("disk: no space left on the disk that holds it",
                     *self.words("true", small / "disk"), through=with_small_disk(small, "1M"))

    def test_a_file_that_is_no_such_disk(self):
        def cut_short():
            self.make_disk("8M", {"files/kept": ""})
            os.truncate(self.disk, 4 << 20)

        for cause, make in (("no disk of changes", lambda: self.disk.write_text("notes\n" * 1000)),
                            ("no disk of changes", self.disk.touch),
                            ("no disk of changes", lambda: self.make_disk("8M", {"home/a": ""})),
                            ("the end of this disk is missing", cut_short)):
            with self.subTest(cause):
                self.disk.unlink(missing_ok=True)
                make()
                before = digest(self.disk)
                self.refused(cause, *self.words("true"))
                self.assertEqual(digest(self.disk), before)
        self.refused("no disk of changes", *self.words("true", Path("/dev/null")))
