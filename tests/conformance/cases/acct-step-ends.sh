# A step cancelled by itself is killed outright; a job that cannot open a file has signal 53.
submit a --wrap 'srun ./gate a; echo $? >status'
arrived a
scancel $a.0
finish $a
cat status
acct $a JobID,State,ExitCode
for option in --input=absent --output=gate/log --error=gate/log; do
    submit b $option --wrap true
    finish $b
    acct $b JobID,State,ExitCode
done
