#!/bin/bash
# A pipeline: eight tasks, eight more that each follow their own, and one job that gathers them.
# It waits for the end, and prints the sum of the squares of 1 to 8.
# shellcheck disable=SC2016 # The jobs expand their own variables.
set -eu
mkdir -p pipeline
cd pipeline

numbers=$(sbatch --parsable --job-name=number --array=1-8%4 --output=number-%a \
    --wrap 'echo "$SLURM_ARRAY_TASK_ID"')
squares=$(sbatch --parsable --job-name=square --array=1-8 --output=square-%a \
    --dependency="aftercorr:$numbers" --kill-on-invalid-dep=yes \
    --wrap 'n=$(cat "number-$SLURM_ARRAY_TASK_ID"); echo $((n * n))')
sbatch --quiet --wait --job-name=sum --output=sum \
    --dependency="afterok:$squares" --kill-on-invalid-dep=yes \
    --wrap 'cat square-* | awk "{ sum += \$1 } END { print sum }"'
cat sum
