//! Choosing jobs on a command line: by id, by step and by property.

use std::fs::File;
use std::io::Read;
use std::str::FromStr;

use drover_client::{Client, JobWithSteps};
use drover_model::{Bytes, Coverage, Job, JobFilter, JobRef, NodeName, Step, StepId};
use drover_wire::call::{ClusterStatus, History};

use crate::failure::Failure;
use crate::options::Value;
use crate::records::state;
use crate::values::{self, Invalid};

/// A job, some tasks of an array, or one of their steps: `12`, `12_[3-5]`, `12_3.batch`.
#[derive(Debug, Clone, PartialEq)]
pub struct Target {
    pub job: JobRef,
    pub step: Option<StepId>,
}

/// Stands for Slurm's `extern` and `interactive` steps, which no job here has.
const NO_STEP: StepId = StepId::Numbered(u32::MAX);

impl FromStr for Target {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let invalid = || format!("Invalid job id: {text}; write 12, 12_3, 12_[3-5] or 12.0");
        let (job, step) =
            text.split_once('.').map_or((text, None), |(job, step)| (job, Some(step)));
        let step = step.map(|step| match step.to_ascii_lowercase().as_str() {
            "batch" => Ok(StepId::Batch),
            "extern" | "interactive" => Ok(NO_STEP),
            number => number.parse().map(StepId::Numbered).map_err(|_| invalid()),
        });
        Ok(Self { job: job.parse().map_err(|_| invalid())?, step: step.transpose()? })
    }
}

impl Target {
    /// Commas and white space separate targets, except within brackets.
    pub fn list(text: &str) -> Result<Vec<Self>, Invalid> {
        let mut inside_brackets = false;
        let words = text.split(|character: char| {
            inside_brackets = character == '[' || (inside_brackets && character != ']');
            !inside_brackets && (character == ',' || character.is_whitespace())
        });
        words.filter(|word| !word.is_empty()).map(str::parse).collect()
    }

    pub fn names(&self, job: &Job, step: Option<&Step>) -> bool {
        (self.step.is_none() || self.step == step.map(|step| step.key.step))
            && self.job.covers(job) != Coverage::Nothing
    }
}

/// What a command's options ask of jobs.
///
/// To the controller an empty list means no condition. Here an option that was given an empty
/// list matches nothing, so that `scancel -u "$UNSET"` is harmless.
#[derive(Default)]
pub struct Selection {
    pub filter: JobFilter,
    pub targets: Vec<Target>,
    /// Whether a list given again adds to the earlier one, as in `sacct`, or replaces it.
    pub accumulates: bool,
    pub matches_nothing: bool,
}

impl Selection {
    fn set<T>(
        &mut self,
        list: fn(&mut JobFilter) -> &mut Vec<T>,
        items: Vec<T>,
    ) -> Result<(), Invalid> {
        self.matches_nothing |= items.is_empty();
        let list = list(&mut self.filter);
        if !self.accumulates {
            list.clear();
        }
        list.extend(items);
        Ok(())
    }

    fn labels(
        &mut self,
        list: fn(&mut JobFilter) -> &mut Vec<Bytes>,
        value: Value<'_>,
    ) -> Result<(), Invalid> {
        let labels = value.0.split(|&byte| byte == b',').filter(|label| !label.is_empty());
        self.set(list, labels.map(Bytes::from).collect())
    }

    pub fn add_targets(&mut self, value: Value<'_>) -> Result<(), Invalid> {
        let targets = Target::list(value.text()?)?;
        self.filter.jobs.extend(targets.iter().map(|target| target.job.clone()));
        self.targets.extend(targets);
        self.matches_nothing |= self.targets.is_empty();
        Ok(())
    }

    pub fn names(&mut self, value: Value<'_>) -> Result<(), Invalid> {
        self.labels(|filter| &mut filter.names, value)
    }

    pub fn accounts(&mut self, value: Value<'_>) -> Result<(), Invalid> {
        self.labels(|filter| &mut filter.accounts, value)
    }

    pub fn qos(&mut self, value: Value<'_>) -> Result<(), Invalid> {
        self.labels(|filter| &mut filter.qos, value)
    }

    pub fn wckeys(&mut self, value: Value<'_>) -> Result<(), Invalid> {
        self.labels(|filter| &mut filter.wckeys, value)
    }

    pub fn partitions(&mut self, value: Value<'_>) -> Result<(), Invalid> {
        self.set(|filter| &mut filter.partitions, value.list()?.map(str::to_owned).collect())
    }

    pub fn states(&mut self, value: Value<'_>) -> Result<(), Invalid> {
        self.set(|filter| &mut filter.states, state::parse_list(value.text()?)?)
    }

    pub fn users(&mut self, value: Value<'_>) -> Result<(), Invalid> {
        let uid = |name| values::user::uid(name).map_err(|why| format!("Invalid user: {why}"));
        self.set(|filter| &mut filter.uids, value.list()?.map(uid).collect::<Result<_, _>>()?)
    }

    pub fn only_mine(&mut self) {
        self.filter.uids = vec![rustix::process::getuid().as_raw()];
    }

    pub fn nodes(&mut self, value: Value<'_>) -> Result<(), Invalid> {
        self.set(|filter| &mut filter.nodes, hosts_or_file(value)?)
    }

    pub fn reservations(&mut self, value: Value<'_>) -> Result<(), Invalid> {
        self.set(|filter| &mut filter.reservations, value.list()?.map(str::to_owned).collect())
    }

    /// Any count after a name plays no part.
    pub fn licences(&mut self, value: Value<'_>) -> Result<(), Invalid> {
        let licences = drover_model::Licence::parse_list(value.text()?)?;
        self.set(|filter| &mut filter.licences, licences.into_iter().map(|one| one.name).collect())
    }

    /// Turns host names into the names of the nodes on them, and refuses what is neither.
    pub fn resolve_nodes(&mut self, client: &Client) -> Result<(), Failure> {
        if self.filter.nodes.is_empty() {
            return Ok(());
        }
        let cluster = client.cluster()?;
        for name in std::mem::take(&mut self.filter.nodes) {
            if cluster.nodes.binary_search_by(|status| status.node.name.cmp(&name)).is_ok() {
                self.filter.nodes.push(name);
                continue;
            }
            let host = if &*name == "localhost" { this_host() } else { name.to_string() };
            let mut hosted =
                cluster.nodes.iter().filter(|status| status.node.facts.host == host).peekable();
            if hosted.peek().is_none() {
                return Err(Failure::new(format!(
                    "Invalid node name {name}; `sinfo -N` lists the nodes"
                )));
            }
            self.filter.nodes.extend(hosted.map(|status| status.node.name.clone()));
        }
        Ok(())
    }

    pub fn list(
        &self,
        client: &Client,
        history: Option<History>,
        with_steps: bool,
    ) -> Result<Vec<JobWithSteps>, Failure> {
        if self.matches_nothing {
            return Ok(Vec::new());
        }
        Ok(client.list(self.filter.clone(), history, with_steps)?)
    }

    /// Whether the row of a listed job, or of one of its steps, was asked for.
    pub fn row_test(&self) -> impl Fn(&Job, Option<&Step>) -> bool {
        let whole_jobs = self.targets.iter().all(|target| target.step.is_none());
        move |job, step| whole_jobs || self.targets.iter().any(|target| target.names(job, step))
    }

    pub fn names_tasks(&self) -> bool {
        self.filter.jobs.iter().any(|job| job.tasks.is_some())
    }
}

/// A value with a slash names a file that holds the list.
pub fn hosts_or_file(value: Value<'_>) -> Result<Vec<NodeName>, Invalid> {
    const LONGEST_FILE: u64 = 64 << 20;
    if !value.0.contains(&b'/') {
        return value.hosts();
    }
    let (path, mut list) = (value.bytes(), Vec::new());
    let read =
        File::open(path.as_path()).and_then(|file| file.take(LONGEST_FILE).read_to_end(&mut list));
    if read.map_err(|error| format!("cannot read {path}: {error}"))? as u64 == LONGEST_FILE {
        return Err(format!("{path} is too long: the limit is {LONGEST_FILE} bytes").into());
    }
    Value(&list).hosts()
}

pub fn this_host() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// `--clusters`: a command reaches one cluster, which the list must name.
#[derive(Default)]
pub struct Clusters(Vec<String>);

impl Clusters {
    pub fn set(&mut self, value: Value<'_>) -> Result<(), Invalid> {
        self.0 = value.list()?.map(str::to_owned).collect();
        Ok(())
    }

    pub fn were_named(&self) -> bool {
        !self.0.is_empty()
    }

    pub fn check(&self, cluster: &ClusterStatus) -> Result<(), Failure> {
        let own = &cluster.settings.cluster_name;
        let known = |name: &&String| {
            ["all", "-1", own].iter().any(|known| name.eq_ignore_ascii_case(known))
        };
        match self.0.iter().find(|name| !known(name)) {
            Some(name) => {
                Err(Failure::new(format!("No cluster '{name}' known; this cluster is '{own}'")))
            }
            None => Ok(()),
        }
    }

    /// Checks the list, and gives the cluster's name if it was named or is `wanted`. Otherwise
    /// the call is spared and the name is empty.
    pub fn name(&self, client: &Client, wanted: bool) -> Result<String, Failure> {
        if !wanted && !self.were_named() {
            return Ok(String::new());
        }
        let cluster = client.cluster()?;
        self.check(&cluster)?;
        Ok(cluster.settings.cluster_name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commas_within_brackets_do_not_separate_jobs() {
        let targets = Target::list("7_[1,3-4].batch, 8.0\n9").unwrap();
        let read: Vec<_> =
            targets.iter().map(|target| (target.job.to_string(), target.step)).collect();
        let expected =
            [("7_[1,3-4]", Some(StepId::Batch)), ("8", Some(StepId::Numbered(0))), ("9", None)];
        assert_eq!(read, expected.map(|(job, step)| (job.to_owned(), step)));
        assert!(Target::list("7.x").unwrap_err().to_string().starts_with("Invalid job id: 7.x"));
    }

    #[test]
    fn an_empty_list_matches_nothing_rather_than_everything() {
        let mut selection = Selection::default();
        selection.users(Value(b"")).unwrap();
        assert!(selection.matches_nothing);
    }
}
