# Pack fills each node before the next, in place of spreading the tasks.
batch -w 'n[1-3]' -N3 --ntasks-per-node=4 --wrap 'srun -n3 -m block,Pack printenv SLURMD_NODENAME | xargs'
