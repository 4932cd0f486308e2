#!/bin/bash
# A job that saves itself, which needs no privilege. Before its time limit, or for
# `drover migrate JOB`, it gets USR1, writes down how far it is, and exits with 85 to be run again.
#SBATCH --job-name=count
#SBATCH --time=1:00:00
#SBATCH --checkpoint-signal=USR1
#SBATCH --output=count-%j.out

saved=$DROVER_CHECKPOINT_DIR/count
count=0 asked=
[[ ! -e $saved ]] || count=$(<"$saved")
trap asked=1 USR1

while ((count < 60)); do
    echo $((++count))
    [[ -e hurry ]] || sleep 1
    if [[ $asked ]]; then
        echo "$count" >"$saved.new" && mv "$saved.new" "$saved" && exit 85
        exit 1
    fi
done
