# What Open OnDemand, batchspawner, batchtools, clustermq and ClusterManagers.jl send and read.
cluster=$(scontrol show config | awk '$1 == "ClusterName" { print $3 }')
plain() { sed "s/$cluster/CLUSTER/" | tr '\036\037' '^|' | ids; }

echo Open OnDemand
printf '#!/bin/sh\n./gate app\n' >app
said=$(sbatch -M "$cluster" -H --no-requeue -D "$PWD" -J sys/dashboard/app \
    -o app.log --mail-type NONE --mem 102400K -t 01:00:00 --parsable <app)
app=${said%;*}
id_names+=" $app=app"
plain <<<"$said"
squeue --all --states=all --noconvert -o $'\036%A\037%j\037%m\037%l\037%t\037%r\037%K\037%b' -j "$app" -M "$cluster" | plain
scontrol -M "$cluster" release "$app"
arrived app
like "state and host" "$(squeue -h -j "$app" -o '%T %B')" 'RUNNING n[1-4]'
like sinfo "$(sinfo -aho %A/%D/%C -M "$cluster" | tail -n 1)" '[0-9]+/[0-9]+/4/[0-9]+/[0-9]+/0/16'
sinfo -Nh -n n1 --Format='nodehost:0|,gres:8,statelong:0' >/dev/null; echo "node fields: $?"
scancel -M "$cluster" "$app"

echo batchspawner
cat >hub <<END
#!/bin/bash
#SBATCH --output=$PWD/hub_%j.log
#SBATCH --job-name=spawner-jupyterhub
#SBATCH --chdir=$PWD
#SBATCH --export=TOKEN,PATH
#SBATCH --get-user-env=L
#SBATCH --mem=50
#SBATCH
srun true
END
# Held, because it would run this machine's login scripts, which may take any time.
# shellcheck disable=SC2094 # The first word names a variable, not the file.
TOKEN=handed-down submit hub -H <hub
squeue -h -j "$hub" -o '%T %B'
scancel "$hub"

echo batchtools and clustermq
submit array -H --array=1-2 --job-name="cmq$$" --output=/dev/null --error=/dev/null --mem-per-cpu=50 --wrap true
squeue --user="$me" --states=PD --noheader --format=%i -r -n "cmq$$" | ids
squeue --user="$me" --states=PD --noheader --format=%i -r -n "cmq$$" --clusters="$cluster" | plain
squeue --user="$me" --states=R,S,CG --noheader --format=%i -r -n "cmq$$"
scancel --name "cmq$$"
finish "$array"

echo ClusterManagers.jl
echo cookie | srun -J julia -n 2 --mem=50 -o "$PWD/julia-%4t.out" -D "$PWD" sh -c 'read -r word; echo "$word $SLURM_PROCID"'
grep . julia-*.out
