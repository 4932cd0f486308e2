# Drained and down nodes: their order, their counts, and -R.
trap 'scontrol update NodeName=n3,n4 State=RESUME 2>/dev/null; await prints idle sinfo -h -o %t' EXIT
await prints idle sinfo -h -o %t
submit a -w n1 --wrap './gate a'
arrived a
scontrol update nodename=n3 state=drain reason='bad fan'
scontrol update NodeName=n4 State=DOWN Reason=power
sinfo -h -o '%t %T %N'
sinfo -h -o '%C %F'
sinfo -R | head -1
sinfo -R -h -o '%E|%N|%t'
for states in drain drained draining down idle alloc 'idle&drain' mix,down; do
    echo "$states:" $(sinfo -h -t "$states" -o %N)
done
scontrol show node n3 | pick State
scontrol show node n3 | grep -o 'Reason=bad fan \['
refused reason scontrol update NodeName=n2 State=DRAIN
scancel $a
