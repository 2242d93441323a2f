# SPDX-License-Identifier: GPL-2.0
"""A running lab: the fabric, the guests, and the ways to use them.

    with Lab(Options(nodes=2)) as lab:
        print(lab.run("ibstat", node=1).stdout)
        server, client = lab.pair(["ibv_rc_pingpong"])
        print(lab.counters(0)["interrupts"])

Leaving the block raises LabError if a kernel warned or the model reported misuse. The lab's
processes die with the thread that started it.
"""

import contextlib
import fcntl
import math
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from types import TracebackType

from . import changes, console, emulator, image, kernels, programs, qemu, records, topology
from .agent import Agent, Job, Monitor, Sink, Timeout
from .host import LabError, cache, die_with_parent, locked, say, step
from .options import Options

# No step of starting or stopping takes this long, however busy the host.
PATIENCE = 600
# How long one side of a pair may go on after the other has failed.
PAIR_GRACE = 10
# How long a run that has been cut short waits for its guests to save their files.
SAVE_GRACE = 10
# How long ports get to train, and then to become ACTIVE: this, and some more for each node.
PORT_SECONDS = 50
PORT_SECONDS_A_NODE = 10
# How long past that time a guest may take to say so.
ANSWER_GRACE = 60
LONGEST_WAIT = threading.TIMEOUT_MAX / 2
ETHERNET_PREFIX = "10.0.0"
IPOIB_PREFIX = "10.1.0"
SYSTEM_FOLDERS = ("bin", "dev", "etc", "lab", "lib", "lib64", "proc", "run", "sbin", "sys", "usr",
                  "var")
# In the run's folder: the tree that --system names may change between runs.
SYSTEM_DISK = Path("system.img")
# There too, if --pcap names no regular file.
LIVE_CAPTURE = "live.pcap"

Command = str | Sequence[str]


def guest_path(folder: Path) -> str:
    """A shared folder keeps its path, unless it would hide the guest's own system."""
    parts = folder.parts[1:]
    if not parts or (parts[0] in SYSTEM_FOLDERS and len(parts) <= 2):
        return f"/host{folder}"
    return str(folder)


def _cause(job: Job) -> str:
    """The last line of a script's errors."""
    return job.stderr.strip().rpartition("\n")[2]


def prepare(options: Options) -> tuple[qemu.Machine, dict[str, bytes]]:
    """Fetch and build whatever is missing or stale; return it with the initramfs's files."""
    options.check()
    qemu.check(options)
    program = emulator.program()
    built = {}
    if options.system:
        kernel = kernels.installed(options.system.resolve())
        root_disk = SYSTEM_DISK
    else:
        kernel = kernels.get(options.kernel)
        root_disk = image.root_disk(options.packages, options.release)
        if "ipath" in options.drivers:
            built = programs.modules(kernel)
    if options.iommu and not (kernel.has("INTEL_IOMMU") and kernel.has("VIRTIO_PCI")):
        raise LabError("--iommu needs a kernel with CONFIG_INTEL_IOMMU and CONFIG_VIRTIO_PCI")
    files = programs.guest_files()
    if options.system:
        files["lab/system"] = b""
    if options.changes:
        files["lab/changes"] = b""
    files.update({f"early/{file.name}": file.read_bytes()
                  for file in (kernel.folder / "early").iterdir()
                  if options.iommu or "virtio_pci" not in file.name})
    files.update({f"lab/modules/{name}.ko": data for name, data in built.items()})
    files["lab/modprobe.conf"] = programs.modprobe_rules(built).encode()

    hosts = "127.0.0.1 localhost\n"
    for node, driver in enumerate(options.drivers):
        prefix = ETHERNET_PREFIX if driver == "rxe" else IPOIB_PREFIX
        hosts += f"{ETHERNET_PREFIX}.{node + 1} node{node}\n{prefix}.{node + 1} node{node}-ib\n"
    files["lab/hosts"] = hosts.encode()

    # Sorted, so that a folder is mounted before those inside it.
    shares = sorted({Path.cwd(), *(folder.resolve() for folder in options.shares)})
    plugin = programs.profile_plugin(emulator.version(program)) if options.profile else None
    return qemu.Machine(program, options, kernel, root_disk, shares, programs.tsc_khz(),
                        plugin), files


class Lab:
    def __init__(self, options: Options):
        self.options = options
        self.monitor = Monitor()
        self.agents: list[Agent] = []
        self._folder_in_guest = guest_path(Path.cwd())
        self._resources = contextlib.ExitStack()
        self._asking = threading.Lock()
        self._processes = contextlib.ExitStack()
        self._live_capture: records.LiveCapture | None = None
        self._step_seconds: float = PATIENCE
        self._port_seconds = 0
        self._unsaved = False

    def __enter__(self) -> "Lab":
        self._machine, files = prepare(self.options)
        self._make_folder()
        try:
            if self.options.changes:
                self._resources.enter_context(changes.claimed(self.options.changes))
            if self.options.logs:
                self._resources.enter_context(
                    records.keeping_logs(self._folder, self.options.logs.absolute()))
            (self._folder / "initramfs").write_bytes(image.initramfs(files))
            if self.options.system:
                image.make_disk(self.options.system, self._folder / SYSTEM_DISK)
            with step(f"booting {', '.join(self.options.drivers)} on "
                      f"{self.options.system or self.options.kernel}"):
                self._start_processes()
                self._bring_up()
        except BaseException as error:
            self._stop(error)
            raise
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None,
                 traceback: TracebackType | None) -> None:
        try:
            if not error:
                self._finish()
        except BaseException as late:
            error = late
            raise
        finally:
            self._stop(error)

    def start(self, command: Command, node: int = 0, sink: Sink | None = None,
              terminal: bool = False, feed: bool = False) -> Job:
        """Start a list of words, or a string for `sh -e`. Its input is empty unless fed."""
        words = ["sh", "-ec", command] if isinstance(command, str) else command
        job = self.agents[node].start(words, self._folder_in_guest, self._environment(node),
                                      sink, terminal)
        if not feed:
            job.feed(b"")
        return job

    def run(self, command: Command, node: int = 0, timeout: float | None = PATIENCE) -> Job:
        """Run a command to its end."""
        job = self.start(command, node)
        job.wait(timeout)
        return job

    def pair(self, words: Sequence[str], server: int = 0, client: int = 1,
             timeout: float | None = PATIENCE,
             sinks: Sequence[Sink | None] = (None, None)) -> list[Job]:
        """Run a server and, once it listens, its client, with the server's name as last word.

        Returns the jobs that ended by themselves. One that waits for a failed peer is killed.
        """
        deadline = None if timeout is None else time.monotonic() + timeout
        jobs = [self.start(words, server, sinks[0])]
        probe = self.start(["ipath-listening"], server)

        def wait(event: Callable[[], object]) -> None:
            if not self.monitor.wait(event, deadline and deadline - time.monotonic()):
                raise Timeout("\n".join(map(str, jobs)))

        try:
            wait(lambda: probe.ended or jobs[0].ended)
            if jobs[0].status == 0:
                raise LabError(f"the command ended on node{server} without listening")
            if not jobs[0].ended:
                name = f"node{server}-ib" if probe.stdout == "rdma_cm\n" else f"node{server}"
                jobs.append(self.start([*words, name], client, sinks[1]))
                wait(lambda: all(job.ended for job in jobs) or any(job.status for job in jobs))
                self.monitor.wait(lambda: all(job.ended for job in jobs),
                                  min(PAIR_GRACE, (deadline or math.inf) - time.monotonic()))
            return [job for job in jobs if job.ended]
        finally:
            for job in (probe, *jobs):
                job.kill()

    def control(self, command: str) -> list[str]:
        """Give the fabric a command, and return the lines of its answer."""
        answer: list[str] = []
        with self._asking, contextlib.suppress(OSError):
            self._control.write(" ".join(command.split()) + "\n")
            self._control.flush()
            for line in self._control:
                if line == "ok\n":
                    return answer
                if line.startswith("error: "):
                    raise LabError(f"the fabric refused '{command}': {line[7:].strip()}")
                answer.append(line.rstrip("\n"))
        raise LabError("the fabric stopped unexpectedly")

    def counters(self, node: int) -> dict[str, int]:
        """Return what the model has counted for a node."""
        return {name: int(value)
                for name, value in map(str.split, self.control(f"@{node} counters"))}

    def fabric_seconds(self) -> float:
        """Return the processor time that the fabric has used."""
        fields = Path(f"/proc/{self._fabric.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def path(self, name: str) -> Path:
        """Return the path of a file in the run's folder."""
        return self._folder / name

    def log(self, name: str) -> str:
        """Return nodeN.console, nodeN.qemu or fabric.log as it stands."""
        file = self.path(name)
        return file.read_text(errors="replace") if file.exists() else ""

    def check(self) -> None:
        """Raise LabError if a kernel has warned or the model has reported misuse."""
        if self.options.changes:
            changes.judge(self.options.changes, self.log("node0.console"))
        for node, driver in enumerate(self.options.drivers):
            if report := console.first_report(self.log(f"node{node}.console"), driver):
                print(report[1], file=sys.stderr)
                raise LabError(f"node{node}'s kernel reported: {report[0]}")
        misuse = [line for line in self.log("fabric.log").splitlines()
                  if line.startswith("misuse:")]
        if misuse:
            print("\n".join(misuse[1:20]), file=sys.stderr, end="\n" if misuse[1:] else "")
            raise LabError(f"the model reported {misuse[0]}")

    def _environment(self, node: int) -> list[str]:
        options = self.options
        driver = options.drivers[node]
        manager = next((n for n, name in enumerate(options.drivers) if name != "rxe"), None)
        ipoib = options.ipoib and driver != "rxe" and self._has_ipoib and not options.system
        return ["PATH=/lab/bin:/usr/local/bin:/usr/sbin:/usr/bin", "HOME=/root", "LANG=C.UTF-8",
                f"TERM={os.environ.get('TERM', 'dumb')}", f"NODE={node}", f"NODES={options.nodes}",
                f"IPATH_DRIVER={driver}", f"IPATH_CARDS={options.cards_of(node)}",
                f"IPATH_ADDRESS={ETHERNET_PREFIX}.{node + 1}",
                f"IPATH_IPOIB={f'{IPOIB_PREFIX}.{node + 1}' if ipoib else ''}",
                f"IPATH_SM_NODE={manager}", f"IPATH_SM_OPTIONS={options.opensm}"]

    def _make_folder(self) -> None:
        """Make the folder for sockets and logs, and remove those of labs that were killed."""
        runs = cache() / "runs"
        runs.mkdir(exist_ok=True)
        with locked("runs"):
            for old in runs.iterdir():
                with contextlib.suppress(OSError), open(old / "lock") as lock:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(old)
            self._folder = Path(tempfile.mkdtemp(dir=runs))
            fcntl.flock(self._resources.enter_context(open(self._folder / "lock", "w")),
                        fcntl.LOCK_EX)
        self._resources.callback(shutil.rmtree, self._folder, ignore_errors=True)

    def _connect(self, name: str) -> socket.socket:
        """Connect to the fabric by a path that fits in 108 bytes, wherever the cache is."""
        folder = os.open(self._folder, os.O_PATH)
        try:
            channel = socket.socket(socket.AF_UNIX)
            channel.connect(f"/proc/self/fd/{folder}/{name}")
            return channel
        finally:
            os.close(folder)

    def _spawn(self, words: Sequence[str], log: str, fds: Sequence[int],
               pipes: bool = False) -> "subprocess.Popen[bytes]":
        with open(self._folder / log, "w") as output:
            child = subprocess.Popen(
                words, cwd=self._folder, pass_fds=fds, stderr=output,
                stdin=subprocess.PIPE if pipes else subprocess.DEVNULL,
                stdout=subprocess.PIPE if pipes else output,
                start_new_session=True, preexec_fn=die_with_parent(signal.SIGKILL))
        self._processes.enter_context(child)
        self._processes.callback(child.kill)
        return child

    def _start_processes(self) -> None:
        self._start_fabric()
        for node in range(self.options.nodes):
            self._start_guest(node)

    def _start_fabric(self) -> None:
        options = self.options
        words = [str(programs.fabric()), "--dir", ".", "--ports", str(options.ports)]
        words += ["--cards", str(options.cards), "--timing", options.timing]
        if options.topology:
            words += ["--topology", str(options.topology.absolute())]
        elif options.has_switch:
            words += ["--switch"]
        words += ["--silicon", options.silicon] if options.silicon else []
        stream = options.pcap and options.pcap.exists() and not options.pcap.is_file()
        if options.pcap:
            words += ["--pcap", LIVE_CAPTURE if stream else str(options.pcap.resolve())]
        words += ["pci" if options.cards_of(node) else "none" for node in range(options.nodes)]
        fabric = self._spawn(words, "fabric.log", [], pipes=True)
        assert fabric.stdin and fabric.stdout
        if fabric.stdout.readline() != b"ready\n":
            raise LabError(f"the fabric did not start: {self.log('fabric.log').strip()}")
        if options.pcap and stream:
            self._live_capture = records.LiveCapture(self.path(LIVE_CAPTURE),
                                                     options.pcap.absolute())

        def watch() -> None:
            fabric.wait()
            self.monitor.fail(LabError("the fabric stopped unexpectedly"))

        self._fabric = fabric
        self._watcher = threading.Thread(target=watch, daemon=True)
        self._watcher.start()
        self._processes.callback(self._stop_fabric)
        with self._connect("control") as channel:
            channel.settimeout(PATIENCE)
            self._control = channel.makefile("rw")

    def _stop_fabric(self) -> None:
        """End the fabric's input, so that it completes the capture file."""
        assert self._fabric.stdin
        with contextlib.suppress(OSError):
            self._control.close()
        self._fabric.stdin.close()
        self._watcher.join(PAIR_GRACE)

    def _start_guest(self, node: int) -> None:
        options = self.options
        for card in range(options.cards_of(node)):
            self.control(f"@{node}:{card * options.ports + 1} board vectors {options.vectors}")
        with contextlib.ExitStack() as stack:
            memory = os.memfd_create(f"node{node}")
            stack.callback(os.close, memory)
            os.ftruncate(memory, options.memory << 20)
            fds = {name: stack.enter_context(self._connect(f"node{node}.{name}")).fileno()
                   for name in ("eth", "control")}
            ours, theirs = socket.socketpair()
            fds.update(ram=memory, agent=stack.enter_context(theirs).fileno())
            self._spawn(self._machine.command(node, fds), f"node{node}.qemu", list(fds.values()))
        self.agents.append(Agent(f"node{node}", ours, self.monitor))

    def _start_script(self, node: int, words: Sequence[str]) -> Job:
        environment = [*self._environment(node), f"IPATH_WAIT_SECONDS={self._port_seconds}"]
        return self.agents[node].start(words, "/", environment, None, False)

    def _everywhere(self, words: Sequence[str], what: str) -> None:
        """Run one of the lab's own scripts on every node, within the present step's limit."""
        jobs = [self._start_script(node, words) for node in range(len(self.agents))]
        self.monitor.wait(lambda: all(job.ended for job in jobs) or any(job.status for job in jobs),
                          self._step_seconds)
        for job in sorted(jobs, key=lambda job: not job.ended):
            if job.status != 0:
                print(job.stdout, self._tail(f"{job.agent.name}.console"), file=sys.stderr, sep="")
                raise LabError(f"{job.agent.name} {what}: "
                               f"{_cause(job) or f'no answer in {self._step_seconds:g} s'}")

    def _bring_up(self) -> None:
        self._has_ipoib = self._machine.kernel.has("INFINIBAND_IPOIB")
        limit = self.options.boot_timeout
        deadline = time.monotonic() + (limit or PATIENCE)

        def left() -> float:
            return min(max(round(deadline - time.monotonic(), 3), 0), LONGEST_WAIT)

        def wait_for_ports(*words: str) -> None:
            """The guests keep this time, since they can say what is missing."""
            usual = PORT_SECONDS + PORT_SECONDS_A_NODE * self.options.nodes
            usual += topology.extra_seconds(self.options.topology)
            self._port_seconds = math.ceil(left() if limit else min(left(), usual))
            self._step_seconds = self._port_seconds + ANSWER_GRACE
            self._everywhere(["ipath-wait", *words], "is not ready")

        self.monitor.wait(lambda: all(agent.ready for agent in self.agents), left())
        for agent in self.agents:
            if not agent.ready:
                if tail := self._tail(f"{agent.name}.console"):
                    print(tail, file=sys.stderr)
                raise LabError(f"{agent.name} did not boot in {limit or PATIENCE:g} s")
        self._step_seconds = left()
        self._everywhere(["ipath-boot", *map(guest_path, self._machine.shares)], "did not start")
        # opensm clears a switch's PortStateChange after it has read the ports, and no trap reaches
        # it during its first sweep. So it would never learn of a link that came up in between.
        if self.options.has_switch:
            wait_for_ports("--links")
        wait_for_ports()
        self._step_seconds = PATIENCE
        self._unsaved = True
        self.check()
        if self.options.fault is not None:
            self.control(f"fault {self.options.fault}")

    def _finish(self) -> None:
        if failure := self._save(PATIENCE):
            self.monitor.wait(lambda: True, None)
            self.check()
            raise LabError(failure)
        if self._machine.kernel.has("DEBUG_KMEMLEAK"):
            self._everywhere(["ipath-leaks"], "failed the leak scan")
        # The answer comes after the model has judged all that the guests have written.
        self.control("restore")
        self.monitor.wait(lambda: True, None)
        self.check()

    def _tail(self, name: str) -> str:
        return "\n".join(self.log(name).splitlines()[-25:])

    def _save(self, patience: float) -> str | None:
        """Have each guest that lives save its files, even in a broken lab. Return what failed."""
        words = ["ipath-save", *map(guest_path, self._machine.shares)]
        jobs = [self._start_script(node, words) for node in range(len(self.agents))]
        with self.monitor.changed:
            self.monitor.changed.wait_for(
                lambda: all(job.ended or job.agent.gone for job in jobs), patience)
        self._unsaved = False
        return next((f"{job.agent.name} could not save its files: {_cause(job) or 'no answer'}"
                     for job in jobs if job.status != 0 and not job.agent.gone), None)

    def _stop(self, error: BaseException | None) -> None:
        """End every process. If the run broke, name the first cause that the logs show."""
        with self._resources:
            try:
                with self._processes:
                    if self._unsaved and (failure := self._save(SAVE_GRACE)):
                        say(failure)
                    self._diagnose(error)
            finally:
                deadline = time.monotonic() + SAVE_GRACE
                for agent in self.agents:
                    agent.join(deadline - time.monotonic())
                if self._live_capture:
                    self._live_capture.finish(hurry=error is not None)

    def _diagnose(self, error: BaseException | None) -> None:
        if self.options.changes and error:
            changes.judge(self.options.changes, self.log("node0.console"))
        if isinstance(error, Timeout) or (error and error is self.monitor.failure):
            self.check()
        if isinstance(error, LabError) and error is self.monitor.failure:
            for name in ("fabric.log", *(f"{agent.name}.qemu" for agent in self.agents)):
                if tail := self._tail(name):
                    say(f"{name}: {tail}")
