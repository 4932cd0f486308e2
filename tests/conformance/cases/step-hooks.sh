# srun runs --prolog and --epilog with the command as arguments; a task prolog's output sets variables.
printf '#!/bin/sh\necho "hook $*"\n' | script hook
printf '#!/bin/sh\necho export COLOUR=red\necho unset GONE\necho print from the prolog\n' | script before
srun --prolog="$PWD/hook" --epilog="$PWD/hook" echo task
GONE=1 srun --task-prolog="$PWD/before" sh -c 'echo $COLOUR ${GONE-unset}'
