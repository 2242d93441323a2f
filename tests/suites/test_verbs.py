# SPDX-License-Identifier: GPL-2.0
"""Stock programs and the byte comparer between two nodes, for each pairing of drivers."""

import contextlib
import json
import re

from lab.options import Options

from .base import RC_OPERATIONS, LabCase
from .mads import PATIENT

# What perftest's -a covers.
ALL_SIZES = [1 << shift for shift in range(1, 24)]
# That takes a minute or more, most of it for the sizes above 1 MiB.
SOME_SIZES = [2, 1024, 32768, 1 << 20]


class Basics:
    def test_ports_are_active_at_4x_qdr(self):
        for node in (0, 1):
            devinfo = self.sh(["ibv_devinfo", "-v"], node)
            for line in (r"state:\s+PORT_ACTIVE", r"active_mtu:\s+4096", r"active_width:\s+4X",
                         r"active_speed:\s+10.0 Gbps"):
                self.assertRegex(devinfo, line)
            self.assertRegex(self.sh(["ibstat"], node),
                             r"State: Active\s+Physical state: LinkUp\s+Rate: 40\n")

    def test_pingpongs(self):
        for kind in ("rc", "uc", "ud"):
            with self.subTest(kind):
                self.pingpong(kind)

    def test_pingpongs_with_events(self):
        for kind in ("rc", "uc", "ud"):
            with self.subTest(kind):
                self.pingpong(kind, "-e")

    def test_perfquery_counts_a_remote_ports_packets(self):
        def received(node):
            output = self.sh(["perfquery", "-t", "10000", str(self.lid(node)), "1"], 1 - node)
            return int(re.search(r"PortRcvPkts:\.+(\d+)", output)[1])

        before = [received(node) for node in (0, 1)]
        self.pingpong("rc", "-e")
        for node in (0, 1):
            self.assertGreaterEqual(received(node) - before[node], 100)

    def test_ipoib(self):
        self.assertIn("4008 bytes from", self.sh("ping -c 2 -i 0.2 -w 300 -s 4000 node0-ib", 1))


class Bytes:
    # ib_qib mishandles UD with immediate data.
    ud_operations = ("send",)

    def compare(self, kind, operations, size):
        for operation in operations:
            with self.subTest(operation):
                self.traffic(100, f"--type {kind} --ops {operation} --size {size} --both")

    def test_rc_bytes(self):
        self.compare("rc", RC_OPERATIONS, "0-20k")

    def test_rc_bytes_of_large_messages(self):
        self.traffic(16, "--size 512k-1m --both")

    def test_uc_bytes(self):
        self.compare("uc", ("send", "send-imm", "write", "write-imm"), "0-20k")

    def test_ud_bytes(self):
        self.compare("ud", self.ud_operations, "0-4096")


class Perftests:
    sizes = ALL_SIZES

    def all_sizes(self, program):
        runs = ["-a"] if self.sizes == ALL_SIZES else [f"--size={size}" for size in self.sizes]
        rows = [row for run in runs for row in self.perftest(program, run, "-n", "5")]
        self.assertEqual(rows, [(size, 5) for size in self.sizes])

    def test_ib_send_lat(self):
        self.all_sizes("ib_send_lat")

    def test_ib_write_lat(self):
        self.all_sizes("ib_write_lat")

    def test_ib_read_lat(self):
        self.all_sizes("ib_read_lat")

    def test_ib_send_bw(self):
        self.all_sizes("ib_send_bw")

    def test_ib_write_bw(self):
        self.all_sizes("ib_write_bw")

    def test_ib_read_bw(self):
        self.all_sizes("ib_read_bw")


class Qib(Basics, LabCase):
    """Debian's ib_qib worked on silicon, so it is the judge of the model."""

    options = Options(driver="qib")
    seconds = 40
    long = True

    def test_ib_write_bw(self):
        self.assertEqual(self.perftest("ib_write_bw", "-n", "100"), [(65536, 100)])


class QibOnTwoCpus(Qib):
    options = Options(driver="qib", cpus=2)


class Ipath(Basics, Bytes, Perftests, LabCase):
    ud_operations = ("send", "send-imm")
    sizes = SOME_SIZES
    seconds = 50

    def test_rdma_resource_shows_a_programs_qps(self):
        def qps():
            return [(qp["type"], qp["state"])
                    for qp in json.loads(self.sh("rdma -j resource show qp"))
                    if qp.get("comm") == "traffic"]

        jobs = self.start_traffic("--messages 1000000000 --qps 3 --size 1-64")
        self.wait_until(lambda: jobs[0].ended or qps() == [("RC", "RTS")] * 3, "the QPs showed")
        self.assertFalse(jobs[0].ended, jobs[0])
        for job in jobs:
            job.kill()
            job.wait()
        self.assertEqual(qps(), [])

    def test_rdma_statistic_counts_packets(self):
        def sent():
            (link,) = json.loads(self.sh("rdma -j statistic show link ipath0/1", node=1))
            return link["pio_packets"] + link["sdma_packets"]

        before = sent()
        self.traffic(200, "--ops send")
        self.assertGreaterEqual(sent() - before, 200)

    def test_rdma_cm(self):
        self.assertEqual(self.perftest("ib_write_bw", "-R", "-n", "100"), [(65536, 100)])


class PerftestOptions(LabCase):
    seconds = 40

    def check(self, options, *programs):
        for program in programs:
            with self.subTest(program):
                # Fewer messages than the receive queue holds, or UC and UD could drop some.
                rows = self.perftest(f"ib_{program}", "-n", "20", *options.split())
                self.assertEqual([iterations % 20 for _, iterations in rows], [0])

    def test_fetch_and_add(self):
        self.check("-A FETCH_AND_ADD", "atomic_lat", "atomic_bw")

    def test_compare_and_swap(self):
        self.check("-A CMP_AND_SWAP", "atomic_lat", "atomic_bw")

    def test_uc(self):
        self.check("-c UC", "send_lat", "send_bw", "write_lat", "write_bw")

    def test_ud(self):
        self.check("-c UD -s 1024", "send_lat", "send_bw")

    def test_shared_receive_queue(self):
        self.check("--use-srq", "send_lat", "send_bw")

    def test_both_directions(self):
        self.check("-b", "send_bw", "write_bw", "read_bw", "atomic_bw")

    def test_events(self):
        self.check("-e", "send_lat", "send_bw", "read_lat", "read_bw", "atomic_lat", "atomic_bw")

    def test_sixteen_qps(self):
        self.check("-q 16", "send_bw", "write_bw", "read_bw", "atomic_bw")


class IpathOnTwoCpus(Basics, LabCase):
    options = Options(cpus=2)
    seconds = 30

    def test_only_the_cards_id_is_claimed(self):
        aliases = self.sh("modinfo -F alias /lab/modules/ib_ipath.ko")
        self.assertEqual(re.findall(r"pci:v0000(\w{4})d0000(\w{4})", aliases), [("1077", "7322")])

    def test_bytes(self):
        self.traffic(1000, "--qps 4 --both")


class BesideQib:
    """ib_ipath is on node 0, and ib_qib on node 1."""

    def test_no_limit_is_below_qibs(self):
        ours, theirs = ({name: int(value, 0) for name, value in re.findall(
            r"(?m)^\s*(max_\w+|\w+_tbl_len|num_comp_vectors):\s+(\w+)",
            self.sh(["ibv_devinfo", "-v"], node))} for node in (0, 1))
        self.assertGreater(len(theirs), 25)
        self.assertEqual({name: ours[name] for name in theirs if ours[name] < theirs[name]}, {})
        self.assertEqual(ours["pkey_tbl_len"], 128)

    def test_a_path_mtu_beyond_the_links(self):
        def set_mtu(code):
            for node in 0, 1:
                self.sh(f"ibportstate {PATIENT} -D 0 1 mtu {code}", node)

        # opensm would take the link down, if it saw an MTU that it has not chosen.
        with self.opensm_paused(), contextlib.ExitStack() as undo:
            undo.callback(set_mtu, 5)
            set_mtu(4)
            self.assertRegex(self.sh(["ibv_devinfo"], 1), r"active_mtu:\s+2048")
            self.pingpong("rc", "-m", "4096", "-s", "10000", iterations=10)

    def test_our_modprobe_rule_leaves_rdma_cores_in_force(self):
        plan = self.sh("modprobe -C packaging/ib-ipath.conf -C /etc/modprobe.d "
                       "--show-depends ib_qib", 1)
        self.assertRegex(plan, r"(?s)insmod /lab/modules/ib_ipath.ko.*truescale-serdes")


class IpathQib(Basics, BesideQib, Bytes, Perftests, LabCase):
    options = Options(driver="ipath,qib")
    sizes = SOME_SIZES
    seconds = 60


class QibIpath(Basics, Bytes, Perftests, LabCase):
    options = Options(driver="qib,ipath")
    sizes = SOME_SIZES
    seconds = 60
    long = True


class IpathAllSizes(Perftests, LabCase):
    seconds = 120
    long = True


class IpathQibAllSizes(IpathAllSizes):
    options = IpathQib.options


class QibIpathAllSizes(IpathAllSizes):
    options = QibIpath.options


class Rxe(LabCase):
    """A second opinion on the byte comparer."""

    options = Options(driver="rxe")
    long = True

    def test_bytes(self):
        self.traffic(500, "--grh --qps 2 --both")

    def test_jumbo_frames_carry_the_largest_mtu(self):
        self.assertRegex(self.sh(["ibv_devinfo"]), r"active_mtu:\s+4096")
        self.assertEqual(self.perftest("ib_write_bw", "-R", "-n", "20"), [(65536, 20)])
