"""Holding Drover's history of each job against what the job itself wrote down."""

import enum
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from cluster import LEASE, NODES, Cluster
from workload import Submission

# What an attempt that failed with its node is shown as.
CASUALTIES = ("NODE_FAIL", "REQUEUED")


class Harm(enum.Enum):
    """What a fault may cost the jobs on its host."""

    NONE = enum.auto()
    # Their attempts, but only if it outlasts the lease.
    SILENCE = enum.auto()
    # Steps that have yet to start there.
    LAUNCHES = enum.auto()
    STEPS = enum.auto()


@dataclass
class Strike:
    name: str
    host: str
    harm: Harm
    began: float
    ended: float = math.inf


@dataclass
class Record:
    """Drover's word on one attempt, or on its step."""

    job: str
    state: str
    exit: str
    nodes: list[str]
    began: float
    ended: float
    step: "Record | None" = None

    def __str__(self) -> str:
        return f"{self.job} {self.state} {self.exit} on {','.join(self.nodes)}"

    def is_excused(self, strikes: list[Strike]) -> bool:
        def explains(strike: Strike) -> bool:
            if strike.host in NODES and strike.host not in self.nodes:
                return False
            if strike.harm == Harm.SILENCE:
                # A node takes a moment to come back, and a command longer to learn of its loss.
                is_near = self.ended < strike.ended + 2 * LEASE
                is_long = strike.ended - strike.began > LEASE and self.began < strike.ended
                return strike.began + LEASE / 2 < self.ended and (is_near or is_long)
            # The history is in whole seconds.
            overlaps = strike.began < self.ended + 1 and self.began < strike.ended + 1
            return strike.harm != Harm.NONE and overlaps

        return any(map(explains, strikes))


@dataclass
class Execution:
    """One start of a job's script, and all that descended from it."""

    first_line: int
    last_line: int = 0
    notes: dict[str, list[list[str]]] = field(default_factory=lambda: defaultdict(list))

    def words(self, event: str, position: int = 0) -> list[str]:
        return [words[position] for words in self.notes[event]]


History = dict[str, list[Record]]


def read_executions(cluster: Cluster, unit: str) -> list[Execution]:
    file = cluster.work / "evidence" / unit
    found: dict[str, Execution] = {}
    for number, line in enumerate(file.read_text().splitlines() if file.exists() else []):
        name, event, *words = line.split()
        execution = found.setdefault(name, Execution(first_line=number))
        execution.last_line = number
        execution.notes[event].append(words)
    return list(found.values())


def read_history(cluster: Cluster) -> History:
    fields = "JobID,JobName,State,ExitCode,NodeList,Start,End"
    text = cluster.output("sacct", "-nPD", "--array", "-S", "now-1days", "-o", fields)
    (cluster.scratch / "history").write_text(text)
    history: History = defaultdict(list)
    for row in text.splitlines():
        job, name, state, status, nodes, *times = row.split("|")
        numbers = [
            number
            for first, last in re.findall(r"(\d+)(?:-(\d+))?", nodes)
            for number in range(int(first), int(last or first) + 1)
        ]
        began, ended = (float(time) if time.isdigit() else math.inf for time in times)
        job, _, step = job.partition(".")
        job, underscore, task = job.partition("_")
        record = Record(job, state, status, [f"n{number}" for number in numbers], began, ended)
        if not step:
            attempt = record
            history[name + underscore + task].append(attempt)
        elif step == "0":
            attempt.step = record
    return history


@dataclass
class Case:
    submission: Submission
    attempts: list[Record]
    executions: list[Execution]
    strikes: list[Strike]
    output: Path

    def execution_of(self, attempt: int) -> Execution | None:
        return next((e for e in self.executions if e.words("start", 1) == [str(attempt)]), None)

    def is_casualty(self, number: int) -> bool:
        attempt, execution = self.attempts[number], self.execution_of(number)
        started_on = execution.words("start", 2) if execution else []
        strikes = [s for s in self.strikes if s.harm != Harm.LAUNCHES or s.host not in started_on]
        return attempt.state in CASUALTIES and attempt.is_excused(strikes)

    def lost(self) -> Iterator[str]:
        """An acknowledged job runs to its end, unless it forbids a second try and needs one."""
        if not self.submission.job:
            if not self.attempts and any(execution.words("task") for execution in self.executions):
                yield "its tasks ran, but the history lacks it"
            return
        if {attempt.job for attempt in self.attempts} != {self.submission.job}:
            yield f"it was acknowledged as {self.submission.job}, which the history lacks"
            return
        last = len(self.attempts) - 1
        execution = self.execution_of(last)
        is_forfeit = not self.submission.is_requeueable and self.is_casualty(last)
        if not is_forfeit and not (execution and execution.notes["end"]):
            yield f"its last attempt, {self.attempts[last]}, did not run to its end"

    def twice(self) -> Iterator[str]:
        jobs = {attempt.job for attempt in self.attempts}
        if not self.submission.is_attached:
            jobs |= {job for execution in self.executions for job in execution.words("start")}
        if len(jobs) > 1:
            yield f"one submit made the jobs {sorted(jobs)}"
        for earlier, later in zip(self.executions, self.executions[1:], strict=False):
            if earlier.last_line > later.first_line:
                yield f"two executions ran at once, from line {later.first_line + 1} of its evidence"
        attempts = [number for e in self.executions for number in e.words("start", 1)]
        if len(set(attempts)) < len(attempts):
            yield f"one attempt was started twice: {attempts}"
        if len(attempts) > 1 and not self.submission.is_requeueable:
            yield "it was run again, though it forbade that"
        for ranks in (execution.words("task") for execution in self.executions):
            if len(set(ranks)) < len(ranks):
                yield f"a task was started twice: {ranks}"

    def disturbed(self) -> Iterator[str]:
        """Only a fault on its own nodes may cost a job an attempt."""
        for number, attempt in enumerate(self.attempts[:-1]):
            if not self.is_casualty(number):
                yield f"no fault explains the end of the attempt {attempt}"

    def untrue(self) -> Iterator[str]:
        for number, attempt in enumerate(self.attempts):
            execution = self.execution_of(number)
            if not execution or (self.is_casualty(number) and not self.submission.is_attached):
                continue
            if execution.notes["srun"]:
                yield from self.untrue_of_step(attempt, execution)
            for status in [] if self.submission.is_attached else execution.words("end"):
                state = "COMPLETED" if status == "0:0" else "FAILED"
                if (attempt.state, attempt.exit) != (state, status):
                    yield f"it ended with {status}, but the history has {attempt}"

    def untrue_of_step(self, attempt: Record, execution: Execution) -> Iterator[str]:
        status, when, *heard = execution.notes["srun"][0]
        exits, step = execution.words("exit"), attempt.step
        ranks = [str(rank) for rank in range(self.submission.ranks)]
        worst = max(exits, key=int) if len(exits) == len(ranks) else None
        is_recorded = step is not None and step.exit == f"{worst}:0"
        if is_recorded and status == worst and sorted(heard) == ranks:
            return
        # A step may fail with its node, even after its tasks have ended, but not pass for a success.
        is_owned_up = status != "0" and (is_recorded or not step or step.state != "COMPLETED")
        if is_owned_up and replace(attempt, ended=float(when)).is_excused(self.strikes):
            return
        # An `srun` that gave up before its job was acknowledged has said so.
        if not (self.submission.is_attached and status == "1" and self.has_given_up()):
            yield (
                f"its tasks exited with {exits}, but srun did with {status} and printed {heard},"
                f" and the history has {step}"
            )

    def has_given_up(self) -> bool:
        return "may have been carried out" in self.output.read_text()

    def unexplained(self) -> Iterator[str]:
        """A submit that fails says why, and whether there may be a job after all."""
        refusal = self.submission.refusal
        if refusal is None:
            return
        if not re.search("controller|store|database", refusal):
            yield f"sbatch failed with {refusal!r}"
        if (self.attempts or self.executions) and "may have been carried out" not in refusal:
            yield f"it exists, though sbatch failed with {refusal!r}"


def judge(
    cluster: Cluster, submissions: list[Submission], history: History, strikes: list[Strike]
) -> list[str]:
    problems = []
    for submission in submissions:
        for unit in submission.units:
            executions, output = read_executions(cluster, unit), cluster.work / "output" / unit
            case = Case(submission, history.get(unit, []), executions, strikes, output)
            for check in (case.lost, case.twice, case.disturbed, case.untrue, case.unexplained):
                problems += [f"{check.__name__}: {unit}: {problem}" for problem in check()]
    return problems


def summary(submissions: list[Submission], history: History) -> str:
    acknowledged = sum(len(submission.units) for submission in submissions if submission.job)
    attached = sum(submission.is_attached for submission in submissions)
    refused = sum(submission.refusal is not None for submission in submissions)
    again = sum(len(attempts) > 1 for attempts in history.values())
    forfeit = sum(attempts[-1].state == "NODE_FAIL" for attempts in history.values())
    return (
        f"{acknowledged} batch jobs acknowledged, {attached} run by srun, {refused} submits refused;"
        f" {again} jobs ran again, and {forfeit} that could not be requeued ended NODE_FAIL"
    )
