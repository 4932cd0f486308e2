#!/bin/bash
# Four MPI ranks on two nodes. srun needs no flag, whichever MPI library built the program.
# Submit it from this directory.
#SBATCH --job-name=pi
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --time=5
#SBATCH --output=pi-%j.out
set -eu

"${MPICC:-mpicc}" -O2 -o "pi-$SLURM_JOB_ID" mpi-pi.c
srun "./pi-$SLURM_JOB_ID"
