# SPDX-License-Identifier: GPL-2.0
"""Uses a lab that stays, as `ipath-lab up` or staying.up() has left it.

    with Attachment() as lab:
        print(lab.run("ibstat", node=1).stdout)

Leaving the block kills the jobs that still run, and leaves the lab up. It raises LabError if a
kernel warned, or the model reported misuse, during the block.
"""

import contextlib
from pathlib import Path
from types import TracebackType

from . import records, sockets, staying
from .agent import Agent
from .host import LabError
from .session import PATIENCE, Session


class Attachment(Session):
    def __init__(self, name: str | None = None):
        super().__init__()
        self._name = name

    def __enter__(self) -> "Attachment":
        if not (entry := staying.find(self._name)):
            raise LabError(f"{staying.absence(self._name)}; ipath-lab up starts one")
        with contextlib.ExitStack() as stack:
            self._entry = stack.enter_context(entry)
            if entry.verdict():
                raise self._ending()
            if not entry.record.layout:
                raise LabError(f"{entry.record.title} is still booting")
            self.options, self.layout = entry.record.options, entry.record.layout
            self._folder_in_guest = self._working_folder()
            self._known_cores = self._cores()
            for name in records.log_names(self.options.nodes):
                with contextlib.suppress(FileNotFoundError):
                    self._old_bytes[name] = self.path(name).stat().st_size
            stack.callback(self._close_control)
            for name in (f"node{node}" for node in range(self.options.nodes)):
                self.agents.append(Agent(name, sockets.connect(entry.place / name), self.monitor))
                stack.callback(self.agents[-1].hang_up)
            self._resources = stack.pop_all()
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None,
                 traceback: TracebackType | None) -> None:
        with self._resources:
            self._name_new_cores()
            # Only the keeper's end closes a channel.
            if error is self.monitor.failure and any(agent.gone for agent in self.agents):
                raise self._ending() from None
            if not error:
                self.check()

    def _ending(self) -> LabError:
        verdict = self._entry.verdict(wait=True)
        if verdict == staying.GOOD:
            return LabError(f"{self._entry.record.title} was taken down")
        self._entry.show_log()
        return LabError(f"{self._entry.record.title} has failed: {verdict}")

    def _working_folder(self) -> str:
        """Return ours if the guests have it, and otherwise the lab's."""
        shares = self.layout.shares
        for folder in (Path.cwd(), *Path.cwd().parents):
            if folder in shares:
                return str(shares[folder] / Path.cwd().relative_to(folder))
        return shares[self._entry.record.folder]

    def _listeners(self, node: int) -> str:
        job = self._start_script(node, ["ipath-listening", "--list"])
        job.wait(PATIENCE)
        return job.stdout
