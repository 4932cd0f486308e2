# The node-oriented layouts, named fields, sorting and filters that match nothing.
await prints idle sinfo -h -o %t
sinfo -N | tr ' ' _
sinfo -N -l | sed 1d | cut -c1-53 | tr ' ' _
sinfo -O 'PartitionName:6,Available:.6|,CPUsState:,Size:.12,Root:.5' | tr ' ' _
sinfo -h -N -S -N -o %N | xargs
sinfo -h -t down
sinfo -h -t down -o %N
sinfo -h -p nowhere
SINFO_FORMAT='%R %z %X %Y %Z %A %L %g %h %w %E %H' sinfo
sinfo -T
