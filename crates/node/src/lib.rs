//! What runs on a node: its agent, the agent's supervisors, and their containers.

pub mod agent;
mod bpf;
pub mod checkpoint;
mod diagnose;
mod gpu;
mod interconnect;
mod lease;
mod litter;
pub mod login_shell;
mod own_process;
pub mod pmi;
pub mod proctrack;
pub mod supervisor;
pub mod switch;

pub use diagnose::{Finding, diagnose};

const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// The error of a path, with the path in its text.
fn at_path(path: &std::path::Path) -> impl FnOnce(std::io::Error) -> std::io::Error {
    move |error| std::io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

fn now() -> drover_model::Timestamp {
    std::time::SystemTime::now().into()
}
