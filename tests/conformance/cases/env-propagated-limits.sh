# Soft limits travel with a job; --propagate chooses which.
ulimit -S -s 4000 -n 500
batch --wrap 'ulimit -s; ulimit -n'
batch --propagate=STACK --wrap 'ulimit -s; test "$(ulimit -n)" != 500 && echo other'
