"""The jobs: what each does, handing them in, and waiting until all are over."""

import contextlib
import itertools
import math
import random
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from cluster import Cluster
from waiting import PATIENCE, Stuck

SUBMITTERS = 3
MEAN_PAUSE = 0.3
FOR_EVER = 10**9
# Drover holds a job that has lost its node this often, for a person to look at.
AUTOMATIC_REQUEUES = 5


@dataclass
class Submission:
    name: str
    ticks: int = 0
    exit: str = "0"
    child: str = "none"
    options: list[str] = field(default_factory=list)
    # Of its step, if it has one.
    step_options: list[str] = field(default_factory=list)
    ranks: int = 0
    array_size: int = 0
    # A step from the login node, with no batch job around it.
    is_attached: bool = False
    # The id that `sbatch` gave, or what it said instead.
    job: str | None = None
    refusal: str | None = None

    @property
    def units(self) -> list[str]:
        """The name of each job that it makes."""
        return [f"{self.name}_{task}" for task in range(self.array_size)] or [self.name]

    @property
    def is_requeueable(self) -> bool:
        return not self.is_attached and "--no-requeue" not in self.options

    @property
    def words(self) -> list[str]:
        return ["./job", self.name, str(self.ticks), self.exit, self.child, *self.step_options]


def plan(seed: int, number: int) -> Submission:
    chance = random.Random(f"{seed} job {number}")
    job = Submission(
        name=f"j{number}",
        ticks=chance.randrange(chance.choices([1, 5, 20, 100], [30, 35, 30, 5])[0]),
        exit=str(chance.choice([0, chance.randrange(1, 250)])),
        child=chance.choices(["none", "meek", "stubborn"], [85, 10, 5])[0],
    )
    kind = chance.choices(["script", "signal", "array", "step", "attached"], [45, 5, 10, 32, 8])[0]
    network = ["--network=sn_all"] if chance.random() < 0.2 else []
    if kind in ("step", "attached"):
        nodes = chance.randint(1, 3)
        job.ranks = nodes * chance.randint(1, 2)
        shape = [f"--nodes={nodes}", f"--ntasks={job.ranks}"]
        job.options, job.step_options = list(shape), [*shape, f"--job-name={job.name}"]
        job.is_attached = kind == "attached"
        if job.is_attached or chance.random() < 0.5:
            job.step_options += network
            network = []
    elif kind == "array":
        job.array_size = chance.randint(2, 8)
        job.options = [f"--array=0-{job.array_size - 1}"]
    elif kind == "signal":
        job.exit = "signal"
    job.options += network + (["--no-requeue"] if chance.random() < 0.1 else [])
    return job


class Workload:
    def __init__(self, cluster: Cluster, seed: int) -> None:
        self.cluster, self.seed = cluster, seed
        self.submissions: list[Submission] = []
        self.attached: list[threading.Thread] = []
        self.numbers = itertools.count()

    @property
    def acknowledged(self) -> int:
        return sum(len(submission.units) for submission in self.submissions if submission.job)

    def submit(self, submission: Submission) -> bool:
        """Says whether it was acknowledged."""
        self.submissions.append(submission)
        name = submission.name
        if submission.is_attached:
            redirected = ["sh", "-c", f'exec "$@" >output/{name} 2>&1', "sh"]
            process = self.cluster.spawn(*redirected, *submission.words)
            waiter = threading.Thread(target=process.communicate)
            waiter.start()
            self.attached.append(waiter)
            return False
        common = ["--parsable", f"--job-name={name}", "--output=output/%x", "--open-mode=append"]
        ran = self.cluster.command("sbatch", *common, *submission.options, *submission.words)
        if ran.returncode == 0:
            submission.job = ran.stdout.strip()
        else:
            submission.refusal = ran.stderr.strip()
        return ran.returncode == 0

    def let_end(self, name: str) -> None:
        """However many ticks the job has left."""
        (self.cluster.work / "evidence" / f"{name}.go").touch()

    @contextlib.contextmanager
    def flowing(self) -> Iterator[None]:
        is_over = threading.Event()

        def keep_submitting() -> None:
            while not is_over.wait(random.expovariate(1 / MEAN_PAUSE)):
                self.submit(plan(self.seed, next(self.numbers)))

        def keep_releasing() -> None:
            while not is_over.wait(10):
                self.release_unlucky()

        with ThreadPoolExecutor(SUBMITTERS + 1) as pool:
            users = [
                pool.submit(task) for task in [keep_releasing, *[keep_submitting] * SUBMITTERS]
            ]
            try:
                yield
            finally:
                is_over.set()
        for user in users:
            user.result()

    def release_unlucky(self) -> None:
        """The only help that Drover gets."""
        fields = "JobID:20,RestartCnt:10,PriorityLong:20"
        queue = self.cluster.command("squeue", "-h", "-t", "pending", "-O", fields).stdout
        for job, restarts, priority in map(str.split, queue.splitlines()):
            if int(restarts) > AUTOMATIC_REQUEUES and priority == "0":
                self.cluster.command("scontrol", "release", job, user=0)

    def hurry_to_end(self) -> None:
        self.let_end("all")
        self.await_end()
        (self.cluster.work / "evidence/all.go").unlink()

    def await_end(self) -> None:
        fewest, since = math.inf, time.monotonic()
        while left := len(self.cluster.output("squeue", "-hr").splitlines()) + sum(
            thread.is_alive() for thread in self.attached
        ):
            if left < fewest:
                fewest, since = left, time.monotonic()
            elif time.monotonic() - since > PATIENCE:
                raise Stuck(f"{left} jobs and commands never ended")
            self.release_unlucky()
            time.sleep(0.3)
        self.cluster.await_idle()
