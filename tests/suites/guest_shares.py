# SPDX-License-Identifier: GPL-2.0
"""Runs in a guest, in an empty shared folder: what programs expect of a file system."""

import fcntl
import mmap
import os
import shutil
import sqlite3
import stat
import subprocess
import tempfile
import unittest
from pathlib import Path


class Files(unittest.TestCase):
    def test_a_program_runs(self):
        shutil.copy("/usr/bin/echo", "echo")
        self.assertEqual(subprocess.check_output(["./echo", "runs"]), b"runs\n")

    def test_maps_agree_with_reads_and_writes(self):
        Path("mapped").write_bytes(b"a" * 10000)
        with open("mapped", "r+b", buffering=0) as file:
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY) as private:
                private[:1] = b"p"
            with mmap.mmap(file.fileno(), 0) as shared:
                shared[5000:5001] = b"s"
                shared.flush()
                os.pwrite(file.fileno(), b"w", 9999)
                self.assertEqual(shared[9999:], b"w")
        with open("mapped", "rb") as file, \
                mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as seen:
            self.assertEqual(seen[:], b"a" * 5000 + b"s" + b"a" * 4998 + b"w")

    def test_sqlite_with_its_shared_map(self):
        first, second = sqlite3.connect("base"), sqlite3.connect("base")
        first.executescript("pragma journal_mode=wal; create table t(n); insert into t values(7)")
        self.assertEqual(second.execute("select n from t").fetchall(), [(7,)])
        first.close()
        second.close()

    def test_names(self):
        os.makedirs("old/inner")
        with open("old/inner/file", "w") as file:
            os.rename("old", "new")
            file.write("text")
        os.link("new/inner/file", "hard")
        os.symlink("new/inner", "soft")
        Path("other").write_text("other")
        os.replace("other", "hard")
        self.assertEqual((Path("soft/file").read_text(), Path("hard").read_text()),
                         ("text", "other"))
        shutil.rmtree("new")
        self.assertEqual((os.readlink("soft"), os.path.exists("soft")), ("new/inner", False))

    def test_attributes(self):
        Path("plain").write_text("0123456789")
        os.truncate("plain", 4)
        os.chmod("plain", 0o640)
        os.utime("plain", (1000, 2000))
        found = os.stat("plain")
        self.assertEqual((found.st_size, found.st_mode, found.st_mtime),
                         (4, stat.S_IFREG | 0o640, 2000))
        self.assertRaises(FileExistsError, open, "plain", "x")

    def test_a_long_listing(self):
        names = {f"{number}" + "n" * (number * 3) for number in range(60)}
        os.mkdir("many")
        for name in names:
            Path("many", name).touch()
        self.assertCountEqual(os.listdir("many"), names)

    def test_a_file_without_a_name(self):
        with tempfile.TemporaryDirectory(dir=".") as folder, \
                tempfile.TemporaryFile(dir=folder) as file:
            file.write(b"kept")
            file.seek(0)
            self.assertEqual((file.read(), os.listdir(folder)), (b"kept", []))

    def test_a_lock(self):
        with open("lock", "w") as first, open("lock") as second:
            fcntl.flock(first, fcntl.LOCK_EX)
            self.assertRaises(BlockingIOError, fcntl.flock, second, fcntl.LOCK_EX | fcntl.LOCK_NB)


if __name__ == "__main__":
    unittest.main()
