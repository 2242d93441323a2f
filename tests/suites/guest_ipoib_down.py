# SPDX-License-Identifier: GPL-2.0
"""Runs in a guest: takes ib0 down while its datagrams wait for a slow link.

Then it fills the memory that they had with a secret, which only ever crosses the loopback device.
"""

import socket
import subprocess
import sys
import time

SO_SNDBUFFORCE, SO_RCVBUFFORCE = 32, 33
BYTES = 1400

peer, secret = sys.argv[1], sys.argv[2].encode()

sender = socket.socket(type=socket.SOCK_DGRAM)
sender.setsockopt(socket.SOL_SOCKET, SO_SNDBUFFORCE, 8 << 20)
keeper = socket.socket(type=socket.SOCK_DGRAM)
keeper.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 32 << 20)
keeper.bind(("127.0.0.1", 0))

for _ in range(200):
    sender.sendto(b"." * BYTES, (peer, 9000))
down = subprocess.Popen(["ip", "link", "set", "ib0", "down"])
# IPoIB waits 5 s at most, and then frees its buffers.
time.sleep(6)
for _ in range(1000):
    sender.sendto((secret * BYTES)[:BYTES], keeper.getsockname())
subprocess.run(["ipath-ctl", "restore"], check=True)
sys.exit(down.wait())
