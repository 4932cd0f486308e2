# sbcast copies a file to a job's nodes without taking a step's number, and srun --bcast a program.
head -c 3000000 /dev/urandom >data
chmod 640 data
touch -d 2020-01-02 data
: >empty
script program <<'END'
#!/bin/sh
echo "${0##*/} $*"
END
cat >job <<'END'
#!/bin/bash
sbcast data copy; echo "exit $?"
cmp data copy && stat -c %a copy
[[ copy -nt data ]] && echo "has a time of its own"
sbcast empty copy 2>err; echo "exit $?, $(grep -c 'File exists' err)"
sbcast --force --preserve data "$PWD/copy"; stat -c '%a %y' copy | cut -c-14
SBCAST_FORCE=1 sbcast empty copy; wc -c <copy
sbcast data missing/copy 2>err; echo "exit $?, $(grep -c 'No such file' err)"
sbcast nothing copy 2>/dev/null; echo "exit $?"
sbcast data "$PWD/" 2>/dev/null; echo "exit $?"
srun printenv SLURM_STEP_ID
srun --bcast="$PWD/mine" ./program one two
srun --bcast ./program | cut -c-12
END
batch --mem=100 job
acct "$job" JobID,State,ExitCode
refused 'Invalid job id specified' sbcast --jobid 9999999 data copy
refused '' sbcast data copy
srun -N2 --mem=50 --bcast="$PWD/wide" ./program new job
