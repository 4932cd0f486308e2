# With no file named, the script comes from stdin and the job is called sbatch.
batch <<'END'
#!/bin/sh
#SBATCH -n2
echo $SLURM_NTASKS
END
q $job %j
