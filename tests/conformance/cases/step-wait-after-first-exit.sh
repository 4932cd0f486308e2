# --wait kills the tasks that outlast the first by so many seconds.
srun -n2 --wait=1 sh -c '[ $SLURM_PROCID = 0 ] || { sleep 50; echo survived; }' 2>err.txt
echo "exit $?"
grep -o 'First task exited 1s ago' err.txt
