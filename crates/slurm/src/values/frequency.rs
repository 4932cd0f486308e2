//! `--acctg-freq`: how often each kind of usage is sampled.

use drover_model::units::duration;

use super::Invalid;
use crate::options::Value;
use crate::report;

/// The seconds for `network`, if it is named. Nothing else is sampled, and the user is told so.
pub fn network_interval(value: Value<'_>) -> Result<Option<u32>, Invalid> {
    let (mut network, mut others) = (None, Vec::new());
    for item in value.list()? {
        let (kind, interval) = item.split_once('=').unwrap_or(("task", item));
        let seconds = duration::seconds_or_units(interval.trim()).ok();
        let seconds = seconds.and_then(|seconds| u32::try_from(seconds).ok());
        match (kind.trim().to_ascii_lowercase().as_str(), seconds) {
            ("network", Some(_)) => network = seconds,
            (kind @ ("task" | "energy" | "filesystem"), Some(_)) => others.push(kind.to_owned()),
            _ => {
                return Err(super::known(
                    "Invalid --acctg-freq specification",
                    "write network=SECONDS, where 0 samples at the start and end only",
                ));
            }
        }
    }
    if !others.is_empty() {
        report::warning(format!(
            "--acctg-freq has no effect here on {}: only network traffic is sampled, and other \
             usage is counted in full",
            others.join(", ")
        ));
    }
    Ok(network)
}
