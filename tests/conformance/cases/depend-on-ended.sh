# Dependencies on jobs that have ended already, were cancelled, or are taken away.
submit ok --wrap true; submit bad --wrap false; submit gone -H --wrap true
scancel $gone
finish $ok $bad $gone
for d in afterok:$ok afterany:$bad afternotok:$bad afternotok:$gone after:$gone afterany:$gone $ok; do
    submit j -d $d --wrap true; reach $j COMPLETED
done
for d in afterok:$bad afternotok:$ok afterok:$gone; do
    j=$(sbatch --parsable -d $d --wrap true); echo "exit $?"
    [[ $j ]] && reason $j DependencyNeverSatisfied && q $j %E | ids
done
scontrol update JobId=$j Dependency=
reach $j COMPLETED
refused 'dependency' sbatch -d aftersome:$ok --wrap true
refused 'dependency' sbatch -d afterok:x --wrap true
refused 'dependency' sbatch -d afterok: --wrap true
