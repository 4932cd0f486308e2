# What steps are called, and what they are told their job is called.
batch -J outer --wrap 'srun -J b printenv SLURM_JOB_NAME; srun printenv SLURM_JOB_NAME; SLURM_JOB_NAME=c srun /bin/true'
acct $job JobName
salloc -J held sh -c 'echo $SLURM_JOB_ID >id; srun printenv SLURM_JOB_NAME; srun -J b printenv SLURM_JOB_NAME'
acct $(<id) JobName,State
srun /usr/bin/printenv SLURM_JOB_NAME
srun -J own sh -c 'echo $SLURM_JOB_ID >id; echo $SLURM_JOB_NAME'
acct $(<id) JobName,State
salloc /usr/bin/printenv SLURM_JOB_NAME
