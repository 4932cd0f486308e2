# Tasks are told how they were asked to be laid out.
srun --ntasks-per-node=2 printenv SLURM_NTASKS_PER_NODE
srun -O printenv SLURM_OVERCOMMIT
srun --ntasks-per-core=1 printenv SLURM_NTASKS_PER_CORE
srun -n2 -m plane=2 printenv SLURM_DIST_PLANESIZE
like host "$(srun printenv SLURM_SRUN_COMM_HOST)" '[^ ]+'
