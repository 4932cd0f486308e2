# aftercorr pairs each element with the same index of another array.
submit a -a 1-3 -H --wrap 'test $SLURM_ARRAY_TASK_ID != 2'
submit b -a 1-3 -d aftercorr:$a --wrap 'touch ran.$SLURM_ARRAY_TASK_ID'
q $b '%E' | ids
scontrol release $a
await test -e ran.1; await test -e ran.3
finish ${b}_1 ${b}_3
reason ${b}_2 DependencyNeverSatisfied
ls ran.*
squeue -h -j $b -o '%i %T %r' | ids
