#!/bin/bash
# Drover as a stand-in for Slurm in a project's CI: runs a command, such as `pytest`, with sbatch
# and the rest on a private cluster of two nodes, and exits with its status. It needs no root.
set -eu
(($#)) || set -- srun --nodes=2 printenv SLURMD_NODENAME

cluster=$(mktemp -d)
trap 'drover down --dir "$cluster" && rm -rf "$cluster"' EXIT
drover up --dir "$cluster" --nodes 2 --cpus 2 --memory 4G
eval "$(drover env --dir "$cluster")"

"$@"
