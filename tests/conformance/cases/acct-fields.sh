# What a job's row and its steps' rows each hold.
submit a -J fields -w n2 -n2 --mem=1G -t 5 --comment=note --wrap 'srun -n1 --exact true'
finish $a
acct $a JobIDRaw,NCPUS,NTasks,AllocNodes,ReqMem,ReqCPUS,Timelimit,TimelimitRaw,Comment,WorkDir,Layout
acct $a AllocTRES,ReqTRES -X
acct $a ReqMem -X --units=M
acct $a ReqMem -X --noconvert
acct $a.0 JobID
same user "$(sacct -nP -j $a -o User,UID | xargs)" "$me|$UID | |"
like "CPU time" "$(sacct -nXP -j $a -o TotalCPU)" '00:00(:00|\.[0-9]{3})'
sacct -P -j $a -o job,jobn,elap,time,node,alloc,cpu,exit,part | head -1
SACCT_FORMAT=State,NNodes sacct -XP -j $a
sacct -XP -j $a -o State -o ExitCode
refused 'Invalid field' sacct -j $a -o Colour
