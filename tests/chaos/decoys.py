"""Breaks each promise on purpose at the end of a run, to show that its check would have noticed."""

import evidence
from cluster import Cluster
from leftovers import Baseline
from waiting import until
from workload import FOR_EVER, Submission, Workload


def misbehaving_jobs(cluster: Cluster) -> list[str]:
    workload = Workload(cluster, seed=0)
    lost = Submission("lost", options=["--hold"])
    twice = Submission("twice", ticks=FOR_EVER)
    disturbed = Submission("disturbed", ticks=FOR_EVER)
    untrue = Submission("untrue", exit="3")
    unexplained = Submission("unexplained", options=["--no-such-option"])
    for submission in (lost, twice, disturbed, untrue, unexplained):
        workload.submit(submission)

    def executions(name: str) -> list[evidence.Execution]:
        return evidence.read_executions(cluster, name)

    def have_overlapped() -> bool:
        first, *others = executions("twice")
        return any(first.last_line > other.first_line for other in others)

    until("the decoys run", lambda: executions("twice") and executions("disturbed"))
    cluster.output("scontrol", "requeuehold", str(disturbed.job))
    # A second execution that claims to be the job's next attempt.
    double = cluster.spawn(
        "env", f"SLURM_JOB_ID={twice.job}", "SLURM_RESTART_COUNT=1", *twice.words
    )
    until("a decoy runs twice", have_overlapped)
    workload.let_end("twice")
    double.communicate()
    until("a decoy is requeued", lambda: len(evidence.read_history(cluster)["disturbed"]) > 1)
    cluster.output("scancel", str(lost.job), str(disturbed.job))
    workload.await_end()
    file = cluster.work / "evidence/untrue"
    file.write_text(file.read_text().replace("end 3:0", "end 4:0"))
    return evidence.judge(cluster, workload.submissions, evidence.read_history(cluster), [])


def litter(cluster: Cluster, baseline: Baseline) -> list[str]:
    """A job on a private network that is still running holds one of everything."""
    workload = Workload(cluster, seed=0)
    workload.submit(Submission("litter", ticks=FOR_EVER, options=["--network=sn_all"]))
    until("the decoy runs", lambda: evidence.read_executions(cluster, "litter"))
    found = baseline.left() + baseline.windows_taken()
    workload.let_end("litter")
    workload.await_end()
    return found


def undetected(cluster: Cluster, baseline: Baseline) -> list[str]:
    found = misbehaving_jobs(cluster) + litter(cluster, baseline)
    of_jobs = ["lost", "twice", "disturbed", "untrue", "unexplained"]
    expected = [f"{check}: {check}:" for check in of_jobs]
    expected += ["process:", "cgroup:", "namespace:", "network:", "window:"]
    return [
        f"blind: nothing reported `{start}` for its decoy"
        for start in expected
        if not any(problem.startswith(start) for problem in found)
    ]
