//! Slurm's commands: option tables in, Slurm's text out.
