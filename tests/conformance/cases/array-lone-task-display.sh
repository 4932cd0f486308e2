# A single waiting task keeps its brackets until it, or a sibling, has been scheduled.
submit a -H -a 4 --wrap true
submit b -a 1-2%1 --wrap './gate $SLURM_ARRAY_TASK_ID'
submit c -H -a 1-2 --wrap true
submit d -H -a 0-8:2 --wrap true
arrived 1
scancel ${c}_1
for id in $a $b $c $d ${d}_4; do squeue -h -j $id -o '%i %K %t' | ids; done
job_fields $d ArrayTaskId
submit e -H -a 0-20:2 --wrap true; q $e %K
