"""What the kernel still holds when every job is over, against what it held before the first."""

import contextlib
import os
import re
import signal
from collections.abc import Callable
from pathlib import Path

import isolation
from cluster import NODES, WINDOWS, Cluster, run
from waiting import PATIENCE, Stuck, until

NETWORK_STATE = "ip -o link | cut -d: -f2; ip -4 route show table all; nft list tables; ss -Hlun"
NAMESPACE = re.compile(r"(?:net|mnt|uts):\[\d+\]")
# How long a supervisor keeps a step's output for an `srun` that may only be cut off.
OUTPUT_WAIT = 300


def namespaces() -> set[str]:
    """Those that a thread is in, a descriptor holds, or a mount keeps."""
    found = set(NAMESPACE.findall(Path("/proc/self/mountinfo").read_text()))
    for process in isolation.processes():
        with contextlib.suppress(OSError):
            home = Path(f"/proc/{process.pid}")
            for link in [*home.glob("task/*/ns/*"), *home.glob("fd/*")]:
                with contextlib.suppress(OSError):
                    found |= set(NAMESPACE.findall(os.readlink(link)))
    return found


def cgroups() -> list[Path]:
    found = [Path(path) for origin in isolation.origins() for path, _, _ in os.walk(origin)]
    return [path for path in found if path not in isolation.origins()]


def await_none(find: Callable[[], list[str]], patience: float = PATIENCE) -> list[str]:
    with contextlib.suppress(Stuck):
        until("nothing is left", lambda: not find(), patience)
    return find()


class Baseline:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.namespaces, self.cgroups = namespaces(), cgroups()
        self.networks = {node: self.network_of(node) for node in NODES}

    def network_of(self, node: str) -> set[str]:
        return set(run(*self.cluster.on(node), "sh", "-c", NETWORK_STATE).splitlines())

    def strays(self, may_wait_for_work: bool) -> list[str]:
        daemons = {daemon.process.pid for daemon in self.cluster.daemons.values()}
        ready = ("drover-step", "drover-spare") if may_wait_for_work else ()
        return [
            f"process: {process.pid} {process.name}: {process.words}"
            for process in isolation.processes()
            if process.pid not in {1, os.getpid(), *daemons}
            and process.name != "postgres"
            and not (process.name in ready and process.pid == process.session)
        ]

    def left(self) -> list[str]:
        """With the daemons still running, as a site would have them."""
        problems = self.strays(may_wait_for_work=True)
        problems += [f"cgroup: {path}" for path in cgroups() if path not in self.cgroups]
        problems += [f"namespace: {name}" for name in namespaces() - self.namespaces]
        for node, before in self.networks.items():
            problems += [f"network: {node}: {line}" for line in self.network_of(node) - before]
        return problems

    def windows_taken(self) -> list[str]:
        """Proves that every window is free by taking them all at once."""
        options = ["--immediate=2", f"--nodes={len(NODES)}", "--network=sn_all"]
        hold = ["sh", "-c", "echo; until [ -e taken ]; do sleep 0.1; done"]
        takers = [self.cluster.spawn("srun", *options, *hold) for _ in range(WINDOWS)]
        running = sum(bool(taker.stdout and taker.stdout.readline()) for taker in takers)
        (self.cluster.work / "taken").touch()
        errors = "".join(taker.communicate()[1] for taker in takers)
        (self.cluster.work / "taken").unlink()
        return [f"window: only {running} of {WINDOWS} are free: {errors}"] * (running < WINDOWS)

    def await_nothing_left(self) -> list[str]:
        # A node may be slow to report on a loaded machine, so one miss proves nothing.
        return await_none(self.left) or await_none(self.windows_taken)

    def stop_cluster(self, is_quick: bool) -> list[str]:
        """After a clean stop not even an idle supervisor or a node's own cgroup may remain."""
        self.cluster.await_idle()

        def spare_supervisors() -> list[str]:
            found = [list(self.cluster.supervisors(node)) for node in NODES]
            return [f"process: supervisors {pids}" for pids in found if len(pids) > 1]

        if not is_quick and (spare := await_none(spare_supervisors, OUTPUT_WAIT + PATIENCE)):
            return spare
        for host in ("login", *NODES, *self.cluster.controllers):
            self.cluster.daemons[host].stop(signal.SIGTERM)
        return await_none(
            lambda: self.strays(may_wait_for_work=is_quick) + [f"cgroup: {c}" for c in cgroups()]
        )
