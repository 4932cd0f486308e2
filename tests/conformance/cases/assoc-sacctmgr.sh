# sacctmgr and sshare: a small tree is made, changed, listed and taken down again.
change() { sacctmgr -i "$@" >/dev/null 2>&1; echo "$1 $2: $?"; }
ours=account=csci,cphys,cchem

change add qos chigh priority=100 MaxWall=1:00:00 MaxTRESPU=cpu=4,mem=2G Flags=DenyOnLimit
change add qos clow PreemptMode=requeue GraceTime=30 UsageFactor=0.5 MaxJobsPerUser=2
change modify qos chigh set preempt=clow
change add account csci Description="the sciences" Organization=uni fairshare=10 GrpTRES=cpu=8,mem=1500 MaxJobs=3
change add account cphys,CChem parent=csci
change add user nobody account=cphys MaxWall=30 qos=chigh,normal
change add user daemon account=cchem
change modify user daemon set MaxJobs=2 qos+=clow
change modify user where name=nobody account=cphys set fairshare=parent
change modify account cphys set GrpJobs=4 GrpTRESMins=cpu=6000

echo '-- mistakes'
change add account cphys parent=csci
change add account cnew parent=nowhere
change add user bin
change add user bin account=nowhere
change modify user no-such-user set MaxJobs=2
change modify account cphys set bogus=4

echo '-- lists'
sacctmgr show qos chigh,clow
sacctmgr -P show assoc "$ours" | sed 's/^[^|]*|//'
sacctmgr show assoc account=csci withsubaccounts format=acct,user,fairshare,maxjobs,grptres%20,qos,maxwall,parentname
sacctmgr show account csci,cphys,cchem
sacctmgr list user nobody,daemon
sacctmgr -p show user withassoc daemon format=user,defaultaccount,account,maxjobs,qos
sacctmgr -n -s list user nobody format=account%30
sacctmgr show qos format=name,maxcpusperuser,maxjobsperuser,maxwalldurationperjob where name=chigh
sshare -a -o account,user,rawshares | grep -E '^(Account|-| +c(sci|phys|chem))'
sshare -P -U -u daemon -o account,user,rawshares,rawusage

echo '-- lifting limits'
change modify account csci set GrpTRES=mem=-1 MaxJobs=-1
change modify user daemon set qos-=clow
sacctmgr -nP show assoc "$ours" format=account,user,grptres,maxjobs,qos

change delete user nobody,daemon
change delete account cphys,cchem
change delete account csci
change delete qos chigh,clow
change delete qos clow
sacctmgr -nP show assoc "$ours"
