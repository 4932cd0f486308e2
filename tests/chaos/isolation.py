"""The namespaces and cgroups that hold a run, and what can be seen inside them."""

import contextlib
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from waiting import until

HIERARCHIES = ("", "memory", "cpuset")
ORIGINS = "CHAOS_CGROUPS"


def own_cgroups() -> list[Path]:
    """In each hierarchy that Drover uses."""
    places: dict[str, str] = {}
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        places |= dict.fromkeys(controllers.split(","), path)
    found = {}
    for line in Path("/proc/self/mountinfo").read_text().splitlines():
        fields = line.split()
        root, point, kind, flags = fields[3], fields[4], fields[-3], fields[-1].split(",")
        for name in HIERARCHIES:
            if (kind == "cgroup" and name in flags) or (kind == "cgroup2" and not name):
                found[name] = Path(point, os.path.relpath(places[name], root))
    return list(found.values())


def run(name: str, command: list[str]) -> int:
    """Whatever the command starts ends with it."""
    cgroups = [parent / name for parent in own_cgroups()]

    def enter() -> None:
        for cgroup in cgroups:
            (cgroup / "cgroup.procs").write_text("0")

    try:
        for cgroup in cgroups:
            cgroup.mkdir()
            # A new version 1 cpuset takes no process until it is filled.
            if (cgroup / "cpuset.effective_cpus").exists():
                for file in ("cpuset.cpus", "cpuset.mems"):
                    (cgroup / file).write_text((cgroup.parent / file).read_text())
        unshare = ["unshare", "--pid", "--net", "--mount", "--ipc", "--kill-child", "--mount-proc"]
        # The shell stays as the first process, and reaps orphans.
        return subprocess.run(
            [*unshare, "bash", "-c", '"$@"; exit', "init", *command],
            env=os.environ | {ORIGINS: os.pathsep.join(map(str, cgroups))},
            preexec_fn=enter,
            check=False,
        ).returncode
    finally:
        until("the run's cgroups can be removed", lambda: all(map(remove_cgroup, cgroups)))


def remove_cgroup(cgroup: Path) -> bool:
    for directory, _, _ in os.walk(cgroup, topdown=False):
        with contextlib.suppress(OSError):
            os.rmdir(directory)
    return not cgroup.exists()


def origins() -> list[Path]:
    return [Path(path) for path in os.environ[ORIGINS].split(os.pathsep)]


@dataclass(frozen=True)
class Process:
    pid: int
    parent: int
    session: int
    name: str
    words: str


def processes() -> list[Process]:
    """The living, all of which descend from the run."""
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            name, _, rest = (entry / "stat").read_text().partition("(")[2].rpartition(")")
            state, parent, _, session, *_ = rest.split()
            words = (entry / "cmdline").read_text().replace("\0", " ")
            if state != "Z":
                found.append(Process(int(entry.name), int(parent), int(session), name, words))
    return found


def send(signal: int, pids: list[int]) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal)
