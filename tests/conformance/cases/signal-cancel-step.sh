# Cancelling a step leaves its job running, and -i asks first.
submit a --wrap 'srun ./gate step; ./gate script'
arrived step
scancel $a.0
arrived script
q $a %T
echo n | scancel -i $a | ids; echo
q $a %T
echo y | scancel -i $a >/dev/null
reach $a CANCELLED
scancel $a; echo "again: exit $?"
refused 'Invalid job id' scancel abc
refused 'No job identification' scancel
refused 'Invalid job id' scancel -s USR1 60000000
