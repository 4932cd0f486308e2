# The exit status for each kind of bad option, with nothing on stdout.
refused 'unrecognized option' sbatch --no-such-option --wrap true
refused 'Invalid --time specification' sbatch -t soon --wrap true
refused 'Invalid --mem specification' sbatch --mem=much --wrap true
refused 'Invalid numeric value' sbatch -n 0 --wrap true
refused 'Invalid job array specification' sbatch -a 5-1 --wrap true
refused 'Job dependency problem' sbatch -d later:1 --wrap true
refused 'mutually exclusive' sbatch --mem=1 --mem-per-cpu=1 --wrap true
refused 'not permitted with --wrap' sbatch --wrap true job.sh
refused 'No command given' srun -n1
printf '#!/bin/sh\n#SBATCH -J two words\n' >job.sh
refused 'Invalid directive' sbatch job.sh
