# --steps lists a job's running steps, the script among them.
submit a -w 'n[1-2]' -N2 -n2 --wrap 'srun -J work sh -c "./gate \$SLURM_PROCID"'
arrived 0 1
squeue -s -j $a | head -1
squeue -h -s -j $a -o '%i %j %P %A %N %l' | ids
squeue -h -s $a.0 -O 'StepID:|,StepName:|,StepState:|,NumTasks:|' | ids
scontrol show step $a.0 | pick State Partition NodeList Nodes CPUs Tasks Name
