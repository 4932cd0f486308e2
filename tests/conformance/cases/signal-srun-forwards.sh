# srun passes SIGUSR1 on, and exits 0 if its tasks take their cancellation well.
script listen <<'END'
#!/bin/bash
trap 'touch got' USR1
trap 'exit 0' TERM
echo $SLURM_JOB_ID >id; touch a.in
while :; do sleep 0.1 & wait; done
END
srun ./listen &
arrived a
kill -USR1 $!
await test -e got
scancel "$(<id)"
wait $!; echo "exit $?"
