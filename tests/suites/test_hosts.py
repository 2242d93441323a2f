# SPDX-License-Identifier: GPL-2.0
"""Hosts as people have them: behind an IOMMU, and with two cards."""

from lab.options import Options

from . import tap
from .base import PROGRAMS, TRAFFIC, LabCase
from .command import CommandCase, lab
from .test_selftests import Selftests, card
from .workload import WorkloadCase, workload_options
from .workload_ipoib import PARTITIONS, Ipoib
from .workload_storage import Storage

# Has the chip report its free send buffers to a page that lies in RAM, but that nobody has mapped.
STRAY_DMA = """
import glob, mmap
with open(*glob.glob('/sys/class/infiniband/*/device/resource0'), 'r+b') as file:
    registers = memoryview(mmap.mmap(file.fileno(), 0x2000)).cast('Q')
registers[0x1e0 // 8] = 0x1000000
"""


class IpoibAndNvme(Ipoib, Storage):
    def test_nvme(self):
        self.check_storage("nvme")


class Iommu(IpoibAndNvme, WorkloadCase):
    options = workload_options(iommu=True, opensm=PARTITIONS)
    seconds = 40

    def test_the_card_is_translated(self):
        self.assertIn("DMA", self.sh("cat /sys/class/infiniband/ipath0/device/iommu_group/type"))


class StrayDma(CommandCase):
    def test_a_page_that_the_driver_has_not_mapped_is_misuse(self):
        self.expect(lab("run", "--nodes", "1", "--ports", "2", "--iommu", "--append",
                        "iomem=relaxed", "--", "sh", "-c",
                        'python3 -c "$0"; smpquery -t 200 -D nodeinfo 0,1', STRAY_DMA),
                    125, "DMA outside RAM that is mapped for writing: buffer availability")


class TwoCards(IpoibAndNvme, WorkloadCase):
    options = workload_options(cards=2, opensm=PARTITIONS)
    seconds = 30


class TwoCardsOnACable(LabCase):
    options = Options(nodes=1, cards=2, cpus=2)

    def test_they_talk_to_each_other(self):
        self.assertEqual(len(set(self.sh("cat /sys/class/infiniband/*/node_guid").split())), 2)
        words = [TRAFFIC, "--messages", "300", "--both"]
        self.finish_traffic([self.lab.start([*words, "--device", "ipath0"]),
                             self.lab.start([*words, "--device", "ipath1", "node0"])], 300)


class HighDmaAddresses(LabCase):
    """The IOMMU gives addresses from the top of the card's 48 bits."""

    options = card(iommu=True, append="iommu.forcedac=1")
    seconds = 20

    def test_every_alignment_arrives(self):
        tap.judge(self, self.sh(f"{PROGRAMS}/test_data -V loopback -t every_alignment 2>&1"))


class SelftestsBehindIommu(Selftests, LabCase):
    options = card(iommu=True, cpus=2)
    seconds = 200
    long = True


class SelftestsWithTwoCards(Selftests, LabCase):
    """They need a cable between a card's own ports, so each card is a subnet."""

    options = card(cards=2, cpus=2)
    seconds = 80
    long = True

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.lab.control("@0:1 cable to @0:2")
        cls.lab.control("@0:3 cable to @0:4")
        job = cls.lab.run("""set -e
            until [ "$(grep -l INIT /sys/class/infiniband/*/ports/*/state | wc -l)" = 4 ]; do
                sleep 0.1
            done
            read -r pid _ </run/opensm.pid
            kill -HUP "$pid"
            opensm --daemon --log_file /run/second.log --guid "$(ibstat -p ipath1 | head -n 1)"
            ipath-wait""")
        assert job.status == 0, str(job)
