# Keys in any case and shortened, relative limits, lists of ids, and jobs named by name.
submit a -H -J "one$$" -t 10 --wrap true
submit b -H -J "two$$" -t 10 --wrap true
scontrol update job=$a timel=+5; q $a %l
scontrol update JobId=$a TimeLimit-=3; q $a %l
scontrol update job $a NumNodes=2 MinMemoryNode=2048 ExcNodeList=n1; q $a '%D %m %x'
scontrol update JobId=$a,$b Comment=both; q $a,$b %k
scontrol update JobName="two$$" Nice=7; q $b %y
scontrol update JobId=$b Dependency=afterany:$a; q $b %E | ids
scontrol update JobId=$b Dependency=; q $b %E
refused 'not supported' scontrol update JobId=$a Colour=red
scontrol rel "two$$"
reach $b COMPLETED
refused 'already finished' scontrol hold $b
