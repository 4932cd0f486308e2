//! Jobs, from submission until they are forgotten.

mod act;
mod admit;
mod dependency;
mod index;
mod licences;
mod lifecycle;
mod mail;
mod precedents;
mod refusal;
mod submit;
mod table;
mod timers;
mod update;
mod view;

pub use act::Acted;
pub(crate) use admit::limit_in;
pub(crate) use precedents::Precedents;
pub(crate) use refusal::refuse;
pub(crate) use submit::priority_of;
pub use submit::{Forecast, NewJob};
pub(crate) use table::JobTable;
pub(crate) use timers::latest_start;
