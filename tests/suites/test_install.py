# SPDX-License-Identifier: GPL-2.0
"""The packages and make install, and what a clean system does with them."""

import re
import subprocess
import tempfile
import unittest
from pathlib import Path

from lab import perftest
from lab.cluster import Lab
from lab.host import PROJECT, digest, run
from lab.options import Options
from lab.programs import copy_module_sources

from . import trees
from .base import LabCase

# DKMS compiles the driver under emulation.
BUILD_DEADLINE = 7200


def files(folder):
    return {str(file.relative_to(folder)) for file in folder.rglob("*") if not file.is_dir()}


class FolderCase(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))


class Packages(FolderCase):
    seconds = 20

    def test_both_build_and_lintian_has_no_remark(self):
        run([PROJECT / "tools" / "make-deb", self.folder])
        packages = sorted(self.folder.iterdir())
        version = re.search(r'_VERSION="(.*)"', (PROJECT / "packaging/dkms.conf").read_text())
        self.assertEqual([package.name.split("_")[:2] for package in packages],
                         [["ib-ipath-dkms", version[1]], ["ipath-lab", version[1]]])
        verdict = subprocess.run(["lintian", "--no-cfg", "--display-info", "--pedantic", *packages],
                                 capture_output=True, text=True)
        self.assertEqual((verdict.returncode, verdict.stdout), (0, ""), verdict.stderr)

    def test_each_holds_every_source_of_the_driver(self):
        wanted = self.folder / "wanted"
        copy_module_sources(wanted)
        run([PROJECT / "tools" / "make-deb", self.folder])
        for package, place in (("ib-ipath-dkms", "src/ib-ipath-*"),
                               ("ipath-lab", "share/ipath-lab")):
            run(["dpkg-deb", "-x", *self.folder.glob(f"{package}_*.deb"), self.folder / package])
            copy, = (self.folder / package / "usr").glob(place)
            self.assertEqual({name for name in files(wanted) if not (copy / name).exists()}, set())


class MakeInstall(FolderCase):
    def setUp(self):
        super().setUp()
        self.root = self.folder / "a root"
        self.make("install")

    def make(self, target):
        run(["make", target, f"DESTDIR={self.root}", "PREFIX=/opt/ib"], cwd=PROJECT)

    def test_dkms_and_the_lab_get_every_source_of_the_driver(self):
        wanted = self.folder / "wanted"
        copy_module_sources(wanted)
        for copy in (*self.root.glob("usr/src/ib-ipath-*"), self.root / "opt/ib/share/ipath-lab"):
            for name in files(wanted):
                self.assertEqual(digest(copy / name), digest(wanted / name), name)
        self.assertEqual(len(list(self.root.glob("usr/src/*/dkms.conf"))), 1)

    def test_each_program_runs_and_its_page_has_every_option(self):
        prefix = self.root / "opt/ib"
        self.assertEqual(files(prefix / "bin"), {"ipath-diag", "ipath-lab", "ipath-report"})
        for program in (prefix / "bin").iterdir():
            usage = run([program, "--help"], cwd=self.folder)
            self.assertIn(f"usage: {program.name}", usage)
            page = (prefix / "share/man/man1" / f"{program.name}.1").read_text().replace("\\-", "-")
            for option in re.findall(r"--\w[\w-]*", usage):
                self.assertIn(option, page)

    def test_uninstall_leaves_no_file(self):
        self.make("uninstall")
        self.assertEqual(files(self.root), set())


class Report(LabCase):
    options = Options(nodes=1, ports=2, ipoib=False)

    def test_with_and_without_the_driver(self):
        report = self.sh(["tools/ipath-report"])
        for wanted in ("DRIVER=ib_ipath", "==== 1 cards", "state:4: ACTIVE", "port_xmit_data:",
                       "retransmits:", "icrc_errors:", "bus_stalls:", "serial:MODEL",
                       "loss_override:auto", "brightness:0", "link up, 4X QDR",
                       "(lspci is not installed)", "Linux version"):
            self.assertIn(wanted, report)
        report = self.sh("rmmod ib_ipath; tools/ipath-report")
        self.assertNotIn("DRIVER=ib_ipath", report)
        for wanted in ("==== 1 cards", "Linux version"):
            self.assertIn(wanted, report)


class Dkms:
    """A clean system, with its own kernel, systemd and udev. Each lab is one boot of it."""

    seconds = 1200
    long = True
    packages = ("linux-image-amd64", "linux-headers-amd64", "dkms", "systemd", "udev", "rdma-core",
                "ibverbs-providers", "iproute2", "opensm", "perftest")

    def boot(self, system, driver, then):
        """See that a driver has the card and works with no command from us, then run one."""
        with Lab(Options(nodes=1, ports=2, driver=driver, system=system, shares=(self.folder,),
                         changes=self.folder / "changes.img")) as self.lab:
            found = self.sh("cd /sys/class/infiniband/*; readlink device/driver; "
                            "cat ports/*/state; ls device/net /dev/infiniband")
            self.assertIn(f"/ib_{driver}\n4: ACTIVE\n4: ACTIVE\n", found)
            self.assertIn("rdma_cm", found)
            self.assertRegex(found, r"device/net:\nib\S+\nib\S+\n")

            words = ["ib_write_bw", *perftest.OPTIONS, "-n", "50"]
            server = self.lab.start([*words, "-i", "1"])
            self.sh(["ipath-listening"])
            self.assertRegex(self.sh([*words, "-i", "2", "localhost"]), r"(?m)^ 65536 +50 ")
            self.assertEqual(server.wait(), 0, server)
            return self.sh(then)

    def sh(self, command):
        job = self.lab.run(command, timeout=BUILD_DEADLINE)
        self.assertEqual(job.status, 0, job)
        return job.stdout

    def test_installing_choosing_and_removing(self):
        run([PROJECT / "tools" / "make-deb", self.folder])
        choice = "/etc/modprobe.d/ib-ipath.conf"
        with trees.tree(self.release, *self.packages) as tree:
            # The subnet manager is the lab's to start.
            tree.sh("systemctl mask opensm")
            system = tree.readable()
            self.boot(system, "qib", f"dpkg --install {self.folder}/ib-ipath-dkms_*.deb")
            report = self.boot(system, "ipath", f"ipath-report; echo blacklist ib_ipath >{choice}")
            self.assertRegex(report, r"(?m)^ib-ipath/.*: installed")
            self.boot(system, "qib", f"rm {choice}; dpkg --remove ib-ipath-dkms")
            self.assertEqual(self.boot(system, "qib", "find /usr/lib/ -name '*ib[-_]ipath*'"), "")


class DkmsOnDebian12(Dkms, FolderCase):
    release = "12"


class DkmsOnDebian13(Dkms, FolderCase):
    release = "13"


class OrdinaryUser(unittest.TestCase):
    """Each starts with an empty cache, on a host that has only what the package depends on."""

    seconds = 600
    long = True

    def latency(self, tree, command):
        output = tree.sh(f"useradd --create-home user; su --login --command '{command}' user")
        self.assertRegex(output, r"(?m)^node1:  2 +1000 ")

    def test_the_package_on_debian_12(self):
        with trees.tree("12") as tree:
            tree.install("ipath-lab")
            self.latency(tree, "ipath-lab pair -- ib_send_lat")

    def test_the_package_on_debian_13_with_both_drivers(self):
        with trees.tree("13", "passwd") as tree:
            tree.install("ipath-lab")
            self.latency(tree, "ipath-lab pair -- ib_send_lat >/dev/null && "
                               "ipath-lab pair --driver ipath,qib -- ib_send_lat")

    def test_a_clone(self):
        with trees.tree("12", "git") as tree:
            run(["git", "clone", "--bare", "--no-local", PROJECT, tree.root / "tmp/ib_ipath.git"])
            tree.sh("git config --system safe.directory /tmp/ib_ipath.git; "
                    "git -C /tmp/ib_ipath.git show HEAD:tools/host-setup | sh -es -- --lab")
            self.latency(tree, "git clone file:///tmp/ib_ipath.git && mkdir work && cd work && "
                               "../ib_ipath/tools/ipath-lab pair -- ib_send_lat")


class Debian13Guests(LabCase):
    options = Options(release="13")
    long = True

    def test_its_rdma_core_and_perftest(self):
        self.assertRegex(self.sh("cat /etc/debian_version"), r"^13\.")
        self.pingpong("rc")
        self.assertEqual(self.perftest("ib_write_bw", "-n", "50"), [(65536, 50)])
