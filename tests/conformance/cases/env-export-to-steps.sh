# A job's --export is also its steps' default. In a list the later entry wins, and ALL is one.
export RED=1
show='echo ${RED-no} ${INNER-no}'
batch --export=NONE --wrap "export INNER=2; srun /bin/sh -c '$show'; srun --export=ALL /bin/sh -c '$show'"
batch --export=ALL,RED=2 --wrap "$show"
batch --export=RED=2,ALL --wrap "$show"
printf 'INNER=a b\0' >variables
batch --export-file=variables --wrap "$show"
