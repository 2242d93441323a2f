# SPDX-License-Identifier: GPL-2.0
"""The environment of the guests' commands: the lab's variables, and those of --env."""

import os
import re
from collections.abc import Sequence

from .host import LabError

USUAL = ("PATH=/lab/bin:/usr/local/bin:/usr/sbin:/usr/bin", "HOME=/root", "LANG=C.UTF-8")
# The guests' scripts depend on these.
RESERVED = ("NODE", "NODES", "IPATH_DRIVER", "IPATH_CARDS", "IPATH_ADDRESS", "IPATH_IPOIB",
            "IPATH_SM_NODE", "IPATH_SM_OPTIONS")


def resolve(given: Sequence[str]) -> list[str]:
    """Return NAME=VALUE for each. A lone NAME has the host's value, or stays unset with it."""
    settings = []
    for text in given:
        name, equals, _ = text.partition("=")
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) or "\0" in text:
            raise LabError(f"--env: {name!r} is no name of a variable; give NAME or NAME=VALUE")
        if name in RESERVED:
            raise LabError(f"--env {name}: the lab sets this variable itself")
        if equals:
            settings.append(text)
        elif name in os.environ:
            settings.append(f"{name}={os.environ[name]}")
    return settings
