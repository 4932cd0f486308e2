# The complaint about a missing program counts as that task's own stderr.
srun -n2 -l ./absent 2>&1 | grep -o '^[01]: .*No such file' | cut -c1 | sort
srun -e err.txt ./absent 2>/dev/null; grep -c 'No such file' err.txt
