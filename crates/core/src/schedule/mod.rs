//! Deciding which waiting jobs start, where, and at whose cost.
//!
//! A pass reads the cluster and makes a plan. It changes nothing: the core checks each start
//! against the nodes as they are, and picks the very cores.

mod apply;
mod calendar;
mod closures;
mod compact;
mod constraint;
mod gpu_request;
mod gpus;
mod impossible;
mod lane;
mod line;
mod offer;
mod order;
mod outlook;
mod pass;
mod place;
mod plan;
mod preempt;
mod request;
mod resume;
mod shape;
mod standing;
mod starting;
mod stock;
mod vacancies;
mod victims;
mod waiting;

pub(crate) use apply::Scheduler;
pub(crate) use compact::Uplink;
pub(crate) use constraint::Constraint;
pub(crate) use gpu_request::settle_gpus;
pub(crate) use gpus::{GpuNeed, GpuStock, stock_of};
pub(crate) use impossible::why_impossible;
pub(crate) use offer::{Occupants, Offer};
pub(crate) use place::Portion;
pub use plan::SchedulerWork;
use plan::{Plan, Start};
pub(crate) use shape::{Rules, Shape, check_counts};
pub(crate) use stock::Stock;
