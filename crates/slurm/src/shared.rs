//! What another front end shares with Slurm's, beside `options`, `values` and `report`. Only the
//! names of states and reasons are in Slurm's dialect.

pub use crate::output::{Clock, DurationStyle, Stdout, duration, with_stdout};
pub use crate::records::job_facts::exit_code;
pub use crate::records::node_state::NodeState;
pub use crate::records::state::{
    ACTIVE as ACTIVE_STATES, EVERY as EVERY_STATE, parse_list as parse_states, reason,
};
pub use crate::request::queue::Stopped;
pub use crate::request::{
    absolute, array, base_name, check_size, displayed, read_limited, set, submit_line,
};
pub use crate::signals::Signals;
pub use crate::srun::Shell;
pub use crate::text_file::{Syntax, clean, lines, words};

use drover_model::ProcessContext;
use drover_model::environment::Environment;

use crate::failure::Failure;
use crate::request::Request;

/// These variables and those that let `mpirun` start its daemons, with this process's umask and
/// resource limits.
pub fn process_context(mut environment: Environment) -> Result<ProcessContext, Failure> {
    let request = Request::<()>::default();
    request.describe_options(&mut environment);
    request.process_context(&environment)
}
