# salloc exits as its command did, and -K ends the command when the allocation is revoked.
salloc sh -c 'echo $SLURM_JOB_NAME; exit 3'; echo "exit $?"
refused '' salloc ./absent
refused revoked salloc -K sh -c 'scancel $SLURM_JOB_ID; exec sleep 50'
