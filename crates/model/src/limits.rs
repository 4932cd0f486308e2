//! Bounds on what a user or peer may send. Each is far above real use.

pub const SCRIPT_BYTES: usize = 16 << 20;
/// The environment, and separately the command line, of one job or step.
pub const ENVIRONMENT_BYTES: usize = 4 << 20;
/// A job's or step's options, encoded: names, paths, node lists and dependencies together.
pub const SPEC_BYTES: usize = 1 << 20;
/// A name, comment, account or other label.
pub const LABEL_BYTES: usize = 4096;
/// One more than the highest array index.
pub const ARRAY_SIZE: u32 = 4_000_001;
pub const HOSTLIST_NAMES: usize = 1 << 20;
pub const HOST_NAME_BYTES: usize = 255;
pub const TASKS_PER_NODE: u32 = 4096;
pub const TASKS_PER_STEP: u32 = 1 << 20;
pub const CPUS_PER_NODE: u32 = 1 << 16;
pub const GPUS_PER_NODE: u32 = 64;
pub const GPU_KINDS_PER_NODE: usize = 8;
pub const ADAPTERS_PER_NODE: usize = 8;
pub const WINDOWS_PER_ADAPTER: u32 = 4096;
pub const RESERVATIONS: usize = 1000;
pub const FRAME_BYTES: usize = 64 << 20;
/// Finished jobs beyond this many leave `squeue` early, which bounds what a huge array costs.
pub const FINISHED_JOBS_KEPT: u32 = 20_000;
pub const ADDRESSES_PER_NODE: usize = 256;
/// In the series of one step on one node, however long it runs.
pub const TRAFFIC_POINTS: usize = 128;
pub const TRAFFIC_PEERS_PER_STEP: u32 = 16_384;
pub const TRAFFIC_PEERS_PER_NODE: u32 = 1 << 22;
pub const TRAFFIC_DETAIL_BYTES: usize = 2 << 20;
/// The name of an account, a QOS or a user who is given an account.
pub const ACCOUNT_NAME_BYTES: usize = 255;
pub const ACCOUNT_DEPTH: usize = 32;
pub const ASSOCIATIONS: usize = 50_000;
pub const QOS_COUNT: usize = 256;
