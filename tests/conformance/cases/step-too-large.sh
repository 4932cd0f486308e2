# A step that its job can never hold fails at once, and the job goes on.
script job.sh <<'END'
#!/bin/sh
for options in -n3 -N2 '-n1 -c3' '-n1 -w n4' '-n3 --overcommit'; do
    srun $options true; echo "$options: exit $?"
done
END
batch -w n1 -n2 job.sh
refused 'Invalid job id' srun --jobid=60000000 true
