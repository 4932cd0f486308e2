//! The parsers that the fuzz targets reach, with what they need to show a result.

pub use crate::output::{
    Columns, Context, DurationStyle, Order, Report, Separation, Table, duration,
};
pub use crate::records::account::{Account, SACCT};
pub use crate::records::job::JOBS;
pub use crate::records::node::SINFO;
pub use crate::records::step::STEPS;

pub mod sbatch {
    pub use crate::sbatch::directives::{find, parse};
    pub use crate::sbatch::options::{GRAMMAR, Request};
    pub use crate::sbatch::pbs::GRAMMAR as PBS_GRAMMAR;
    pub use crate::sbatch::script::checked;
}
