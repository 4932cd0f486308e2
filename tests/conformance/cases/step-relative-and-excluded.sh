# A step with fewer tasks than its job has nodes takes one node a task, where its options allow.
script job.sh <<'END'
#!/bin/sh
for options in -n2 '-n2 -x n1' '-n2 -r1' '-n2 -w n3' '-n4 -N2' '-n3 -m arbitrary -w n2,n1,n2'; do
    echo "$options:" $(srun $options -l printenv SLURMD_NODENAME | sort -n | cut -d' ' -f2)
done
END
batch -w 'n[1-3]' -N3 --ntasks-per-node=4 job.sh
