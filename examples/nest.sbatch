#!/bin/bash
# A cluster of your own inside one job of Slurm's, or of Drover's. The site sees this job alone,
# while 100 tasks queue inside it.
#SBATCH --job-name=nest
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --time=10
#SBATCH --output=nest-%j.out

drover nest -- bash -ec '
    sbatch --quiet --wait --array=1-100 --output=/dev/null --wrap hostname
    sacct --noheader --allocations --format=State | sort | uniq -c'
