# Requested and allocated resources, for jobs and for steps.
batch -N2 -n4 -w 'n[1-2]' --mem=1G -t 5 --comment=c --wrap 'srun -n2 true'
acct $job JobID,ReqMem,ReqCPUS,NCPUS,NTasks,AllocNodes,ReqNodes,Timelimit,TimelimitRaw,AllocTRES,ReqTRES,WorkDir,Partition
acct $job.0 JobID; acct $job.batch JobID
batch -c2 --mem-per-cpu=300 --wrap true
acct $job ReqMem,Timelimit,AllocTRES -X;  acct $job ReqMem,AllocTRES -X --units=G; acct $job ReqMem -X --noconvert
sacct -j $job | head -2; sacct -l -P -j $job | head -1
refused 'Invalid field' sacct -o nonsense
SACCT_FORMAT=JobName,State sacct -j $job -P
