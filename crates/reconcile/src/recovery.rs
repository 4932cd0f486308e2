//! Squaring an earlier agent's ledger with the supervisors that are found.

use crate::orders::end_steps;
use crate::{Host, SupervisorId};

/// Call it once the results that the living supervisors hold have been heard.
pub fn take_up(host: &mut impl Host, is_alive: impl Fn(SupervisorId) -> bool) {
    for (step, record) in host.steps().clone() {
        match record.supervisor() {
            Some(id) if !is_alive(id) => host.sweep(step),
            // The last agent died before the order left it. The controller will send it again.
            Some(id) if host.holder_of(step) != Some(id) => host.forget_step(step, true),
            _ => {}
        }
    }
    for run in host.runs() {
        if let Some(why) = host.ending(run).cloned() {
            end_steps(host, run, &why);
        }
    }
}
