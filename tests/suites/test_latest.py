# SPDX-License-Identifier: GPL-2.0
"""The newest kernel of Debian's backports, with its own IPoIB and NVMe-oF."""

from lab import debian

from .workload import WorkloadCase, workload_options
from .workload_ipoib import PARTITIONS, Ipoib
from .workload_storage import Storage


class Workloads(Ipoib, Storage, WorkloadCase):
    options = workload_options(kernel="latest", opensm=PARTITIONS)
    seconds = 60

    def test_the_guest_runs_the_kernel_of_the_backports(self):
        self.assertEqual(f"linux-image-{self.sh(['uname', '-r']).strip()}",
                         debian.newest("linux-image-amd64", r"linux-image-\d.*"))

    def test_nvme(self):
        self.check_storage("nvme")
