# By node, size, time limit and partition.
name="more$$-$RANDOM"
submit a -J $name -w n1 -t 10 --wrap true
submit b -J $name -w 'n[2-3]' -N2 -n6 -t 20 --wrap true
finish $a $b; await settled $a; await settled $b
list() { echo "$*:" $(sacct -nXP -o JobIDRaw -S now-1hour --name $name "$@" | ids); }
list -N n3
list -i 2
list -I 1-4
list -k 10
list -k 10 -K 30
list -r main
list -r other
