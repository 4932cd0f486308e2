# Making, showing, changing and deleting reservations, and the states of their nodes.
trap 'for name in course works later x; do scontrol delete res=$name; done &>/dev/null' EXIT
show() { scontrol show res "$1" | pick "${@:2}"; }
scontrol create ReservationName=course StartTime=now Duration=60 Users="$me" Nodes='n[1-2]'
show course ReservationName Duration Nodes NodeCnt CoreCnt Features PartitionName Flags TRES Groups Accounts State
scontrol create res=works start=now end=now+2hours users=root flags=maint,ignore_jobs nodes=n2,n3
show works Flags Nodes Users
await prints 'maint n[2-3]' sinfo -h -t maint -o '%t %N'
sinfo -o '%t %T %N'
scontrol show node n1 | pick State
scontrol show node n3 | pick State
scontrol delete ReservationName=works
scontrol create reservation=later starttime=2090-03-04T05:00 duration=1-00:00 users=root nodecnt=2 flags=weekly
show later StartTime EndTime Duration NodeCnt PartitionName Flags State
scontrol update reservation=later duration+=30 users+=daemon
show later EndTime Duration
scontrol update reservation=later users-=root nodes=n4
show later Users Nodes NodeCnt
refused 'overlaps with another reservation' scontrol create res=x start=now duration=5 users=root nodes=n1
refused 'Duplicate reservation name' scontrol create res=course start=now+5hours duration=5 users=root nodes=n3
refused 'A start time must be given' scontrol create res=x duration=5 users=root nodes=n3
refused 'An end time or duration must be given' scontrol create res=x start=now users=root nodes=n3
refused 'Accounts must be specified' scontrol create res=x start=now duration=5 nodes=n3
refused 'Invalid user id' scontrol create res=x start=now duration=5 users=no-such-user nodes=n3
refused 'Invalid node name' scontrol create res=x start=now duration=5 users=root nodes=n9
refused 'Invalid time' scontrol create res=x start=2020-01-01 duration=5 users=root nodes=n3
refused 'Reservation already started' scontrol update res=course start=now+1hour
refused 'Requested reservation is invalid' scontrol update res=x duration=5
refused 'Requested reservation is invalid' scontrol delete res=x
scontrol show reservation x; echo "exit $?"
scontrol delete reservation=course
sinfo -T
scontrol delete reservation later
scontrol show reservation
await prints 'idle n[1-4]' sinfo -h -o '%t %N'
