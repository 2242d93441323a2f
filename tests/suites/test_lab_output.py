# SPDX-License-Identifier: GPL-2.0
"""The lab's standard output and error, --pcap and --logs, with awkward readers and places."""

import array
import fcntl
import os
import signal
import struct
import subprocess
import termios
from pathlib import Path

from lab.cluster import PATIENCE, Lab
from lab.host import LabError
from lab.options import Options

from .command import PLAIN, CommandCase, lab, started

# Far longer than any ending takes, and far shorter than a reader that never reads.
LATE = 120
PCAP_HEADER = 24


def waiting(pipe):
    count = array.array("i", [0])
    fcntl.ioctl(pipe, termios.FIONREAD, count)
    return count[0]


def open_files(child):
    return subprocess.run(["find", f"/proc/{child.pid}/fd", "-printf", "%l\\n"],
                          capture_output=True, text=True).stdout.splitlines()


def packets(capture):
    """Count the records of a pcap file, which must end with a whole one."""
    count, at = 0, PCAP_HEADER
    while at < len(capture):
        at += 16 + struct.unpack_from("<I", capture, at + 8)[0]
        count += 1
    assert at == len(capture), "the last record is cut short"
    return count


class Streams(CommandCase):
    seconds = 30

    def pipe(self):
        ours, theirs = os.pipe()
        return self.enterContext(open(ours, "rb")), self.enterContext(open(theirs, "wb"))

    def test_a_time_out_does_not_wait_for_readers(self):
        (_, output), (_, errors) = self.pipe(), self.pipe()
        with started("run", "--driver", "rxe", "--timeout", "2", "--", "sh", "-c",
                     "head -c 4M /dev/zero >&$((NODE + 1)); yes >&$((NODE + 1))",
                     stdout=output, stderr=errors) as child:
            self.assertEqual(child.wait(LATE), 124)

    def test_a_reader_that_comes_after_a_signal_gets_what_was_written(self):
        script = ("import os\n"
                  "count = os.open('count', os.O_WRONLY | os.O_APPEND)\n"
                  "while os.write(1, bytes(4096)):\n"
                  "    os.write(count, b'.')\n")
        count = self.folder / "count"
        count.touch()
        with started("run", *PLAIN, "--", "python3", "-c", script, cwd=self.folder) as child:
            self.wait_until(lambda: count.stat().st_size > 32 or child.poll() is not None,
                            "the pipes are full")
            # The command has time to write as much as the lab lets it.
            self.assertRaises(subprocess.TimeoutExpired, child.wait, 1)
            child.terminate()
            self.assertEqual(child.wait(LATE), 128 + signal.SIGTERM)
            self.assertIn(len(child.stdout.read()) // 4096 - count.stat().st_size, (0, 1))

    def test_non_blocking_streams_get_every_byte_in_whole_lines(self):
        ours, theirs = self.pipe()
        os.set_blocking(theirs.fileno(), False)
        with started("run", "--driver", "rxe", "--", "sh", "-c", "seq 40000 >&$((NODE + 1))",
                     stdout=theirs, stderr=theirs) as child:
            theirs.close()
            self.wait_until(lambda: waiting(ours) > 16384 or child.poll() is not None,
                            "the pipe is filling")
            # It cannot end while its output is unread, unless it fails.
            self.assertRaises(subprocess.TimeoutExpired, child.wait, 1)
            lines = ours.read().decode().splitlines()
            self.assertEqual(child.wait(), 0, lines[-3:])
        lines = [line for line in lines if not line.startswith("ipath-lab: ")]
        self.assertTrue(sorted(lines, key=lambda line: line[:5]) == [
            f"node{node}: {n}" for node in (0, 1) for n in range(1, 40001)], lines[-3:])

    def test_a_long_line_costs_no_more_than_short_ones(self):
        def seconds_of_lab():
            fields = Path(f"/proc/{child.pid}/stat").read_text().rpartition(")")[2].split()
            return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

        size = 16 << 20
        script = ("[ $NODE = 0 ] || exit 0; echo ready; "
                  f"yes $(printf %04095d 0) | head -c {size}; echo short; "
                  f"head -c {size} /dev/zero; echo; sleep inf")
        with started("run", "--driver", "rxe", "--", "sh", "-c", script) as child:
            self.await_line(child, b"node0: ready\n")
            start = seconds_of_lab()
            self.await_line(child, b"node0: short\n")
            short = seconds_of_lab() - start
            self.assertTrue(child.stdout.readline() == b"node0: " + bytes(size) + b"\n")
            long = seconds_of_lab() - start - short
        # This is processor time, which a stall does not add to.
        self.assertLess(long, 4 * short + 0.5)


class Places(CommandCase):
    options = Options(nodes=1, ports=2, ipoib=False)
    seconds = 20
    small = ("--nodes", "1", "--ports", "2", "--no-ipoib")

    def test_a_place_that_cannot_be_written_is_refused_at_once(self):
        (self.folder / "file").write_text("old")
        (self.folder / "logs" / "node1.console").mkdir(parents=True)
        for cause, options in (
                ("--logs file: Not a directory", "--logs file"),
                ("--logs file/inner: Not a directory", "--logs file/inner"),
                ("--logs /proc/logs: ", "--logs /proc/logs"),
                ("node1.console in it is no regular file", "--logs logs"),
                ("--pcap logs: Is a directory", "--pcap logs"),
                ("--pcap new: --logs needs that name", "--pcap new --logs new/inner"),
                ("--pcap file: --changes needs that name",
                 "--nodes 1 --system . --changes file --pcap file"),
                ("--changes none/disk: No such file", "--nodes 1 --system . --changes none/disk")):
            with self.subTest(options):
                self.refused(cause, "run", *options.split(), "--", "true", cwd=self.folder)
                self.assertEqual((self.folder / "file").read_text(), "old")
        self.assertCountEqual(os.listdir(self.folder), ["file", "logs"])

    def test_python_gets_the_same_refusal(self):
        (self.folder / "file").touch()
        with self.assertRaisesRegex(LabError, "^--logs .*: Not a directory$"), \
                Lab(Options(nodes=1, driver="rxe", logs=self.folder / "file")):
            self.fail("it has booted")

    def test_an_old_capture_stays_until_there_is_a_new_one(self):
        capture = self.folder / "wire.pcap"
        old = b"old" * 1000000
        # A QEMU that has every device and starts no guest.
        qemu = self.folder / "qemu"
        qemu.write_text('#!/bin/sh\n[ $1 != -name ] && echo "QEMU emulator version 11.1 socket="\n')
        qemu.chmod(0o755)
        env = {**os.environ, "IPATH_QEMU": str(qemu)}
        for cause, options in (("needs systemd", ("--system", self.folder)), ("node0 stopped", ())):
            with self.subTest(cause):
                capture.write_bytes(old)
                self.expect(lab("run", *self.small, "--pcap", capture, *options, "--", "true",
                                env=env), 125, cause)
                self.assertTrue(capture.read_bytes() == old)
        self.expect(lab("run", *self.small, "--pcap", capture, "--", "true"), 0)
        self.assertGreater(packets(capture.read_bytes()), 0)

    def test_a_fifo_is_a_live_capture_that_holds_nothing_up(self):
        fifo = self.folder / "fifo"
        os.mkfifo(fifo)
        script = ("echo up; until [ -e go ]; do sleep 0.1; done; "
                  "ibv_rc_pingpong -e -n 200 >/dev/null & ipath-listening >/dev/null; "
                  "ibv_rc_pingpong -e -n 200 -i 2 localhost >/dev/null && echo sent")
        with started("run", *self.small, "--pcap", fifo, "--", "sh", "-c", script,
                     cwd=self.folder) as child:
            # No reader; then one that leaves; then one that lets a megabyte wait.
            self.await_line(child, b"up\n")
            with open(fifo, "rb") as reader:
                start = reader.read(1000)
            self.wait_until(lambda: str(fifo) not in open_files(child), "the lab has noticed")
            with open(fifo, "rb") as reader:
                (self.folder / "go").touch()
                self.await_line(child, b"sent\n")
                capture = reader.read()
            self.assertEqual(child.wait(PATIENCE), 0, child.stderr.read())
        self.assertEqual(capture[:1000], start)
        # Each of 400 messages is four packets.
        self.assertGreater(packets(capture), 1600)
