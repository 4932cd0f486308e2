# A step has all of the job's CPUs on its node unless --exact, --exclusive or -c says otherwise.
script job.sh <<'END'
#!/bin/sh
for options in -n1 '-n1 --exact' '-n1 --exclusive' '-n1 -c2'; do
    echo "$options: $(srun $options printenv SLURM_CPUS_ON_NODE)"
done
END
batch -N1 -n4 job.sh
