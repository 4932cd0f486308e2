#!/bin/bash
# A job that knows nothing of checkpoints. CRIU saves it every half hour and before its time limit,
# and `drover migrate JOB` moves it while it counts. It needs a cluster that root runs.
#SBATCH --job-name=count
#SBATCH --time=1:00:00
#SBATCH --checkpoint=30
#SBATCH --output=count-%j.out

for ((count = 1; count <= 60; count++)); do
    echo "$count"
    [[ -e hurry ]] || sleep 1
done
