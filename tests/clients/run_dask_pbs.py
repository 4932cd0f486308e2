#!/usr/bin/env python3
"""dask-jobqueue's PBSCluster: scale to two worker jobs, compute on both, and scale down."""
import os
import pathlib
import subprocess
import tempfile
import time

from dask_jobqueue import PBSCluster
from distributed import Client


def queued():
    lines = subprocess.check_output(["qstat"], text=True).splitlines()
    return [line.split()[0] for line in lines[2:]]


def main(folder):
    # The scheduler is on loopback, so the nodes must share this machine's network.
    with PBSCluster(
        queue="main", account="lab", cores=1, processes=1, memory="900MB", walltime="00:10:00",
        log_directory=folder, local_directory=folder, nanny=False,
        worker_extra_args=["--host", "127.0.0.1", "--no-dashboard"],
        scheduler_options={"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"},
    ) as cluster, Client(cluster) as client:
        cluster.scale(jobs=2)
        client.wait_for_workers(2, timeout=180)
        assert sum(client.gather(client.map(pow, range(100), [2] * 100))) == 328350
        jobs = client.run(os.getenv, "PBS_JOBID")
        assert sorted(jobs.values()) == sorted(queued()) and len(jobs) == 2, jobs
    deadline = time.time() + 60
    while queued():
        assert time.time() < deadline, "worker jobs outlived the cluster"
        time.sleep(0.5)
    assert len(list(pathlib.Path(folder).glob("dask-worker.e*"))) == 2
    print("dask-jobqueue: ok")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as tmp:
        main(tmp)
