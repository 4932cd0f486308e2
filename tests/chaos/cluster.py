"""A database, controllers, a login node and compute nodes, each on a host of its own.

A host is a network namespace and a host name, with a cable to one bridge. The store and each
node's state are on small file systems in memory.
"""

import contextlib
import itertools
import json
import os
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import isolation
from waiting import PATIENCE, Stuck, until

NODES = ("n1", "n2", "n3", "n4", "n5")
CONTROLLERS = ("c1", "c2", "c3")
ADDRESSES = {
    host: f"10.77.0.{number}"
    for number, host in enumerate(("db", *CONTROLLERS, "login", *NODES), 1)
}
LEASE = 5
WINDOWS = 4
USER = 65534
PATH = "/usr/bin:/bin:/usr/sbin:/sbin"
AS_USER = ["setpriv", f"--reuid={USER}", f"--regid={USER}", "--clear-groups"]
SETTINGS = f"""
lease = {LEASE}
kill_wait = 2
windows = {WINDOWS}
default_memory_per_cpu = "100M"
"""
# A log of the usual size would never need more room in so short a life.
POSTGRES_SETTINGS = (
    f"listen_addresses={ADDRESSES['db']}",
    "unix_socket_directories=",
    "shared_buffers=16MB",
    "min_wal_size=2MB",
    "max_wal_size=8MB",
    "log_checkpoints=off",
)


def run(*words: str | Path, feed: str = "") -> str:
    ran = subprocess.run(
        words, input=feed, capture_output=True, text=True, env={"PATH": PATH}, cwd="/", check=False
    )
    if ran.returncode:
        raise RuntimeError(f"{words} failed: {ran.stderr}")
    return ran.stdout


def mount_disk(directory: Path, megabytes: int) -> Path:
    directory.mkdir(parents=True, exist_ok=True)
    run("mount", "-n", "-t", "tmpfs", "-o", f"size={megabytes}m,mode=755", "none", directory)
    return directory


class Daemon:
    """Started again if it ends by itself, as a service manager would have it."""

    def __init__(self, words: Sequence[str | Path], log: Path) -> None:
        self.words, self.log = words, log
        self.turn = threading.RLock()
        self.start()

    def start(self) -> None:
        with self.turn, self.log.open("a") as log:
            self.is_wanted = True
            self.process = subprocess.Popen(
                self.words,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={"PATH": PATH},
                cwd="/",
                start_new_session=True,
            )

    def stop(self, how: int = signal.SIGKILL) -> None:
        with self.turn:
            self.is_wanted = False
            self.process.send_signal(how)
            self.process.wait(PATIENCE)

    def revive(self) -> int | None:
        """Gives its exit status, if it had ended by itself."""
        with self.turn:
            status = self.process.poll() if self.is_wanted else None
            if status is not None:
                self.start()
            return status

    def children(self) -> list[int]:
        return [found.pid for found in isolation.processes() if found.parent == self.process.pid]


class Cluster:
    def __init__(self, scratch: Path, drover: Path, has_postgres: bool) -> None:
        self.scratch, self.has_postgres = scratch, has_postgres
        self.controllers = CONTROLLERS if has_postgres else CONTROLLERS[:1]
        self.work, self.drover = scratch / "work", scratch / "drover"
        self.daemons: dict[str, Daemon] = {}
        self.deaths: list[str] = []
        self.cuts = itertools.count()
        os.umask(0o022)
        scratch.chmod(0o755)
        # Other users may have no way into the build directory.
        shutil.copy(drover, self.drover)
        for directory in (self.work, self.work / "evidence", self.work / "output"):
            directory.mkdir()
            os.chown(directory, USER, USER)
        shutil.copy(Path(__file__).with_name("job"), self.work)
        os.mkfifo(self.work / "silence")
        os.chown(self.work / "silence", USER, USER)
        mount_disk(Path("/dev/shm"), 64).chmod(0o1777)
        self.wire()
        self.spools = {node: mount_disk(scratch / node / "state", 8) for node in NODES}
        self.store = mount_disk(scratch / ("db/disk" if has_postgres else "c1/state"), 256)
        if has_postgres:
            self.start_postgres()
        self.start_drover()
        threading.Thread(target=self.keep_alive, daemon=True).start()

    def wire(self) -> None:
        run("ip", "link", "add", "br0", "up", "type", "bridge")
        for host, address in ADDRESSES.items():
            home = self.scratch / host
            home.mkdir()
            for kind in ("net", "uts"):
                (home / kind).touch()
            script = f"""echo {host} >/proc/sys/kernel/hostname
                ip link add eth0 up type veth peer name to-{host} netns {os.getpid()}
                ip address add {address}/24 dev eth0; ip link set lo up"""
            run("unshare", f"--net={home}/net", f"--uts={home}/uts", "sh", "-ec", script)
            run("ip", "link", "set", f"to-{host}", "up", "master", "br0")

    def on(self, host: str) -> list[str]:
        return ["nsenter", f"--net={self.scratch}/{host}/net", f"--uts={self.scratch}/{host}/uts"]

    def start(self, host: str, *words: str | Path) -> None:
        self.daemons[host] = Daemon([*self.on(host), *words], self.scratch / f"{host}.log")

    def start_postgres(self) -> None:
        found = [shutil.which("initdb"), *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))]
        programs = [Path(path).resolve().parent for path in found if path]
        if not programs:
            raise SystemExit("there is no initdb; install PostgreSQL, or give --store sqlite")
        os.chown(self.store, USER, USER)
        data = self.store / "data"
        flags = ["--no-sync", "--auth=trust", "--username=drover", "--wal-segsize=1"]
        run(*AS_USER, programs[-1] / "initdb", *flags, "--encoding=UTF8", data)
        (data / "pg_hba.conf").write_text("host all all 10.77.0.0/24 trust\n")
        settings = [f"--{setting}" for setting in POSTGRES_SETTINGS]
        self.start("db", *AS_USER, programs[-1] / "postgres", "-D", data, *settings)
        probe = [*self.on("db"), f"{programs[-1]}/pg_isready", "-q", "-h", ADDRESSES["db"]]
        until("PostgreSQL is ready", lambda: subprocess.call(probe) == 0)

    def configure(self, host: str, text: str) -> str:
        home = self.scratch / host
        file = home.with_suffix(".toml")
        file.write_text(f"state_dir = '{home}/state'\nrun_dir = '{home}/run'\n{text}")
        return f"--config={file}"

    def start_drover(self) -> None:
        url = f"postgres://drover@{ADDRESSES['db']}/postgres?sslmode=disable"
        shared = (f"store = '{url}'" if self.has_postgres else "") + SETTINGS
        for host in self.controllers:
            head = self.configure(host, f"controller = '{ADDRESSES[host]}'\n{shared}")
            self.start(host, self.drover, "controller", head)
        ask = [str(self.drover), "credentials", head]
        until(
            "a controller answers",
            lambda: subprocess.run(ask, capture_output=True, check=False).returncode == 0,
        )
        for host in ("login", *NODES):
            role = "login" if host == "login" else "compute"
            token = run(self.drover, "token", head, "--role", role)
            own = self.configure(host, "agent_cpus = 10\nagent_memory = 4000\n")
            run(*self.on(host), self.drover, "join", own, feed=token)
            self.start(host, self.drover, "agent", own)
        self.await_idle()

    def await_idle(self) -> None:
        states = ["-h", "-N", "-o", "%T"]
        idle = ["idle"] * len(NODES)
        until("every node is idle", lambda: self.command("sinfo", *states).stdout.split() == idle)

    def keep_alive(self) -> None:
        while True:
            time.sleep(0.3)
            for host, daemon in self.daemons.items():
                status = daemon.revive()
                # PostgreSQL does end when it cannot write its log, or when its last life lingers.
                if status is not None and host != "db":
                    when = time.strftime("%T")
                    self.deaths.append(f"died: the daemon on {host}, at {when}, with {status}")

    def spawn(self, *words: str | Path, user: int = USER) -> subprocess.Popen[str]:
        """On the login node, whose socket is all that a command needs of it."""
        login = self.scratch / "login"
        return subprocess.Popen(
            words,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            env={
                "PATH": f"{login}/state/bin:{PATH}",
                "DROVER_SOCKET": f"{login}/run/door.sock",
                "SLURM_TIME_FORMAT": "%s",
            },
            cwd=self.work,
            user=user,
            group=user,
            extra_groups=[],
        )

    def command(self, *words: str, user: int = USER) -> subprocess.CompletedProcess[str]:
        process = self.spawn(self.drover, *words, user=user)
        try:
            output, errors = process.communicate(timeout=PATIENCE)
        except subprocess.TimeoutExpired:
            process.kill()
            raise Stuck(f"`{' '.join(words)}` neither succeeded nor failed") from None
        return subprocess.CompletedProcess(words, process.returncode, output, errors)

    def output(self, *words: str, user: int = USER) -> str:
        """Of a command that is repeated until it succeeds."""

        def attempt() -> subprocess.CompletedProcess[str] | None:
            ran = self.command(*words, user=user)
            return ran if ran.returncode == 0 else None

        return until(f"`{' '.join(words)}` succeeds", attempt).stdout

    def leader(self) -> str | None:
        pid = (json.loads(self.output("status", "--json")).get("controller") or {}).get("pid")
        return next((c for c in self.controllers if self.daemons[c].process.pid == pid), None)

    def supervisors(self, node: str) -> dict[int, bool]:
        """Their pids, and whether each has a child."""
        living = isolation.processes()
        parents = {process.parent for process in living}
        return {
            process.pid: process.pid in parents
            for process in living
            if process.name == "drover-step"
            and process.session == process.pid
            and str(self.spools[node]) in process.words
        }

    @contextlib.contextmanager
    def cut(self, host: str, other: str | None = None) -> Iterator[None]:
        """Silently drops every packet between the host and the other, or all others."""
        table, far = f"cut{next(self.cuts)}", ADDRESSES[other] if other else "10.77.0.0/24"
        rules = f"""table ip {table} {{
            chain in {{ type filter hook input priority 0; iif eth0 ip saddr {far} drop; }}
            chain out {{ type filter hook output priority 0; oif eth0 ip daddr {far} drop; }}
        }}"""
        run(*self.on(host), "nft", "-f", "-", feed=rules)
        try:
            yield
        finally:
            run(*self.on(host), "nft", "delete", "table", "ip", table)
