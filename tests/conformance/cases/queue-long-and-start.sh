# -l puts the time above its heading, and --start lists waiting jobs with their earliest start.
submit a --begin=2099-03-04T05:06:07 -t 90 --wrap true
reason $a BeginTime
squeue -l -j $a | wc -l
squeue -l -j $a | sed -n 2p
squeue -l -h -j $a | awk '{ $4 = "USER"; print }' | ids
squeue --start -j $a | head -1
SLURM_TIME_FORMAT='%d.%m.%Y' squeue -h --start -j $a -o '%S %r'
job_fields $a EligibleTime StartTime EndTime
squeue -M all -j $a -o %t | sed 's/^CLUSTER: .*/CLUSTER: NAME/'
squeue -M all -h -j $a -o %t | sed 's/^CLUSTER: .*/CLUSTER: NAME/'
