# SPDX-License-Identifier: GPL-2.0
"""Topologies for the tests: fat trees, ibsim's examples, and what a file says of its cables."""

import re
import sys
import tempfile
from pathlib import Path

FIRST_SWITCH, FIRST_ADAPTER = 0x0002c90300500000, 0x0002c90300a00000


def cables(text):
    """Return each line's (node, port, far node, far port), by the nodes' descriptions or names."""
    labels, ends = {}, []
    for line in text.splitlines():
        if header := re.match(r'\w+\s+\d+ "(.*?)"(?:\s*# "(.*)")?', line):
            name = header[1]
            labels[name] = header[2] or name
        elif port := re.match(r'\[(\d+)\].*?"(.*?)"\[(\d+)\]', line):
            ends.append((name, int(port[1]), port[2], int(port[3])))
    return {(labels[near], port, labels[far], far_port) for near, port, far, far_port in ends}


def ibsim_examples():
    """Return the text of each example in Debian's ibsim-utils, by name."""
    sys.path.append(str(Path(__file__).resolve().parents[2] / "tools"))
    from lab import debian

    with tempfile.TemporaryDirectory() as root:
        debian.unpack(["ibsim-utils"], Path(root))
        files = sorted(Path(root, "usr/share/doc/ibsim-utils/net-examples").glob("net*"))
        assert len(files) >= 5, files
        return {file.name: file.read_text() for file in files}


def as_ibnetdiscover(links, size):
    """Write cables (node, port, far node, far port) as a file. An adapter is named hostN."""
    ports = {}
    for near, port, far, far_port in links:
        ports.setdefault(near, {})[port] = far, far_port
        ports.setdefault(far, {})[far_port] = near, port
    hosts = sorted((name for name in ports if name.startswith("host")), key=lambda n: int(n[4:]))
    switches = [name for name in ports if not name.startswith("host")]
    ids = {name: f"S-{FIRST_SWITCH + i:016x}" for i, name in enumerate(switches)}
    ids.update({name: f"H-{FIRST_ADAPTER + 4 * i:016x}" for i, name in enumerate(hosts)})

    lines = []
    for name, node in ids.items():
        kind, count = ("Switch", size) if node[0] == "S" else ("Ca", 1)
        lines += ["", "vendid=0x2c9", f"{kind.lower()}guid=0x{node[2:]}",
                  f'{kind}\t{count} "{node}"\t\t# "{name}"']
        lines += [f'[{port}]\t"{ids[far]}"[{far_port}]\t\t# "{far}" lid 0 4xQDR'
                  for port, (far, far_port) in sorted(ports[name].items())]
    return "\n".join(lines) + "\n"


def fat_tree(leaves=36, half=18):
    """Two levels: 648 adapters by default. Adapters that follow each other are on two leaves."""
    links = [(f"leaf{leaf}", half + spine + 1, f"spine{spine}", leaf + 1)
             for leaf in range(leaves) for spine in range(half)]
    links += [(f"leaf{host % leaves}", host // leaves + 1, f"host{host}", 1)
              for host in range(leaves * half)]
    return as_ibnetdiscover(links, 2 * half)


def deep_fat_tree(pods, half=18):
    """Three levels, with 324 adapters in each pod by default."""
    links = []
    for pod in range(pods):
        for a in range(half):
            for b in range(half):
                links += [(f"leaf{pod}.{a}", b + 1, f"host{(pod * half + a) * half + b}", 1),
                          (f"leaf{pod}.{a}", half + b + 1, f"spine{pod}.{b}", a + 1)]
        # As many core switches as the pods' cables fill.
        for a in range(half):
            for b in range(half):
                core, port = divmod(b * pods + pod, 2 * half)
                links.append((f"spine{pod}.{a}", half + b + 1, f"core{a}.{core}", port + 1))
    return as_ibnetdiscover(links, 2 * half)
