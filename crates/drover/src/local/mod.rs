//! A private cluster on this machine: `drover up`, `env` and `down`.
//!
//! Whoever starts or stops daemons holds the directory's control lock, so these commands may race.

pub mod configuration;
mod down;
mod environment;
pub mod files;
pub mod host;
pub mod scope;
mod shape;
mod start;
mod stop;
mod tm_library;
mod up;

pub use down::down;
pub use environment::{print_environment, print_variables};
pub use shape::Shape;
pub use start::START_TIME;
pub use up::{UpOptions, up};
