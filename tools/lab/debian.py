# SPDX-License-Identifier: GPL-2.0
"""Fetches and unpacks Debian packages, from the host's apt sources, without installing them.

A `release` of None is the host's. Another release comes from the same mirror.
"""

import datetime
import platform
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from .host import LabError, cache, cached, locked, run, say

PACKAGE_NAME = re.compile(r"[a-z0-9][a-z0-9+.-]+")
CODENAMES = {"12": "bookworm", "13": "trixie"}
# Also a release: Debian 13, with the newer packages of its backports in place of its own.
BACKPORTS = "13-backports"
KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


def host_release() -> str:
    return platform.freedesktop_os_release().get("VERSION_ID", "")


def is_foreign(release: str | None) -> bool:
    return release is not None and release != host_release()


def mirror(label: str = "Debian") -> str:
    """Return the address from which the host gets one of Debian's archives."""
    with locked("apt-lists"):
        addresses = _apt("apt-get", "indextargets", "--format", "$(REPO_URI)",
                         "Created-By: Packages", f"Label: {label}", "Component: main").split()
    if not addresses:
        raise LabError(f"apt has no list from a {label} mirror (run apt-get update)")
    return addresses[0]


def _apt(program: str, *words: str, cwd: Path | None = None, lists: Path | None = None) -> str:
    """Run apt as if no package were installed. It writes nothing outside our cache."""
    folder = lists or cache() / "apt"
    (folder / "archives" / "partial").mkdir(parents=True, exist_ok=True)
    (folder / "status").touch()
    options = {
        "Dir::State::status": folder / "status",
        "Dir::State::extended_states": folder / "extended_states",
        "Dir::Cache": folder,
        "Dir::Cache::pkgcache": "pkgcache.bin",
        "Dir::Cache::srcpkgcache": "srcpkgcache.bin",
        "Debug::NoLocking": "true",
        "APT::Install-Recommends": "false",
        "APT::Sandbox::User": "root",
        "Acquire::Retries": "3",
    }
    if lists:
        words = ("-c", str(lists / "apt.conf"), *words)
    return run([program, "-q", *(f"-o{key}={value}" for key, value in options.items()), *words],
               cwd=cwd)


def _lists(release: str | None) -> Path | None:
    """Return the folder of another release's package lists, or None for the host's."""
    if not release or not is_foreign(release):
        return None
    codename = CODENAMES[release.removesuffix("-backports")]
    suites = [codename, f"{codename}-backports"] if release == BACKPORTS else [codename]

    def build(folder: Path) -> None:
        (folder / "lists" / "partial").mkdir(parents=True)
        (folder / "sources.list").write_text(
            "".join(f"deb [signed-by={KEYRING}] {mirror()} {suite} main\n" for suite in suites))
        # The host's hooks would take our lists for the host's.
        (folder / "apt.conf").write_text(
            f'Dir::Etc::sourcelist "{folder}/sources.list"; Dir::Etc::sourceparts "-";\n'
            f'Dir::State::lists "{folder}/lists"; APT::Default-Release "{suites[-1]}";\n'
            '#clear APT::Update;\n')
        _apt("apt-get", "update", "--error-on=any", lists=folder)
        # A lab may still be using the newest of the others.
        for old in sorted(cache().glob(f"apt-{release}-????-??-??"))[:-2]:
            shutil.rmtree(old, ignore_errors=True)

    # Old lists name files that the mirror no longer has.
    return cached(f"apt-{release}-{datetime.date.today()}",
                  f"fetching Debian {release}'s package lists", build)


def _ask(release: str | None, program: str, *words: str, cwd: Path | None = None) -> str:
    lists = _lists(release)
    with locked(f"{lists.name if lists else 'apt'}-lists"):
        return _apt(program, *words, cwd=cwd, lists=lists)


def _record(name: str, release: str | None = None) -> dict[str, str]:
    """Return the control fields of the version of a package that apt would pick."""
    text = ""
    if PACKAGE_NAME.fullmatch(name) and name in _ask(release, "apt-cache", "pkgnames",
                                                     name).split():
        text = _ask(release, "apt-cache", "show", "--no-all-versions", name)
    fields = dict(re.findall(r"^(\w+): (.*)$", text, re.MULTILINE))
    if "Version" not in fields:
        raise LabError(f"apt knows no package '{name}' (a misspelling, or run apt-get update)")
    return fields


def check(name: str, release: str | None = None) -> None:
    """Refuse a package that apt does not know."""
    _record(name, release)


def dependency(name: str, pattern: str, release: str | None = None) -> str:
    """Return the package, matching a pattern, on which another depends."""
    for word in re.split(r"[ ,|]+", _record(name, release).get("Depends", "")):
        if re.fullmatch(pattern, word):
            return word
    raise LabError(f"{name} depends on no package like {pattern}")


def newest(name: str, pattern: str) -> str:
    """Return the package for which a metapackage of the backports stands.

    The mirror is asked once a day. While it cannot be reached, its last answer holds.
    """
    answer = cache() / f"newest-{name}"
    with locked(answer.name):
        last = answer.read_text() if answer.exists() else ""
        if not last or datetime.date.fromtimestamp(answer.stat().st_mtime) != datetime.date.today():
            try:
                last = dependency(name, pattern, BACKPORTS)
            except LabError as error:
                if not last:
                    raise
                say(f"keeping to {last} for today: {error}")
            answer.write_text(last)
    return last


def closure(names: Sequence[str], release: str | None = None) -> list[str]:
    """Return the packages, given by name or by a file's path, and all that they depend on."""
    plan = _ask(release, "apt-get", "--simulate", "install", *names)
    return re.findall(r"^Inst (\S+)", plan, re.MULTILINE)


def fetch(names: Sequence[str], release: str | None = None) -> list[Path]:
    """Return the packages' files, downloading those that the cache lacks."""
    lists = _lists(release)
    folder = cache() / (f"debs-{release}" if lists else "debs")
    folder.mkdir(exist_ok=True)
    # apt lists only files that its working folder lacks, so ask from another.
    listing = _ask(release, "apt-get", "download", "--print-uris", *names, cwd=cache() / "locks")
    sizes = {folder / name: int(size)
             for name, size in re.findall(r"^'\S+' (\S+) (\d+)", listing, re.MULTILINE)}
    with locked(folder.name):
        missing = [file.name.split("_")[0] for file, size in sizes.items()
                   if not file.exists() or file.stat().st_size != size]
        if missing:
            _apt("apt-get", "download", *missing, cwd=folder, lists=lists)
    return list(sizes)


def unpack(names: Sequence[str], root: Path, release: str | None = None) -> None:
    """Unpack the packages' files under a folder. No maintainer script runs."""
    script = ('root=$1; shift; for deb; do dpkg-deb --fsys-tarfile "$deb" | '
              'tar -x --keep-directory-symlink --no-same-owner -C "$root"; done')
    run(["bash", "-e", "-o", "pipefail", "-c", script, "unpack", root, *fetch(names, release)])
