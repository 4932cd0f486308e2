# A partition that is down takes jobs and starts none.
trap 'scontrol update PartitionName=main State=UP MaxTime=INFINITE' EXIT
scontrol update PartitionName=main State=DOWN MaxTime=1-12
sinfo -h -o '%a %l'
scontrol show partition main | pick State MaxTime
submit a --wrap true
reason $a PartitionDown
scontrol update PartitionName=main State=UP
reach $a COMPLETED
echo ran
