# %E lists the conditions that are still open.
submit a -H --wrap true
submit b --wrap false
finish $b
submit c -d afterok:$a,singleton -J lone$$ --wrap true
submit d -d afterok:$b --wrap true
submit e -d "afterany:$a?afternotok:$a" --wrap true
reason $c Dependency; reason $d DependencyNeverSatisfied
for id in $c $d $e; do q $id %E | sed "s/:$a/:A/g; s/:$b/:B/g"; done
