# The lines about failed tasks that workflow tools look for.
srun -w n2 sh -c 'exit 3' 2>&1 | grep error
srun -w n2 sh -c 'kill -KILL $$' 2>&1 | grep error
