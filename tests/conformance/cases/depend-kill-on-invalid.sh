# A job that can never start is cancelled if it asked to be, and so are those behind it.
submit a -H --wrap false
submit b -d afterok:$a --kill-on-invalid-dep=yes --wrap true
submit c -d afterok:$b --kill-on-invalid-dep=yes --wrap true
submit d -d afterany:$b --wrap true
scontrol release $a
finish $b $c $d
q $b '%T %r'; q $c '%T %r'; q $d %T
acct $b State,ExitCode -X
