# Tasks see their step's counts, or with --preserve-env their job's.
show='printenv SLURM_NTASKS SLURM_NNODES SLURM_STEP_NUM_TASKS'
batch -N2 -n4 --wrap "srun -N1 -n1 $show | xargs; srun -N1 -n1 --preserve-env $show | xargs"
