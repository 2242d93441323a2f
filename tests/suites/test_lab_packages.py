# SPDX-License-Identifier: GPL-2.0
"""--package gives what installing would, for Debian's packages and for a file."""

import os

from lab import packages
from lab.host import LabError, run
from lab.options import Options

from .command import PLAIN, CommandCase, lab

POSTINST = """
adduser --quiet --system --group greeter
install -d -o greeter -g greeter /var/lib/greeter
update-alternatives --quiet --install /usr/bin/greet greet /usr/bin/greeter 10
rm /usr/share/greeter/obsolete
"""


class PackageCase(CommandCase):
    def deb(self, file, architecture="all", depends="libc6", text="greetings", **scripts):
        tree = self.folder / "tree"
        files = {"DEBIAN/control": f"Package: greeter\nVersion: 1\nArchitecture: {architecture}\n"
                                   f"Depends: {depends}\nMaintainer: A <a@example.org>\n"
                                   "Description: a test\n",
                 "usr/bin/greeter": f"#!/bin/sh\necho {text}\n", "usr/share/greeter/obsolete": "",
                 **{f"DEBIAN/{name}": f"#!/bin/sh -e\n{body}\n" for name, body in scripts.items()}}
        for name, content in files.items():
            (tree / name).parent.mkdir(parents=True, exist_ok=True)
            (tree / name).write_text(content)
        run(["chmod", "-R", "755", tree])
        (tree / "usr/bin/greeter").chmod(0o2755)
        # With fixed times the file is the same at each run, and the cache keeps one disk for it.
        for path in (tree, *tree.rglob("*")):
            os.utime(path, (0, 0))
        run(["env", "SOURCE_DATE_EPOCH=1", "dpkg-deb", "--root-owner-group", "--build", tree,
             self.folder / file])
        return file


class BadFiles(PackageCase):
    def test_they_are_refused_at_once(self):
        (self.folder / "notes.deb").write_text("notes")
        for cause, files in (("absent.deb: no such file", ["absent.deb"]),
                             ("notes.deb: this is no Debian package", ["notes.deb"]),
                             ("it is for arm64", [self.deb("arm.deb", "arm64")]),
                             ("a.deb holds the same", [self.deb("a.deb"), self.deb("b.deb")])):
            with self.subTest(cause):
                self.refused(cause, "run", *(f"--package={file}" for file in files), "--", "true",
                             cwd=self.folder)


class OddFiles(PackageCase):
    seconds = 40
    long = True

    def build(self, name, depends="libc6"):
        control = self.folder / name / "DEBIAN/control"
        control.parent.mkdir(parents=True)
        control.write_text(f"Package: {name}\nVersion: 1\nArchitecture: all\nDepends: {depends}\n"
                           "Maintainer: A <a@example.org>\nDescription: a test\n")
        run(["dpkg-deb", "--root-owner-group", "--build", name], cwd=self.folder)
        return str(self.folder / f"{name}.deb")

    def put(self, name):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).touch()
        return self.folder / name

    def unpack(self, *files):
        root = self.folder / "cache/root"
        root.mkdir(parents=True)
        packages.unpack([], files, root, None)
        return root

    def test_no_link_leads_the_unpacking_to_the_host(self):
        own = self.put("own/file")
        own.write_text("mine")
        self.put("aa/opt/other").with_name("conf").symlink_to(own.parent)
        self.put("zz/opt/conf/file")
        with self.assertRaisesRegex(LabError, "/opt/conf lies behind a link"):
            self.unpack(self.build("aa"), self.build("zz", "aa"))
        self.assertEqual(own.read_text(), "mine")

    def test_a_masked_file_and_a_closed_folder(self):
        self.put("aa/etc/systemd/network/99-default.link")
        closed = self.put("aa/opt/closed/file").parent
        closed.chmod(0o555)
        self.addCleanup(closed.chmod, 0o755)
        root = self.unpack(self.build("aa"))
        self.assertEqual(os.readlink(root / "etc/systemd/network/99-default.link"), "/dev/null")
        self.assertEqual((root / "opt/closed").stat().st_mode & 0o777, 0o755)
        self.assertIn("0:0 555 /opt/closed\n", (root / packages.PLAN / "owners").read_text())


class Installing(PackageCase):
    options = Options(nodes=1, driver="rxe")
    seconds = 150
    long = True

    def test_a_file_with_its_scripts_and_what_it_depends_on(self):
        file = self.deb("my greeter=1.deb", depends="adduser, dbus, python3-numpy",
                        preinst="echo $1 >/etc/greeter", postinst=POSTINST)
        script = """greet; cat /etc/greeter; stat -c %U:%G /var/lib/greeter
            stat -c %a /usr/bin/greeter; ls /usr/share/greeter; readlink /var/run
            python3 -c 'import numpy; print(numpy.ones(3) @ numpy.ones(3))'
            setpriv --reuid greeter dbus-send --system --print-reply=literal \
                --dest=org.freedesktop.DBus / org.freedesktop.DBus.GetId | grep -cE '[0-9a-f]{32}'
            pgrep -c udevd || cp /etc/machine-id id$NODE"""
        result = lab("run", "--driver", "rxe", "--package", file, "--", "sh", "-ec", script,
                     cwd=self.folder, umask=0o077)
        self.expect(result, 0)
        self.assertEqual([line[7:] for line in result.stdout.splitlines() if line[:5] == "node1"],
                         ["greetings", "install", "greeter:greeter", "2755", "/run", "3.0", "1",
                          "0"])
        self.assertEqual(len({(self.folder / f"id{node}").read_text() for node in (0, 1)}), 2)

    def test_a_script_that_fails_is_named_and_a_mended_file_is_noticed(self):
        words = ("run", *PLAIN, "--package", "greeter.deb", "--", "greeter")
        self.deb("greeter.deb", postinst="echo no licence; exit 1")
        result = lab(*words, cwd=self.folder)
        self.expect(result, 125, "--package: a maintainer script of greeter failed")
        self.assertIn("\nno licence\n", result.stderr)
        self.deb("greeter.deb", text="mended", postinst="")
        self.assertEqual(lab(*words, cwd=self.folder).stdout, "mended\n")

    def test_a_dependency_that_debian_lacks(self):
        result = lab("run", *PLAIN, "--package", self.deb("a.deb", depends="no-such-package"), "--",
                     "true", cwd=self.folder)
        self.expect(result, 125)
        self.assertIn("Depends: no-such-package", result.stderr)

    def test_on_debian_13(self):
        result = lab("run", *PLAIN, "--release", "13", "--package", "dbus", "--package", "udev",
                     "--", "sh", "-ec", "id -un messagebus; udevadm settle; pgrep -c dbus-daemon")
        self.expect(result, 0)
        self.assertEqual(result.stdout, "messagebus\n1\n")
