# Vocabulary of the cases. The runner sources this in the case's empty directory.
# shellcheck disable=SC2034 # for the cases
me=$(id -un)
id_names=''

# await COMMAND...: poll until COMMAND succeeds; abandon the case after $patience seconds.
await() {
    local deadline=$((SECONDS + ${patience:-60}))
    until "$@"; do
        ((SECONDS < deadline)) || { echo "gave up waiting for: $*"; exit 1; }
        sleep 0.15
    done
}

# prints TEXT COMMAND...: true if that is COMMAND's whole output.
prints() { [[ $("${@:2}" 2>/dev/null) == "$1" ]]; }

# submit VAR SBATCH_ARGS...: submit, and leave the job id in $VAR.
submit() {
    local _id
    _id=$(sbatch --parsable "${@:2}") || { echo "sbatch refused: ${*:2}"; exit 1; }
    printf -v "$1" %s "${_id%%;*}"
    id_names+=" ${!1}=$1"
}

# ids: filter turning the first number on each line, if it is a submitted id, into <VAR>.
# Only the first, so that a small job id cannot be mistaken for a count or an array index.
ids() {
    awk -v list="$id_names" '
        BEGIN { n = split(list, pairs, " "); for (i = 1; i <= n; i++) { split(pairs[i], p, "="); name[p[1]] = p[2] } }
        match($0, /[0-9]+/) && (id = substr($0, RSTART, RLENGTH)) in name {
            $0 = substr($0, 1, RSTART - 1) "<" name[id] ">" substr($0, RSTART + RLENGTH) }
        { print }'
}

# q ID FORMAT: squeue's view of one job, in any state.
q() { squeue -h -t all -j "$1" -o "$2"; }
# reach ID STATE, reason ID REASON: wait for the job to show it.
reach() { await prints "$2" q "$1" %T; }
reason() { await prints "$2" q "$1" %r; }
# finish ID...: wait until the jobs have left the queue.
finish() { local id; for id; do await prints '' squeue -h -j "$id" -o %i; done; }
# batch SBATCH_ARGS...: run a job (id in $job) to its end and pass on what it wrote.
batch() { submit job -o batch.log -e batch.err "$@"; finish "$job"; cat batch.log; cat batch.err >&2; }

# job_fields ID KEY...: the KEY=value words of `scontrol show job`.
job_fields() { scontrol show job "$1" | pick "${@:2}"; }
pick() { local key words; words=$(tr -s ' ' '\n'); for key; do grep -m1 "^$key=" <<<"$words"; done; }

# acct ID FIELDS [SACCT_ARGS...]: sacct's rows, once accounting has caught up with the job's end.
acct() { await settled "$1"; sacct -n -P -j "$1" -o "$2" "${@:3}" | ids | sed "s/CANCELLED by $UID/CANCELLED by UID/"; }
# For some seconds Slurm may show a finished job as a half-filled row named "allocation".
settled() {
    local rows
    rows=$(sacct -n -P -j "$1" -o State,JobName)
    [[ $rows && ! $rows =~ PENDING|RUNNING|REQUEUED|SUSPENDED|COMPLETING|allocation ]]
}

# same LABEL ACTUAL EXPECTED: for values that change from run to run.
same() { if [[ $2 == "$3" ]]; then echo "$1: ok"; else echo "$1: got '$2', expected '$3'"; fi; }
# like LABEL ACTUAL REGEX: the same, with a pattern for the whole value.
like() { if [[ $2 =~ ^($3)$ ]]; then echo "$1: ok"; else echo "$1: got '$2', expected /$3/"; fi; }

# refused PHRASE COMMAND...: print its exit status, any stdout, and whether stderr has PHRASE.
# An empty PHRASE accepts any complaint; others are phrases that tools are known to look for.
refused() {
    "${@:2}" 2>refused.err
    echo -n "exit $?, "
    if grep -qi -- "${1:-.}" refused.err; then echo "says ${1:-why}"; else echo "stderr: $(<refused.err)"; fi
}

# script FILE: make an executable from stdin.
script() { cat >"$1"; chmod +x "$1"; }

# A job that runs `./gate NAME` creates NAME.in, then blocks until the case creates NAME.go.
script gate <<'END'
#!/bin/sh
touch "$1.in"
while [ ! -e "$1.go" ] && [ -e "$1.in" ]; do sleep 0.1; done
END
arrived() { local name; for name; do await test -e "$name.in"; done; }

# mpi_program COMPILER: build ./sum, in which each rank prints "RANK/SIZE SUM_OF_RANKS".
mpi_program() {
    "$1" -x c -o sum - <<'END' || { echo "needs $1"; exit 1; }
#include <mpi.h>
#include <stdio.h>
int main(int argc, char **argv) {
    int rank, size, sum;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (argc > 1 && rank == 1) MPI_Abort(MPI_COMM_WORLD, 5);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    printf("%d/%d %d\n", rank, size, sum);
    return MPI_Finalize();
}
END
    # The nodes may be one machine, where shared memory segments would collide: use loopback TCP.
    export OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,tcp OMPI_MCA_btl_tcp_if_include=lo OMPI_MCA_oob_tcp_if_include=lo
    export OMPI_MCA_mpi_yield_when_idle=1 OMPI_MCA_hwloc_base_binding_policy=none PMIX_MCA_gds=hash
    export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
    # MPICH 4.0 sometimes hangs in MPI_Finalize over TCP, under any launcher.
    export UCX_TLS=self,sm
}
