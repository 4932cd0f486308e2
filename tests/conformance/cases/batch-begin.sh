# Ways to say when a job may start.
export TZ=UTC
for b in 2035-03-04T05:06:07 2035-03-04 2035-03-04T05:06 03/04/35; do
    submit a --begin=$b --wrap true; reason $a BeginTime; q $a '%S %T'; job_fields $a EligibleTime
done
for b in now+1hour now+3600 now+60minutes now+2days now+1week; do
    submit a -b $b --wrap true; reason $a BeginTime
    IFS=' ' read -r s v < <(SLURM_TIME_FORMAT=%s q $a '%S %V'); echo "$b $(((s - v + 30) / 60))"
done
for b in midnight noon teatime 16:30 tomorrow; do submit a -b $b --wrap true; reason $a BeginTime; q $a %S | cut -dT -f2; done
refused '' sbatch --begin=someday --wrap true
batch --begin=now+2 --wrap 'echo ran'
