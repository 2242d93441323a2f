# SPDX-License-Identifier: GPL-2.0
"""The kernel's upper layers on a link that is slow, loses packets, or is pulled."""

import re

from .workload import WorkloadCase, workload_options
from .workload_storage import SHORT_TIMEOUTS, Storage

SECRET = "NEVERSENT"
CONTROLLERS = 8
DEPTH = 127
NVMET = "/sys/kernel/config/nvmet"


class IpoibGoesDown:
    def go_down(self, mode):
        """Return what IPoIB has logged."""
        self.recipe_on((0, 1), f"ipoib {mode}")
        self.sh("ip link set ib0 mtu 2044; ip neighbour flush dev ib0; "
                "until ping -c 1 -W 2 node0-ib; do sleep 0.1; done; dmesg --clear", 1)
        self.lab.control("@0 rate 4000")
        with self.growth(self.lab.counters, 1) as card, \
                self.growth(self.driver_counters, 1) as driver:
            self.sh(["python3", "tests/suites/guest_ipoib_down.py", "10.1.0.1", SECRET], 1)
        self.sh("ip link set ib0 up; until ping -c 1 -W 2 node0-ib; do sleep 0.1; done", 1)
        self.assertGreater(driver["sdma_packets"], card["sdma_packets"] + 20,
                           "no datagram was waiting in the card")
        self.assertLess(card["sdma_packets"], 100, "the datagrams were sent after all")
        self.assertNotIn(SECRET.encode(), self.options.pcap.read_bytes())
        self.lab.check()
        return self.sh(["dmesg"], 1)

    def test_ipoib_goes_down_in_datagram_mode(self):
        self.assertNotIn("timing out", self.go_down("datagram"))

    def test_ipoib_goes_down_in_connected_mode(self):
        """It waits 5 s for a QP that it has not stopped, frees the buffers, and destroys the QP."""
        self.go_down("connected")


class Defaults(IpoibGoesDown, Storage, WorkloadCase):
    options = workload_options()
    captures = True
    seconds = 45
    part = 1

    def test_nvme_runs_through_loss(self):
        self.check_storage_through_loss("nvme")


class DefaultsOnDebug(Defaults):
    options = workload_options(kernel="debug")
    seconds = 140

    def test_nfs(self):
        self.check_storage("nfs")


class DeepQueues(WorkloadCase):
    """The target's queues share one CQ, and their flushes are more than it holds."""

    options = workload_options(memory=2560, opensm=SHORT_TIMEOUTS)
    seconds = 40

    def connect(self):
        self.sh(f"""modprobe -a configfs null_blk nvmet_rdma
            mount -t configfs configfs /sys/kernel/config
            port={NVMET}/ports/1; mkdir $port; cd $port
            echo rdma >addr_trtype; echo ipv4 >addr_adrfam
            echo 10.1.0.1 >addr_traddr; echo 4420 >addr_trsvcid
            for i in $(seq {CONTROLLERS}); do
                mkdir -p {NVMET}/subsystems/s$i/namespaces/1; cd {NVMET}/subsystems/s$i
                echo 1 >attr_allow_any_host
                echo /dev/nullb0 >namespaces/1/device_path; echo 1 >namespaces/1/enable
                ln -s $PWD $port/subsystems/
            done""")
        self.sh(f"""modprobe nvme_rdma; until ping -c 1 -W 2 node0-ib; do sleep 0.1; done
            for i in $(seq {CONTROLLERS}); do
                echo transport=rdma,traddr=10.1.0.1,trsvcid=4420,nqn=s$i,keep_alive_tmo=600,\\
reconnect_delay=1,ctrl_loss_tmo=-1 >/dev/nvme-fabrics
            done
            until [ $(ls /dev/nvme*n1 | wc -l) = {CONTROLLERS} ]; do sleep 0.1; done""", 1)

    def free_mib(self):
        return int(re.search(r"MemFree: +(\d+)", self.sh(["cat", "/proc/meminfo"]))[1]) >> 10

    def test_controllers_return_after_a_long_pull(self):
        def connected():
            return self.sh("rdma resource show qp type RC state RTS").count("lqpn")

        self.connect()
        before = self.free_mib()
        self.lab.control("@1 rate 1000000")
        fio = self.background(
            f"fio --thread --clocksource=clock_gettime --ioengine=libaio --direct=1 --rw=read "
            f"--bs=1m --size={DEPTH}m --iodepth={DEPTH} --iodepth_batch_submit={DEPTH} "
            "$(for disk in /dev/nvme*n1; do echo --name=$disk; done)", 1)
        self.wait_until(lambda: fio.ended or before - self.free_mib() > 0.9 * CONTROLLERS * DEPTH,
                        "the target holds the reads")
        self.assertFalse(fio.ended, fio)

        self.lab.control("@1 cable pull")
        self.wait_until(lambda: connected() <= CONTROLLERS, "the target's queues have failed")
        self.lab.control("restore")
        self.lab.control("@1 cable plug")
        self.succeed([fio])
        self.assertEqual(self.sh("cat /sys/class/nvme/*/state", 1), "live\n" * CONTROLLERS)
        self.assertNotIn("overflowed", self.sh(["dmesg"]))


class DeepQueuesOnDebug(DeepQueues):
    options = workload_options(kernel="debug", memory=3072, opensm=SHORT_TIMEOUTS)
    seconds = 230
    long = True
