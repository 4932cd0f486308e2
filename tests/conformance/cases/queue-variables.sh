# SQUEUE_ variables are defaults that the command line overrides.
submit a -H -J first --wrap true
submit b -H -J second --wrap true
SQUEUE_FORMAT='%j;%T' squeue -j $a
SQUEUE_FORMAT='%j;%T' squeue -h -j $a -o %t
SQUEUE_FORMAT2='Name:7,State:.9' squeue -j $a
SQUEUE_NAMES=second squeue -h -j $a,$b -o %j
SQUEUE_STATES=R squeue -h -j $a -o %j
SQUEUE_STATES=R squeue -h -j $a -t PD -o %j
squeue -h -j '' -o %j
squeue -h -j $a -t CF,PREEMPTED -o %j
