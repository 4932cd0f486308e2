#!/bin/bash
# The HPC Challenge benchmark on two nodes. It needs Debian's hpcc package.
#SBATCH --job-name=hpcc
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --mem-per-cpu=500M
#SBATCH --time=10:00
#SBATCH --output=hpcc-%j.out
set -eu

export OPENBLAS_NUM_THREADS=1

mkdir "hpcc-$SLURM_JOB_ID"
cd "hpcc-$SLURM_JOB_ID"
# hpcc reads values by their line, and ignores the words after them.
cat >hpccinf.txt <<END
A matrix of order 600
on a 2 x 2 grid of ranks
HPL.out  unused
8        write to a file
1        one matrix,
600      of this order
1        one block size,
60       this one
0        ranks by row
1        one grid,
2        with these rows
2        and columns
16.0     largest residual that passes
1        one panel factorisation:
2        right-looking
1        one recursion floor:
4        columns
1        one way to split a panel:
2        in halves
1        one recursive factorisation:
1        Crout
1        one broadcast:
1        modified ring
1        one look-ahead:
1        panel
2        mixed row swapping,
64       changing over here
0        L transposed
0        U transposed
1        equilibrate
8        alignment, in doubles
-------- PTRANS
0        no further orders
1200     unused
0        no further block sizes
40       unused
END

srun hpcc

grep -E '^(CommWorldProcs|HPL_Tflops)=' hpccoutf.txt
grep -x Success=1 hpccoutf.txt
