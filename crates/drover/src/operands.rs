//! Jobs and nodes, as a user names them to a native command.

use anyhow::{Result, bail};
use drover_model::{InvalidJobRef, JobRef, NodeName, hostlist};

/// As `sbatch --parsable` or `qsub` prints it.
pub fn job_reference(text: &str) -> Result<JobRef, InvalidJobRef> {
    let id = text.trim().split(';').next().unwrap_or_default().replace("[]", "");
    let is_step = id.split_once('.').is_some_and(|(_, suffix)| {
        suffix == "batch" || suffix.bytes().all(|byte| byte.is_ascii_digit())
    });
    let pbs = || drover_client::parse_pbs_id(&id).filter(|_| !is_step);
    id.parse().ok().or_else(pbs).ok_or_else(|| InvalidJobRef(text.to_owned()))
}

pub fn named_nodes(list: &str) -> Result<Vec<NodeName>> {
    let nodes = hostlist::expand(list)?;
    if nodes.is_empty() {
        bail!("that names no node; write a name, or a list such as n[1-4]");
    }
    Ok(nodes)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_job_is_named_as_either_submit_command_printed_it() {
        let read = |text| super::job_reference(text).ok().map(|job| job.to_string());
        for text in ["12", "12;cluster", "12.drover", "12[].drover", " 12\r"] {
            assert_eq!(read(text).as_deref(), Some("12"), "{text}");
        }
        for text in ["12_3", "12[3]", "12[3].head.example.org"] {
            assert_eq!(read(text).as_deref(), Some("12_3"), "{text}");
        }
        assert_eq!(["12.0", "12.batch", "", "x"].map(read), [None, None, None, None]);
    }
}
