# Details of a job, a partition, the configuration, and a job's script.
printf '#!/bin/sh\n./gate a\n' >job.sh
submit a -w n2 -n2 --mem=300 --mail-type=END,FAIL --mail-user=someone job.sh
arrived a
scontrol -d show job $a | grep -o 'Nodes=n2 CPU_IDs=.* Mem=[0-9]*'
scontrol SHOW JobId=$a | pick MinMemoryNode MinCPUsNode BatchFlag Requeue Command MailUser MailType TimeMin EndTime
scontrol write batch_script $a -
scontrol write batch_script $a saved.sh | ids
cmp job.sh saved.sh
scontrol wait_job $a 2>/dev/null; echo "wait_job: exit $?"
scontrol show part main | pick PartitionName Default MaxTime MaxNodes DefaultTime Nodes State TotalCPUs TotalNodes TRES
scontrol show config | grep -E '^(MinJobAge|DefMemPerCPU|KillWait) '
scontrol ping | sed 's/ at .* is / at HOST is /'
scontrol show node 'n[3,1]' | grep -o '^NodeName=n.'
scontrol show node nowhere; echo "exit $?"
scontrol show partition nowhere; echo "exit $?"
scontrol show reservation
