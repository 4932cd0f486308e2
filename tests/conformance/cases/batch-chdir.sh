# -D sets the directory, against which output names are resolved.
mkdir sub
submit a -D sub -o rel.log --wrap 'pwd; echo $SLURM_SUBMIT_DIR; srun pwd; srun -D .. pwd; srun --chdir=/tmp pwd'
submit b --chdir=$PWD/sub --wrap 'echo $PWD'
finish $a $b
cat sub/rel.log sub/slurm-$b.out
job_fields $a WorkDir StdOut
printf '#!/bin/sh\necho $SLURM_JOB_NAME $#\n' >sub/my.job
batch sub/my.job
job_fields $job Command
