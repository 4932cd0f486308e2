# sattach shows a step's earlier and later output, gives it input, and exits as its tasks do.
script talk <<'END'
#!/bin/bash
echo "early $SLURM_PROCID"
read -r word
echo "heard $word"
echo "complaint $SLURM_PROCID" >&2
exit 3
END
mkfifo keys typing
submit job -N2 -n3 --mem=50 -o srun.log --wrap 'for step in 0 1; do srun -m cyclic ./talk <>keys 2>/dev/null; done'
await prints 3 grep -c early srun.log
sattach --layout "$job.0" | sed 's/n[1-4]/NODE/; s/(n\[.*\])/(NODES)/'
refused 'Invalid job id specified' sattach "$job.7"
refused '' sattach --pty --output-filter 1 "$job.0"

# attend WORD LINES OPTIONS...: once that many lines are shown, type the word, and see the step out.
attend() {
    : >out
    sattach "${@:3}" <>typing >out 2>err &
    await prints "$2" grep -c early out
    echo "$1" >typing
    wait $!; echo "exit $?"
    sort out
    grep complaint err | sort
}
attend hello 3 -l "$job.0"
await prints 6 grep -c early srun.log
attend again 1 --output-filter 1 --error-filter 2 "$job.1"
finish "$job"
echo srun; sort srun.log
