# A job that names a reservation runs on its nodes, and other jobs keep out.
trap 'for name in course later; do scancel -R $name; await scontrol delete res=$name; done &>/dev/null' EXIT
scontrol create res=course start=now duration=60 users="$me" nodes=n3
scontrol create res=later start=now+2hours duration=60 users="$me" nodes=n4 flags=maint
refused 'Requested reservation is invalid' sbatch --reservation=nowhere --wrap true
refused 'Requested node configuration is not available' sbatch --reservation=course -N2 --wrap true
SBATCH_RESERVATION=course submit a -t 90 -o a.log --wrap 'echo $SLURM_JOB_RESERVATION $SLURM_JOB_NODELIST; ./gate a' 2>/dev/null
arrived a
cat a.log
job_fields $a Reservation
submit b --reservation=later -t5 --wrap true
reason $b Reservation
submit c -w n4 -t 300 --wrap true
kept_out() { [[ $(q $c %R) == '(ReqNodeNotAvail, '* ]]; }
await kept_out
scancel $c
finish $c
squeue -h -R later -o '%i %v %R' | ids
refused 'Requested reservation is in use' scontrol delete res=later
scontrol update job=$b ReservationName=course
touch a.go
finish $a $b
await settled $b
sacct -nXP -j $b -o State,Reservation,NodeList
