# What Nextflow, Cromwell, AiiDA and Snakemake send, and the parts of the replies that they read.
cat >task <<'END'
#!/bin/bash
#SBATCH -J nf-align_(1)
#SBATCH -o .command.log
#SBATCH --no-requeue
#SBATCH --signal B:USR2@30
#SBATCH -c 1
#SBATCH -t 00:10:00
#SBATCH --mem 100M
#SBATCH -p main
echo merged >&2
./gate task
END
said=$(sbatch <task)
like Nextflow "$said" 'Submitted batch job [0-9]+'
arrived task
squeue --noheader -o '%i %t' -t all -p main -u "$me" | sed -n "s/^${said##* } /ID /p"
cat .command.log
scancel "${said##* }"

echo Cromwell
submit wdl -J cromwell_1 -D "$PWD" -o out -e err -t 10 -p main -c 1 --mem-per-cpu 50 --wrap '/bin/sh gate wdl'
arrived wdl
squeue -j "$wdl" >/dev/null; echo "alive: $?"
refused 'Invalid job id specified' squeue -j 9999999

echo AiiDA
SLURM_TIME_FORMAT=standard squeue --noheader -o '%i^^^%t^^^%r^^^%u^^^%D^^^%C^^^%P^^^%l^^^%j' "--jobs=$wdl,$wdl" |
    ids | sed "s/\^$me^/^ME^/"
squeue --noheader -o %i --jobs=9999999,9999999; echo "forgotten, named twice: $?"
touch wdl.go
await settled "$wdl"
sacct --format="$(sacct --helpformat | tr -s '\n' ' ' | tr ' ' ',')" --parsable --jobs="$wdl" |
    awk -F'|' 'NR == 1 { count = NF; for (i = 1; i <= NF; i++) at[$i] = i }
        { print (NF == count), $at["JobName"], $at["State"], $at["ExitCode"] }'

echo Snakemake
like nodes "$(sacct -j "$wdl" -n -X -o nodelist%-256)" 'n[1-4] {255}'
sacct --name=cromwell_1 -j "$wdl" --parsable2 --noheader --format=JobID,JobName,Comment,NNodes,NCPUS | ids
submit held -H -J "rule-$$" --wrap true
squeue --format='%i|%T' --states=all --noheader --name "rule-$$" | ids
scancel "$held" --clusters=all; echo "cancelled: $?"
reach "$held" CANCELLED
sacctmgr -n -s list user "$me" format=account%256 >/dev/null; echo "sacctmgr: $?"
sshare -U --format Account%256 --noheader >/dev/null; echo "sshare: $?"
sacctmgr -n -s list user no-such-user format=account%256
sacctmgr -P show associations where user=no-such-user format=Account,Partition
