#!/usr/bin/env python3
"""PSI/J's two PBS executors: a two-node job, a failing job and a cancelled one."""
import getpass
import os
import pathlib
import tempfile
from datetime import timedelta

from psij import Job, JobAttributes, JobExecutor, JobSpec, JobState, ResourceSpecV1
from psij.executors.batch.pbs_base import PBSExecutorConfig

PATIENCE = timedelta(seconds=120)
# PSI/J asks for the user's name in a way that needs a login session, and a test has none.
os.getlogin = getpass.getuser


def drive(name, folder):
    executor = JobExecutor.get_instance(name, config=PBSExecutorConfig(
        work_directory=folder, queue_polling_interval=1, initial_queue_polling_delay=1))

    def submit(script, **spec):
        job = Job(JobSpec(
            executable="/bin/sh", arguments=["-c", script], directory=folder,
            attributes=JobAttributes(queue_name="main", duration=timedelta(minutes=5)), **spec))
        executor.submit(job)
        return job

    wide = submit("echo $WORD $PBS_QUEUE $(uniq -c $PSIJ_NODEFILE | cut -c7)", name="wide",
                  environment={"WORD": "slots"}, stdout_path=folder / "wide.txt",
                  resources=ResourceSpecV1(node_count=2, processes_per_node=2, memory=200 << 20))
    broken = submit("exit 7")
    doomed = submit("sleep 300")

    assert wide.wait(PATIENCE).state == JobState.COMPLETED
    assert (folder / "wide.txt").read_text() == "slots main 2 2\n"
    status = broken.wait(PATIENCE)
    assert (status.state, status.exit_code) == (JobState.FAILED, 7), status
    doomed.wait(PATIENCE, target_states=[JobState.ACTIVE])
    assert doomed.native_id in executor.list()
    doomed.cancel()
    assert doomed.wait(PATIENCE).state == JobState.CANCELED


for executor_name in ["pbs", "pbs_classic"]:
    with tempfile.TemporaryDirectory() as tmp:
        drive(executor_name, pathlib.Path(tmp))
print("psij: ok")
