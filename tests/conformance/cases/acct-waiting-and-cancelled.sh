# A job that never started, and the steps of one that was cancelled as it ran.
submit a -H -N2 --wrap true
await prints PENDING sacct -nP -j $a -o State
sacct -nP -j $a -o Start,End,Elapsed,NodeList,NNodes,AllocNodes,AllocTRES,Timelimit,ExitCode
scancel $a
acct $a Start,State,ExitCode,NodeList
submit b --wrap 'srun ./gate b'
arrived b
scancel $b
finish $b
acct $b JobID,State,ExitCode | grep -v '\.batch'
acct $b.batch State
