# Letters about a job's request, and what they print for things that it did not ask for.
submit a -H -J letters -N2 -n4 -c2 --mem-per-cpu=512 -t 2-3 -w n2 -x n4 --nice=5 --comment='a note' --wrap true
submit b -H --exclusive --mem=1536 --wrap true
for id in $a $b; do
    squeue -h -j $id -o '%c|%C|%D|%d|%m|%l|%L|%n|%x|%y|%k|%h|%O|%z|%H|%I|%J|%K|%f|%E|%v|%W|%X|%Y|%b|%B|%S|%e|%Z'
done
squeue -j $a -o '%c|%C|%D|%d|%m|%l|%L|%n|%x|%y|%k|%h|%O|%z|%H|%I|%J|%K|%f|%E|%v|%W|%X|%Y|%b|%B|%S|%e|%Z' | head -1
squeue -h -j $b --noconvert -o %m
squeue -j $a -o %all | head -1 | tr '|' '\n' | grep -c '^JOBID$'
