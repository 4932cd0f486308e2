# A running job's priority can be set, and a waiting job's CPUs.
submit a --wrap './gate a'
submit lone -H --wrap true
submit several -H -n2 --wrap true
arrived a
scontrol update JobId=$a Priority=7; echo "exit $? $(q $a '%T %Q')"
scontrol update JobId=$a NumCPUs=2 2>/dev/null; echo "exit $?"
scontrol update JobId=$lone NumCPUs=3; q $lone %C
scontrol update JobId=$several NumCPUs=6; q $several %C
