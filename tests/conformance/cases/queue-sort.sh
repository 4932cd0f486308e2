# The default order is by state, and --sort takes letters, each rising or falling.
submit a -H -J pear -n3 --wrap true
submit b -J apple --wrap './gate b'
submit c -H -J fig -n10 --wrap true
arrived b
order() { echo "$1:" $(squeue -h -j $a,$b,$c -o %j "${@:2}"); }
order name -S j
order "falling id" --sort=-i
order "CPUs as numbers" -S -C
order "state, then name" -S t,-j
SQUEUE_SORT=-j order variable
squeue -h -j $a,$b -o %t
