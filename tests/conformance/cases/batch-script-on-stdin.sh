# With no file named, the script comes from stdin and the job is called sbatch.
batch <<'END'
#!/bin/sh
#SBATCH -n2
echo $SLURM_JOB_NAME $SLURM_NTASKS
END
