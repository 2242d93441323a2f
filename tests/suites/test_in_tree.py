# SPDX-License-Identifier: GPL-2.0
"""make in-tree, and what the kernel's build makes of the copy."""

import re
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

from lab import kbuild
from lab.cluster import Lab
from lab.host import PROJECT, cache, make, run
from lab.options import Options

DRIVER = "drivers/infiniband/hw/ipath"
COLLECTION = "drivers/infiniband/ipath"
HOOKED = ("drivers/infiniband/Kconfig", "drivers/infiniband/hw/Makefile",
          "tools/testing/selftests/Makefile", "Documentation/infiniband/index.rst")
READ = ("Makefile", "include/rdma/ib_umem.h", "include/rdma/ib_verbs.h", "include/linux/hrtimer.h",
        "include/linux/workqueue.h")
NEEDED = ("64BIT", "SMP", "MODULES", "PCI", "PCI_MSI", "NET", "INET", "KUNIT", "INFINIBAND",
          "INFINIBAND_USER_ACCESS")


def in_tree(tree):
    return subprocess.run(["make", "-s", "in-tree", f"KSRC={tree}"], cwd=PROJECT,
                          capture_output=True, text=True)


def contents(tree):
    return {str(file.relative_to(tree)): file.read_text()
            for file in tree.rglob("*") if file.is_file()}


class Placing(unittest.TestCase):
    """On those few files of the kernel's that make in-tree looks at."""

    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.tree = self.folder / "a tree"
        for name in (*HOOKED, *READ):
            (self.tree / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(kbuild.excerpt(*HOOKED, *READ) / name, self.tree / name)

    def place(self):
        result = in_tree(self.tree)
        self.assertEqual(result.returncode, 0, result.stderr)
        return contents(self.tree)

    def test_it_adds_one_line_to_each_list_and_spares_linked_files(self):
        before = contents(self.tree)
        run(["cp", "-al", self.tree, self.folder / "twin"])
        after = self.place()
        for name in HOOKED:
            self.assertEqual([line for line in after[name].splitlines() if "ipath" not in line],
                             before[name].splitlines())
            self.assertEqual(after[name].count("\n"), before[name].count("\n") + 1)
        self.assertEqual(contents(self.folder / "twin"), before)

    def test_a_second_run_replaces_the_first(self):
        first = self.place()
        (self.tree / DRIVER / "gone.c").touch()
        self.assertEqual(self.place(), first)

    def test_nothing_of_the_build_out_of_the_tree_is_left(self):
        driver = {name: text for name, text in self.place().items() if name.startswith(DRIVER)}
        self.assertIn(f"{DRIVER}/chip/init.c", driver)
        for name, text in driver.items():
            self.assertNotRegex(name + text, "ipath_compat|LINUX_VERSION|KERNELRELEASE|EXTMOD|"
                                             "ipath_cq_request|ipath_cq_udata", name)

    def test_a_newer_kernel_gets_the_newer_names(self):
        newer = {"rdma/ib_umem.h": ("ib_umem_get_va",), "linux/hrtimer.h": ("hrtimer_setup",),
                 "rdma/ib_verbs.h": ("resize_user_cq", "ib_dmah"),
                 "linux/workqueue.h": ("system_dfl_wq",)}
        for header, names in newer.items():
            (self.tree / "include" / header).write_text(" ".join(names))
        driver = "".join(text for name, text in self.place().items() if name.startswith(DRIVER))
        self.assertEqual([name for names in newer.values() for name in names if name not in driver],
                         [])
        self.assertEqual(re.findall(r"hrtimer_init|del_timer|from_timer|system_unbound_wq", driver),
                         [])

    def test_a_refusal_changes_nothing(self):
        (self.tree / HOOKED[-1]).write_text("empty\n")
        before = contents(self.tree)
        for tree, cause in (("", "not the top folder"), (self.folder, "not the top folder"),
                            (self.tree, "has no line")):
            result = in_tree(tree)
            self.assertNotEqual(result.returncode, 0)
            self.assertIn(cause, result.stderr)
        self.assertEqual(contents(self.tree), before)
        (self.tree / "Makefile").write_text("VERSION = 6\nPATCHLEVEL = 1\n")
        self.assertIn("older than Linux 6.12", in_tree(self.tree).stderr)


class Building(unittest.TestCase):
    seconds = 900
    long = True

    @classmethod
    def setUpClass(cls):
        # Beside the cached source, so that the copy can be hard links.
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory(dir=cache())))
        cls.tree = cls.folder / "linux"
        run(["cp", "-al", kbuild.source(), cls.tree])
        run(["make", "in-tree", f"KSRC={cls.tree}"], cwd=PROJECT)

    def build(self, name, *words, forms="my"):
        """Build the driver's folder as a module and built in. W=1 must have nothing to say."""
        output = self.folder / name
        words = ("-C", self.tree, f"O={output}", *words)
        make(*words, "tinyconfig")
        for form in forms:
            wanted = dict.fromkeys(NEEDED, "y") | {
                "INFINIBAND_IPATH": form, "INFINIBAND_IPATH_KUNIT_TEST": form,
                "INFINIBAND_IPATH_VERBS_TEST": "m",
                # The default of a 64-bit kernel. tinyconfig has left that of a 32-bit one.
                "FRAME_WARN": "2048"}
            with open(output / ".config", "a") as config:
                config.writelines(f"CONFIG_{name}={value}\n" for name, value in wanted.items())
            make(*words, "olddefconfig")
            options = kbuild.parse_config((output / ".config").read_text())
            self.assertEqual({name: options.get(name) for name in wanted}, wanted)
            make(*words, "W=1", "prepare")
            self.assertEqual(make(*words, "W=1", f"{DRIVER}/"), "")

            product = output / DRIVER / ("ib_ipath.o" if form == "m" else "built-in.a")
            listing = run(["nm", "--extern-only", "--defined-only", product])
            symbols = re.findall(r"(?m)^\w+ \w (\S+)$", listing)
            self.assertIn("ipath_post_send", symbols)
            # Built in, our names share one space with the whole kernel's.
            self.assertEqual([name for name in symbols if form == "y"
                              and not re.search("ipath_|^tested_", name)], [])
        return product

    def test_gcc(self):
        self.build("gcc")
        # Only linking shows that Kconfig asks for all that the driver calls.
        make("-C", self.tree, f"O={self.folder / 'gcc'}", "vmlinux")
        self.assertIn(" T ipath_post_send\n", run(["nm", self.folder / "gcc/vmlinux"]))

    def test_clang(self):
        self.build("clang", "CC=clang")

    def test_arm64(self):
        product = self.build("arm64", "ARCH=arm64", "CROSS_COMPILE=aarch64-linux-gnu-", forms="m")
        self.assertIn("AArch64", run(["readelf", "--file-header", product]))

    def test_the_manual_needs_no_configuration_of_ours(self):
        self.assertEqual(run(["/usr/bin/python3", "-m", "sphinx", "-q", "-W", "-C", "-b", "dummy",
                              self.tree / "Documentation/infiniband/ipath", self.folder / "html"]),
                         "")

    def test_run_kselftest(self):
        installed = self.folder / "kselftest"
        make("-C", self.tree / "tools/testing/selftests", f"TARGETS={COLLECTION}",
             "FORCE_TARGETS=1", f"INSTALL_PATH={installed}", "install")
        programs = len(list(PROJECT.glob("tests/selftests/test_*.c")))
        script = f"{installed}/run_kselftest.sh"
        with Lab(Options(nodes=1, ports=2, shares=(installed,))) as lab:
            ran = lab.run([script, "--test", f"{COLLECTION}:test_atomics"])
            self.assertRegex(ran.stdout, r"# Totals: pass:[1-9]\d* fail:0 xfail:0 xpass:0 skip:0")
            self.assertRegex(ran.stdout, rf"(?m)^ok 1 selftests: {COLLECTION}: test_atomics$")
            for change in ("rmmod ib_ipath",
                           "modprobe rdma_rxe; rdma link add rxe0 type rxe netdev eth0"):
                ran = lab.run(f"{change}; {script}")
                verdicts = re.findall(r"(?m)^(?:not )?ok .*", ran.stdout)
                self.assertEqual(len(verdicts), programs, ran)
                for verdict in verdicts:
                    self.assertRegex(verdict, "^ok .* # SKIP$")
