# -o takes a file, a rank or none, and stderr follows it unless -e is given.
both='echo out$SLURM_PROCID; echo err$SLURM_PROCID >&2'
srun -Q -n2 -o 1 sh -c "$both" 2>&1 | sort
srun -Q -o none sh -c "$both" 2>&1
srun -Q -N2 -l -o 'step-%s.log' sh -c "$both"; sort step-0.log
srun -Q -e err.log sh -c "$both"; cat err.log
echo text >in.txt
srun -Q -N2 -i in.txt cat
srun -Q -l printf unfinished
refused 'No such file' srun -i missing cat
