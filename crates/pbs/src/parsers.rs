//! The parsers that the fuzz targets reach, with what they need to show a result.

pub use crate::qsub::options::{GRAMMAR, Request};
pub use crate::qsub::script::Script;
pub use crate::request::ResourceList;
pub use crate::values::{clock, megabytes, seconds, start_time};
