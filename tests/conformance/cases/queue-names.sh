# Fields that only -O reaches.
submit a -J named -N2 --ntasks-per-node=2 -t 10 -o 'out-%j' --no-requeue --wrap './gate a'
arrived a
for field in BatchFlag BatchHost cpus-per-task NumTasks NumCPUs NumNodes NTPerNode NTPerCore Requeue RestartCnt \
    STDIN STDOUT tres-alloc tres-per-node HetJobID Deadline ArrayTaskID ReasonList MinMemory TimeLimit; do
    squeue -j $a -O "$field:" | xargs
done
squeue -h -j $a -o '%.3N|%3N|%.1R|'
