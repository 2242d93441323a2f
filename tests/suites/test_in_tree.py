# SPDX-License-Identifier: GPL-2.0
"""make in-tree, what the kernel's build makes of the copy, and the layer for older kernels."""

import fnmatch
import re
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

from lab import kbuild, kernels, programs
from lab.cluster import Lab
from lab.host import PROJECT, cache, make, run
from lab.options import Options

DRIVER = "drivers/infiniband/hw/ipath"
COLLECTION = "drivers/infiniband/ipath"
HOOKED = ("drivers/infiniband/Kconfig", "drivers/infiniband/hw/Makefile",
          "tools/testing/selftests/Makefile", "Documentation/infiniband/index.rst")
HEADERS = re.findall(r"ipath-probe,\w+,([\w/]+\.h),", (PROJECT / "compat/Makefile").read_text())
READ = ("Makefile", "MAINTAINERS", *(f"include/{name}" for name in HEADERS))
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

    def test_the_maintainers_entry_covers_what_is_added(self):
        before = contents(self.tree)
        after = self.place()
        entry, = (entry for entry in after["MAINTAINERS"].split("\n\n") if DRIVER in entry)
        self.assertEqual(after["MAINTAINERS"].replace(f"{entry}\n\n", ""), before["MAINTAINERS"])
        patterns = re.findall(r"(?m)^F:\t(.*)", entry)
        for name in after.keys() - before.keys():
            self.assertTrue(any(fnmatch.fnmatch(name, f"{each}*") for each in patterns), name)

    def test_a_second_run_replaces_the_first(self):
        first = self.place()
        (self.tree / DRIVER / "gone.c").touch()
        self.assertEqual(self.place(), first)

    def test_nothing_of_the_build_out_of_the_tree_is_left(self):
        driver = {name: text for name, text in self.place().items() if name.startswith(DRIVER)}
        self.assertIn(f"{DRIVER}/chip/init.c", driver)
        for name, text in driver.items():
            self.assertNotRegex(text, "LINUX_VERSION|KERNELRELEASE|EXTMOD", name)

    def test_an_older_kernel_gets_the_same_sources_and_the_layer(self):
        placed = self.place()
        self.assertIn(f"{DRIVER}/compat/compat.h", placed)
        self.assertIn("compat/Makefile", placed[f"{DRIVER}/Makefile"])
        for name in set(programs.module_sources()) - {Path("Makefile")}:
            self.assertEqual(placed[f"{DRIVER}/{name}"], (PROJECT / name).read_text(), name)

    def test_the_newest_headers_get_no_layer_whatever_the_version(self):
        self.place()
        newest, = kernels.get("latest").build.parent.glob("*-common/include")
        for name in HEADERS:
            shutil.copy(newest / name, self.tree / "include" / name)
        driver = {name: text for name, text in self.place().items() if name.startswith(DRIVER)}
        self.assertIn(f"{DRIVER}/ipath_cq.c", driver)
        for name, text in driver.items():
            self.assertNotRegex(name + text, r"\bcompat\b|IPATH_LACKS", name)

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


class Backports(unittest.TestCase):
    """Builds against 6.12's headers, after giving them some of what later kernels have."""

    seconds = 15

    def setUp(self):
        # Beside the cached headers, so that the copy can be hard links.
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory(dir=cache())))
        kernel = kernels.get("6.12")
        run(["cp", "-al", kernel.folder / "root", self.folder])
        self.build = self.folder / "root/usr/src" / kernel.build.name
        self.replace(self.build / "Makefile", str(kernel.folder), str(self.folder))
        programs.copy_module_sources(self.folder / "driver")

    def replace(self, file, old, new):
        text = file.read_text()
        self.assertIn(old, text)
        file.unlink()
        file.write_text(text.replace(old, new))

    def test_each_feature_is_followed_by_itself(self):
        rdma, = self.build.parent.glob("*-common/include/rdma")
        self.replace(rdma / "ib_umem.h", "ib_umem_get(", "ib_umem_get_va(")
        # The new name, but still with a signed size.
        self.replace(rdma / "ib_verbs.h", "(*resize_cq)", "(*resize_user_cq)")
        self.replace(rdma / "ib_verbs.h", "struct ib_umem_odp;",
                     "struct ib_umem_odp; struct ib_dmah;")
        self.replace(rdma / "ib_verbs.h", "u64 virt_addr, int mr_access_flags,",
                     "u64 virt_addr, int mr_access_flags, struct ib_dmah *dmah,")
        self.assertEqual(make("-C", self.build, f"M={self.folder / 'driver'}",
                              "CONFIG_INFINIBAND_IPATH=m", "verbs/device.o", "verbs/mr.o"), "")
        self.assertIn(" U ib_umem_get_va\n", run(["nm", self.folder / "driver/verbs/mr.o"]))


class Building:
    seconds = 900
    long = True
    latest = False

    @classmethod
    def setUpClass(cls):
        # Beside the cached source, so that the copy can be hard links.
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory(dir=cache())))
        cls.tree = cls.folder / "linux"
        run(["cp", "-al", kbuild.source(cls.latest), cls.tree])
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

    def test_run_kselftest(self):
        installed = self.folder / "kselftest"
        make("-C", self.tree / "tools/testing/selftests", f"TARGETS={COLLECTION}",
             "FORCE_TARGETS=1", f"INSTALL_PATH={installed}", "install")
        count = len(list(PROJECT.glob("tests/selftests/test_*.c")))
        script = f"{installed}/run_kselftest.sh"
        with Lab(Options(nodes=1, ports=2, shares=(installed,))) as lab:
            ran = lab.run([script, "--test", f"{COLLECTION}:test_atomics"])
            self.assertRegex(ran.stdout, r"# Totals: pass:[1-9]\d* fail:0 xfail:0 xpass:0 skip:0")
            self.assertRegex(ran.stdout, rf"(?m)^ok 1 selftests: {COLLECTION}: test_atomics$")
            for change in ("rmmod ib_ipath",
                           "modprobe rdma_rxe; rdma link add rxe0 type rxe netdev eth0"):
                ran = lab.run(f"{change}; {script}")
                verdicts = re.findall(r"(?m)^(?:not )?ok .*", ran.stdout)
                self.assertEqual(len(verdicts), count, ran)
                for verdict in verdicts:
                    self.assertRegex(verdict, "^ok .* # SKIP$")


class BuildingIn612(Building, unittest.TestCase):
    def test_clang(self):
        self.build("clang", "CC=clang")

    def test_arm64(self):
        product = self.build("arm64", "ARCH=arm64", "CROSS_COMPILE=aarch64-linux-gnu-", forms="m")
        self.assertIn("AArch64", run(["readelf", "--file-header", product]))

    def test_the_manual_needs_no_configuration_of_ours(self):
        self.assertEqual(run(["/usr/bin/python3", "-m", "sphinx", "-q", "-W", "-C", "-b", "dummy",
                              self.tree / "Documentation/infiniband/ipath", self.folder / "html"]),
                         "")


class BuildingInLatest(Building, unittest.TestCase):
    seconds = 500
    latest = True

    def test_checkpatch(self):
        files = sorted(file.relative_to(self.tree) for file in (self.tree / DRIVER).rglob("*")
                       if file.is_file())
        self.assertIn(Path(DRIVER, "ipath_qp.c"), files)
        self.assertEqual(run(["perl", "scripts/checkpatch.pl", "--strict", "--quiet", "--terse",
                              "--no-summary", "--show-types", "--file", *files], cwd=self.tree), "")

    def test_sparse(self):
        # Debian's sparse lacks two built-ins that the headers use. A comma drops qualifiers.
        checker = self.folder / "sparse"
        checker.write_text("#!/bin/sh\nexec sparse '-D__builtin_strlen(s)=(sizeof(s) - 1)' "
                           "'-D__typeof_unqual__(x)=__typeof__(((void)0, (x)))' \"$@\"\n")
        checker.chmod(0o755)
        self.build("checked", forms="m")
        words = ("-C", self.tree, f"O={self.folder / 'checked'}", "W=1", "C=2", f"CHECK={checker}")
        # That remark is on the kernel's own header, and any file that includes it gets it.
        self.assertEqual(re.sub(r".*note: in included file:\n"
                                r".*/rvt-abi.h:.*array of flexible structures\n", "",
                                make(*words, f"{DRIVER}/")), "")

        # Sparse gives up on a file, and the build on sparse, without failing.
        planted = self.tree / DRIVER / "planted.c"
        self.addCleanup(planted.unlink)
        planted.write_text('#include "ipath_qp.h"\nu32 order(__be32 psn);\n'
                           "u32 order(__be32 psn) { return psn; }\n")
        self.assertIn("restricted __be32", make(*words, f"{DRIVER}/planted.o"))

    def test_the_copy_has_no_layer_for_older_kernels(self):
        self.assertIn("ib_ipath-y", (self.tree / DRIVER / "Makefile").read_text())
        for name, text in contents(self.tree / DRIVER).items():
            self.assertNotRegex(name + text, r"\bcompat\b|IPATH_LACKS", name)
