"""The faults, dealt from a shuffled deck so that each kind comes once in every round.

Several strike at once, but only one at a time on each host. That keeps out the pairs of failures on
one node for which docs/failures.md promises less.
"""

import base64
import contextlib
import itertools
import os
import random
import signal
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from pathlib import Path
from random import Random

import evidence
import isolation
from cluster import ADDRESSES, LEASE, NODES, Cluster
from evidence import Harm, Strike
from waiting import say, until
from workload import FOR_EVER, Submission, Workload

# A lost node's job needs another node to run on.
AT_ONCE = len(NODES) - 1
CONTROLLER_ROLES = ("leader", "standby")
Affliction = Callable[[str], AbstractContextManager[None]]


@contextlib.contextmanager
def stopped(pids: list[int]) -> Iterator[None]:
    isolation.send(signal.SIGSTOP, pids)
    try:
        yield
    finally:
        isolation.send(signal.SIGCONT, pids)


@contextlib.contextmanager
def filled(disk: Path) -> Iterator[None]:
    """Whatever room comes free meanwhile is taken too."""
    is_over = threading.Event()

    def top_up() -> None:
        room = os.statvfs(disk)
        with contextlib.suppress(OSError):
            os.posix_fallocate(filler, os.fstat(filler).st_size, room.f_bavail * room.f_frsize)

    def keep_full() -> None:
        while not is_over.wait(0.02):
            top_up()

    filler = os.open(disk / "filler", os.O_WRONLY | os.O_CREAT)
    top_up()
    keeper = threading.Thread(target=keep_full)
    keeper.start()
    try:
        yield
    finally:
        is_over.set()
        keeper.join()
        os.ftruncate(filler, 0)
        os.close(filler)
        os.remove(disk / "filler")


class Faults:
    def __init__(self, cluster: Cluster, workload: Workload, seed: int, only: str) -> None:
        self.cluster, self.workload, self.seed = cluster, workload, seed
        self.struck: list[Strike] = []
        self.turns = {host: threading.Lock() for host in (*ADDRESSES, "controllers")}
        if not cluster.has_postgres:
            self.turns["db"] = self.turns["controllers"]
        self.numbers = itertools.count()
        self.round = 0
        ways: dict[str, Affliction] = {
            "killed": self.killed,
            "paused": self.paused,
            "cut off": cluster.cut,
        }
        places = {
            "leader": self.afflict_leader,
            "login node": self.afflict_login,
            "agent": self.afflict_node,
            "lost node's agent": self.lose_node,
        }
        if cluster.has_postgres:
            places |= {"database": self.afflict_database, "standby": self.afflict_standby}
        kinds = {
            f"{place} {way}": (strike, affliction)
            for place, strike in places.items()
            for way, affliction in ways.items()
        } | {
            "store's disk full": (self.fill_store, lambda _: filled(cluster.store)),
            "spool full": (self.fill_spool, lambda node: filled(cluster.spools[node])),
            "spool full, and agent killed": (self.fill_spool, self.restarted_when_full),
            "supervisor killed": (self.break_steps, self.supervisor_killed),
            "supervisor paused": (self.afflict_node, self.supervisor_paused),
            "supervisors and agent killed": (self.break_steps, self.everything_killed),
            "lost node's supervisors paused": (self.lose_node, self.cut_with_supervisors_paused),
            "node cut from the next": (self.afflict_node, self.cut_from_next),
        }
        if cluster.has_postgres:
            from_database: Affliction = lambda host: cluster.cut(host, "db")
            kinds["leader cut from the database"] = (self.afflict_leader, from_database)
        self.kinds = {name: kind for name, kind in kinds.items() if only in name}

    def strike_until(self, is_enough: Callable[[], bool]) -> None:
        """Plays at least one whole round."""
        has_failed = threading.Event()

        def play(name: str) -> None:
            if has_failed.is_set() or (self.round > 1 and is_enough()):
                return
            strike, affliction = self.kinds[name]
            chance = Random(f"{self.seed} round {self.round} {name}")
            time.sleep(chance.uniform(0, 4) if self.round > 1 else 0)
            try:
                strike(name, affliction, chance)
            except Exception:
                has_failed.set()
                raise

        while not self.round or not is_enough():
            self.round += 1
            deck = sorted(self.kinds)
            Random(f"{self.seed} round {self.round}").shuffle(deck)
            if self.round == 1:
                # Each new leader counts silence afresh, so this keeps a run of one round short.
                deck.sort(key=lambda name: "lost" in name)
            with ThreadPoolExecutor(1) as controllers, ThreadPoolExecutor(AT_ONCE) as others:
                played = [
                    (controllers if n.startswith(CONTROLLER_ROLES) else others).submit(play, n)
                    for n in deck
                ]
            for card in played:
                card.result()
            say(f"round {self.round} is over, with {self.workload.acknowledged} jobs acknowledged")

    def summary(self) -> str:
        counts = sorted(Counter(strike.name for strike in self.struck).items())
        return f"{len(self.struck)} faults: " + "; ".join(f"{name} {n}" for name, n in counts)

    @contextlib.contextmanager
    def noted(self, name: str, host: str, harm: Harm) -> Iterator[None]:
        strike = Strike(name, host, harm, began=time.time())
        self.struck.append(strike)
        say(f"{host}: {name}")
        yield
        strike.ended = time.time()
        say(f"{host}: over")

    def linger(self, chance: Random) -> None:
        is_long = chance.random() < 0.15 and self.round > 1
        time.sleep(chance.uniform(0.1, 2.5 * LEASE if is_long else 1.5))

    @contextlib.contextmanager
    def some_node(self, chance: Random) -> Iterator[str]:
        order = chance.sample(NODES, len(NODES))

        def take() -> str | None:
            return next((node for node in order if self.turns[node].acquire(blocking=False)), None)

        node = until("a node is free", take)
        try:
            yield node
        finally:
            self.turns[node].release()

    def afflict_leader(self, name: str, affliction: Affliction, chance: Random) -> None:
        with self.turns["controllers"]:
            host = until("a controller leads", self.cluster.leader)
            has_standby = len(self.cluster.controllers) > 1
            # A lone controller cannot tell its own cut link from the silence of every node.
            harm = Harm.SILENCE if "cut" in name and not has_standby else Harm.NONE
            with self.noted(name, host, harm), affliction(host):
                if has_standby:
                    until("another leads", lambda: self.cluster.leader() not in (None, host))
                self.linger(chance)

    def afflict_standby(self, name: str, affliction: Affliction, chance: Random) -> None:
        with self.turns["controllers"]:
            leader = until("a controller leads", self.cluster.leader)
            host = chance.choice([c for c in self.cluster.controllers if c != leader])
            with self.noted(name, host, Harm.NONE), affliction(host):
                self.linger(chance)

    def afflict_database(self, name: str, affliction: Affliction, chance: Random) -> None:
        with self.turns["db"], self.noted(name, "db", Harm.NONE), affliction("db"):
            self.linger(chance)

    def afflict_login(self, name: str, affliction: Affliction, chance: Random) -> None:
        with self.turns["login"], self.noted(name, "login", Harm.NONE), affliction("login"):
            self.linger(chance)

    def afflict_node(self, name: str, affliction: Affliction, chance: Random) -> None:
        harm = Harm.SILENCE if "agent" in name else Harm.NONE
        with self.some_node(chance) as node, self.noted(name, node, harm), affliction(node):
            self.linger(chance)

    def break_steps(self, name: str, affliction: Affliction, chance: Random) -> None:
        with self.some_node(chance) as node, self.noted(name, node, Harm.STEPS), affliction(node):
            time.sleep(chance.uniform(0, 0.5))

    def fill_spool(self, name: str, affliction: Affliction, chance: Random) -> None:
        harm = Harm.LAUNCHES
        with self.some_node(chance) as node, self.noted(name, node, harm), affliction(node):
            self.workload.submit(self.bulky_job(f"--nodelist={node}"))
            self.linger(chance)

    def fill_store(self, name: str, affliction: Affliction, chance: Random) -> None:
        with self.turns["db"], self.noted(name, "db", Harm.NONE), affliction("db"):
            until("a submit is refused", lambda: not self.workload.submit(self.bulky_job()))
            self.linger(chance)

    def bulky_job(self, *options: str) -> Submission:
        """One that does not fit in room which the store already has."""
        ballast = [
            f"BALLAST{index}={base64.b32encode(os.urandom(15_000)).decode()}" for index in range(4)
        ]
        export = f"--export=ALL,{','.join(ballast)}"
        return Submission(f"bulky{next(self.numbers)}", options=[export, *options])

    def lose_node(self, name: str, affliction: Affliction, chance: Random) -> None:
        """Lasts until a job that would have gone on for ever there has been started elsewhere."""
        with self.some_node(chance) as node:
            job = until("a submit is acknowledged", lambda: self.submit_lasting_job(node))
            until(f"{job.name} starts", lambda: self.executions(job.name))

            def runs_elsewhere() -> bool:
                # Refused until the job is pending again.
                self.cluster.command("scontrol", "update", f"JobId={job.job}", "ReqNodeList=")
                return self.executions(job.name)[-1].words("start", 2) != [node]

            with self.noted(name, node, Harm.SILENCE), affliction(node):
                until(f"{job.name} starts again", runs_elsewhere)
                time.sleep(chance.uniform(0.3, 1))
            self.workload.let_end(job.name)

    def submit_lasting_job(self, node: str) -> Submission | None:
        name, options = f"lasting{next(self.numbers)}", [f"--nodelist={node}"]
        job = Submission(name, ticks=FOR_EVER, exit="7", child="meek", options=options)
        if self.workload.submit(job):
            return job
        self.workload.let_end(name)
        return None

    def executions(self, job: str) -> list[evidence.Execution]:
        return evidence.read_executions(self.cluster, job)

    @contextlib.contextmanager
    def killed(self, host: str) -> Iterator[None]:
        daemon = self.cluster.daemons[host]
        backends = daemon.children() if host == "db" else []
        daemon.stop()
        isolation.send(signal.SIGKILL, backends)
        try:
            yield
        finally:
            daemon.start()

    @contextlib.contextmanager
    def paused(self, host: str) -> Iterator[None]:
        daemon = self.cluster.daemons[host]
        with stopped([daemon.process.pid]), stopped(daemon.children() if host == "db" else []):
            yield

    @contextlib.contextmanager
    def restarted_when_full(self, node: str) -> Iterator[None]:
        with filled(self.cluster.spools[node]):
            with self.killed(node):
                pass
            yield

    def some_supervisor(self, node: str) -> list[int]:
        """A busy one, if there is any."""
        found = until(f"{node} has a supervisor", lambda: self.cluster.supervisors(node))
        return [random.choice([pid for pid, is_busy in found.items() if is_busy] or list(found))]

    @contextlib.contextmanager
    def supervisor_killed(self, node: str) -> Iterator[None]:
        isolation.send(signal.SIGKILL, self.some_supervisor(node))
        yield

    def supervisor_paused(self, node: str) -> AbstractContextManager[None]:
        return stopped(self.some_supervisor(node))

    @contextlib.contextmanager
    def everything_killed(self, node: str) -> Iterator[None]:
        with self.killed(node):
            isolation.send(signal.SIGKILL, list(self.cluster.supervisors(node)))
            yield

    @contextlib.contextmanager
    def cut_with_supervisors_paused(self, node: str) -> Iterator[None]:
        with stopped(list(self.cluster.supervisors(node))), self.cluster.cut(node):
            yield

    def cut_from_next(self, node: str) -> AbstractContextManager[None]:
        return self.cluster.cut(node, NODES[(NODES.index(node) + 1) % len(NODES)])
