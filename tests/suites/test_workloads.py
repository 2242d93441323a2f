# SPDX-License-Identifier: GPL-2.0
"""What people run on InfiniBand, from Debian's packages: IPoIB, rdma_cm, storage and MPI."""

import re

from lab.cluster import PATIENCE

from .workload import WorkloadCase, workload_options
from .workload_ipoib import PARTITIONS, Ipoib
from .workload_storage import SHORT_TIMEOUTS, Storage

UCX = "UCX_TLS=rc_verbs,ud_verbs"


class ConnectionManager:
    messages = 20

    def setUp(self):
        # The programs give ARP two seconds.
        self.sh("until ping -c 1 -W 2 node0-ib; do sleep 0.1; done", node=1)

    def test_rping(self):
        options = f"-V -C {self.messages} -S 60000"
        with self.through_verbs(self.messages * 60000, 0, 1):
            self.serve_and_call(f"rping -s {options}", f"rping -c -a node0-ib {options}")

    def exchange(self, program, size):
        command = f"{program} -c 2 -C {self.messages} -S {size}"
        with self.through_verbs(2 * self.messages * size, 0, 1):
            for output in self.serve_and_call(command, f"{command} -s node0-ib"):
                self.assertIn("data transfers complete", output)

    def test_ucmatose(self):
        self.exchange("ucmatose", 10000)

    def test_udaddy(self):
        self.exchange("udaddy", 2000)

    def test_mckey(self):
        command = f"mckey -m 239.2.2.2 -C {self.messages} -S 2000"
        receiver = self.background(f"stdbuf -oL {command} -b node0-ib", 0)
        self.lab.monitor.wait(lambda: receiver.ended or "joined" in receiver.stdout, PATIENCE)
        with self.through_verbs(self.messages * 2000, 1):
            # Nothing tells a member when opensm has set up the switch for it.
            self.wait_until(lambda: self.sh(f"{command} -b node1-ib -s", 1) and
                            self.lab.monitor.wait(lambda: receiver.ended, 5), "the messages came")
        self.succeed([receiver])
        self.assertIn("data transfers complete", receiver.stdout)

    def test_perftest(self):
        for program, sender in ("send", 1), ("write", 1), ("read", 0):
            with self.subTest(program), self.through_verbs(self.messages << 16, sender):
                self.assertEqual(self.perftest(f"ib_{program}_bw", "-R", "-n", str(self.messages)),
                                 [(65536, self.messages)])

    def test_qperf(self):
        qperf = f"qperf node0-ib --timeout {PATIENCE} --use_cm 1 --unify_units --precision 9 -vvs"
        with self.through_verbs(self.messages << 16, 1):
            _, output = self.serve_and_call(
                "qperf",
                f"{qperf} --no_msgs {self.messages} --msg_size 65536 rc_bw; "
                f"{qperf} --time 1 ver_rc_fetch_add ver_rc_compare_swap quit")
        self.assertRegex(output, rf"recv_bytes += +{self.messages << 16} bytes")
        self.assertEqual(re.findall(r"(?m)^ver_rc_(\w+):", output), ["fetch_add", "compare_swap"])


class Middleware:
    iterations = 10
    # In 64-bit words.
    reductions = (1, 500, 100_001)

    def fi_pingpong(self, endpoint, size, peers=1024):
        command = (f"FI_UNIVERSE_SIZE={peers} "
                   f"fi_pingpong -p verbs -e {endpoint} -c -I {self.iterations} -S {size}")
        with self.through_verbs(self.iterations * size, 0, 1):
            for output in self.serve_and_call(command, f"{command} node0"):
                self.assertRegex(output, rf" {self.iterations} +={self.iterations} ")

    def ucx_perftest(self, test, size, sender=1):
        with self.through_verbs(self.iterations * size, sender):
            _, output = self.serve_and_call(
                f"{UCX} ucx_perftest",
                f"{UCX} ucx_perftest node0 -t {test} -s {size} -n {self.iterations} -w 1")
        self.assertRegex(output, rf"Final: +{self.iterations} ")

    def test_fi_pingpong(self):
        self.fi_pingpong("msg", 65536)

    def test_fi_pingpong_among_many_peers(self):
        self.fi_pingpong("rdm", 65536, peers=1025)

    def test_ucx_perftest(self):
        self.ucx_perftest("tag_bw", 1 << 18)

    def test_mpi_allreduce(self):
        nodes = range(self.options.nodes)
        self.recipe_on(nodes[1:], "mpi serve")
        words = " ".join(map(str, self.reductions))
        # Whatever the algorithm, a rank's words must leave it, alone or in a sum.
        with self.through_verbs(6 * sum(self.reductions), *nodes):
            output = self.recipe(f"mpi run tools/workloads/allreduce {words}", 0)
        self.assertEqual(sorted(output.splitlines()),
                         [f"rank {node} of 4 on node{node}: every sum is right" for node in nodes])


class Cluster(Ipoib, ConnectionManager, Middleware, Storage, WorkloadCase):
    options = workload_options(nodes=4, opensm=PARTITIONS)
    seconds = 120
    # The iSER target listens for good, and on node0 would be taken for another test's server.
    server = 2
    client = 3

    def test_prometheus_publishes_the_counters(self):
        self.background("exec prometheus-node-exporter --collector.disable-defaults "
                        "--collector.infiniband --web.listen-address 127.0.0.1:9100", 1)
        metrics = self.sh("until printf 'GET /metrics HTTP/1.0\\r\\n\\r\\n' | "
                          f"socat -t {PATIENCE} - TCP:127.0.0.1:9100,shut-none; do sleep 0.1; done",
                          1)
        self.assertRegex(metrics, r'(?m)^node_infiniband_info{board_id="QLE7340",')
        self.assertRegex(metrics, r'(?m)^node_infiniband_port_data_received_bytes_total'
                                  r'{device="ipath0",port="1"} [1-9]')

    def test_srp(self):
        self.check_storage("srp")

    def test_iser(self):
        self.check_storage("iser")


class NvmeAndNfs(Storage, WorkloadCase):
    options = workload_options(opensm=SHORT_TIMEOUTS)
    seconds = 100
    pulls = 1

    def test_nvme_through_loss_and_cable_pulls(self):
        self.check_storage_under_faults("nvme", self.pulls)

    def test_nfs_through_loss_and_cable_pulls(self):
        self.check_storage_under_faults("nfs", self.pulls)


class WithQib(Ipoib, Storage, WorkloadCase):
    options = workload_options(driver="qib,ipath", opensm=PARTITIONS)
    seconds = 60
    long = True

    def test_nfs_from_a_qib_server(self):
        self.check_storage("nfs")


class LongCluster(Middleware, Storage, WorkloadCase):
    options = Cluster.options
    seconds = 200
    long = True
    server = Cluster.server
    client = Cluster.client
    part = 16
    iterations = 50
    reductions = (1, 2, 31, 500, 4097, 100_001, 1_000_003)

    def test_fi_pingpong_on_datagrams(self):
        self.fi_pingpong("dgram", 2048)

    def test_fi_pingpong_on_reliable_datagrams(self):
        self.fi_pingpong("rdm", 1 << 20)

    def test_ucx_perftest_with_puts_and_gets(self):
        self.ucx_perftest("ucp_put_bw", 1 << 18)
        self.ucx_perftest("ucp_get", 1 << 18, sender=0)

    def test_nvme(self):
        self.check_storage("nvme")

    def test_nfs(self):
        self.check_storage("nfs")

    test_srp = Cluster.test_srp
    test_iser = Cluster.test_iser


class TenCablePulls(NvmeAndNfs):
    options = workload_options(cpus=2, opensm=SHORT_TIMEOUTS)
    seconds = 600
    long = True
    pulls = 10
