//! Where a host of a site's cluster keeps its files, unless it is told otherwise.

pub const CONFIGURATION: &str = "/etc/drover/drover.toml";
pub const STATE_DIR: &str = "/var/lib/drover";
pub const RUN_DIR: &str = "/run/drover";
/// In the run directory: the socket for commands, and the links `sbatch`, `srun` and the rest.
pub const DOOR: &str = "door.sock";
pub const COMMANDS: &str = "commands";
