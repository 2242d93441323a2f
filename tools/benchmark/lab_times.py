# SPDX-License-Identifier: GPL-2.0
"""Times the lab itself."""

import time

from lab.cluster import Lab
from lab.host import PROJECT, run
from lab.options import Options

from .results import Sample

IDLE_SECONDS = 3


def two_nodes() -> Sample:
    start = time.monotonic()
    run([PROJECT / "tools" / "ipath-lab", "run", "--", "true"])
    return {"seconds": time.monotonic() - start}


def eight_nodes() -> Sample:
    start = time.monotonic()
    with Lab(Options(nodes=8)) as cluster:
        seconds, before = time.monotonic() - start, cluster.fabric_seconds()
        time.sleep(IDLE_SECONDS)
        return {"seconds": seconds,
                "idle fabric, % CPU": 100 * (cluster.fabric_seconds() - before) / IDLE_SECONDS}
