//! `drover events`: a line for each change of a job's or a node's state.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use clap::Args;
use drover_client::Client;
use drover_model::{
    Bytes, Escaped, Exit, Job, JobFilter, JobId, NodeName, NodeStatus, StateCode, Timestamp,
    hostlist,
};
use drover_slurm::shared::{NodeState, reason};
use drover_wire::call::History;
use drover_wire::watch::{Change, Changes, GapCause, Interest, Start, Subject};
use serde_json::{Value, json};

use super::transitions::{Transition, Transitions};
use super::{GLANCE, Listener, reader_has_gone, selection};
use crate::output::{self, note};
use crate::words::moment;

const REMOVED: &str = "REMOVED";

#[derive(Args)]
pub struct Options {
    /// Print one JSON object on each line
    #[arg(long)]
    json: bool,
}

struct Events {
    json: bool,
    jobs: Transitions,
    nodes: BTreeMap<NodeName, Condition>,
    /// All that happened before this has been printed.
    until: Timestamp,
    lines: Vec<String>,
}

/// What makes a node's change worth a line.
#[derive(Clone, PartialEq)]
struct Condition {
    state: String,
    responding: bool,
    reason: Option<Bytes>,
}

pub fn run(client: &Client, options: &Options) -> Result<()> {
    let (feed, Changes { start, until, .. }) = client.feed(Interest::Everything)?;
    let states = vec![StateCode::Running, StateCode::Suspended, StateCode::Completing];
    let started = feed.client().jobs(JobFilter { states, ..JobFilter::default() })?;
    let nodes = start.iter().flat_map(|start| &start.nodes);
    let mut events = Events {
        json: options.json,
        jobs: Transitions::since(until, &started),
        nodes: nodes.map(|status| (status.node.name.clone(), Condition::of(status))).collect(),
        until,
        lines: Vec::new(),
    };
    note("listening for changes");
    let mut listener = Listener::new(feed);
    while !reader_has_gone() {
        if let Some(changes) = listener.next_within(GLANCE)? {
            events.take(listener.feed.client(), changes)?;
            events.lines.drain(..).try_for_each(output::print)?;
        }
    }
    Ok(())
}

impl Condition {
    fn of(status: &NodeStatus) -> Self {
        let [name, _] = NodeState::of(status).names();
        Self {
            state: name.trim_end_matches(['*', '$']).to_uppercase(),
            responding: status.responding,
            reason: status.node.outage.as_ref().map(|outage| outage.reason.clone()),
        }
    }
}

impl Events {
    fn take(&mut self, client: &Client, changes: Changes) -> Result<()> {
        if let Some(start) = changes.start {
            self.bridge_gap(client, start, changes.until)?;
        }
        for Change { at, subject } in changes.changes {
            match subject {
                Subject::Job { job, has_next_attempt } => self.job(&job, has_next_attempt, at),
                Subject::Node(now) => self.node(&now.node.name, Some(Condition::of(&now)), at),
                Subject::NodeRemoved(name) => self.node(&name, None, at),
            }
        }
        self.until = changes.until;
        self.jobs.forget_ended(self.until);
        Ok(())
    }

    /// Says that there was a gap, and then all that the records can tell of it.
    fn bridge_gap(&mut self, client: &Client, start: Start, now: Timestamp) -> Result<()> {
        let (cause, sentence) = match start.gap {
            Some(GapCause::Restart) => ("restart", "the controller was restarted or replaced"),
            Some(GapCause::Lag) | None => ("lag", "this reader fell behind"),
        };
        let fields = json!({"cause": cause, "since": instant(self.until)});
        let text = format!(
            "since {}: {sentence}; what its records show of that time follows",
            moment(self.until)
        );
        self.add("gap", now, fields, &text);
        let window = History { from: Some(self.until), until: None, all_attempts: true };
        let recent = client.list(JobFilter::default(), Some(window), false)?;
        for (place, entry) in recent.iter().enumerate() {
            let next = recent.get(place + 1).filter(|next| next.job.id == entry.job.id);
            self.job(&entry.job, next.is_some(), now);
        }
        // A job is dated by the end of its script, and may have finished much later.
        let mut unseen: BTreeSet<JobId> = self.jobs.started().collect();
        recent.iter().for_each(|entry| _ = unseen.remove(&entry.job.id));
        for job in selection::list(client, unseen.into_iter())? {
            self.job(&job, false, now);
        }
        let mut nodes: BTreeMap<_, _> =
            self.nodes.keys().map(|name| (name.clone(), None)).collect();
        nodes.extend(
            start.nodes.iter().map(|now| (now.node.name.clone(), Some(Condition::of(now)))),
        );
        nodes.into_iter().for_each(|(name, condition)| self.node(&name, condition, now));
        Ok(())
    }

    fn job(&mut self, job: &Job, has_next_attempt: bool, heard: Timestamp) {
        for Transition { at, state, previous } in self.jobs.news(job, heard) {
            let is_present = state == job.code();
            let ending = job.ending().filter(|_| is_present && job.is_finished());
            let reason = Some(reason(job)).filter(|&reason| is_present && reason != "None");
            let is_pending = state == StateCode::Pending;
            let nodes = job.run().filter(|_| !is_pending).map(|_| hostlist::compress(job.nodes()));
            let is_whole_array = job.array.is_some() && is_pending && job.attempt == 0;
            let name = if is_whole_array { job.family().into() } else { job.reference() };
            let tasks = job.array.as_ref().map_or(1, |part| match is_whole_array {
                true => part.extent.count,
                false => part.tasks.len(),
            });
            let (code, signal) = match ending.map(|ending| ending.exit) {
                Some(Exit::Code(code)) => (Some(code), None),
                Some(Exit::Signal(signal)) => (None, Some(signal)),
                None => (None, None),
            };
            let fields = json!({
                "job": name.to_string(),
                "job_id": job.id.0,
                "state": state.name(),
                "previous": previous.map(StateCode::name),
                "final": ending.is_some() && !has_next_attempt,
                "attempt": job.attempt,
                "array_job_id": job.array.as_ref().map(|part| part.array.0),
                "array_task_id": job.array_task().filter(|_| !is_whole_array),
                "tasks": tasks,
                "name": String::from_utf8_lossy(&job.spec.name),
                "user": job.owner.name,
                "partition": job.partitions().join(","),
                "nodes": nodes,
                "reason": reason,
                "exit_code": code,
                "signal": signal,
            });
            let user = Escaped(job.owner.name.as_bytes());
            let mut text = format!("{name} {} ({}, {user})", state.name(), job.spec.name);
            text.extend((tasks > 1).then(|| format!(", {tasks} tasks")));
            text.extend(nodes.map(|nodes| format!(" on {nodes}")));
            text.extend(reason.map(|reason| format!(": {reason}")));
            text.extend(code.filter(|&code| code > 0).map(|code| format!(", exit code {code}")));
            text.extend(signal.map(|signal| format!(", signal {signal}")));
            self.add("job", at, fields, &text);
        }
    }

    fn node(&mut self, name: &NodeName, condition: Option<Condition>, at: Timestamp) {
        let before = match &condition {
            Some(condition) => self.nodes.insert(name.clone(), condition.clone()),
            None => self.nodes.remove(name),
        };
        if before == condition {
            return;
        }
        let removed = || Condition { state: REMOVED.to_owned(), responding: false, reason: None };
        let Condition { state, responding, reason } = condition.unwrap_or_else(removed);
        let fields = json!({
            "node": **name,
            "state": state,
            "previous": before.map(|before| before.state),
            "responding": responding,
            "reason": reason.as_deref().map(String::from_utf8_lossy),
        });
        let mut text = format!("{name} {state}");
        text.extend((!responding && state != REMOVED).then_some(", not responding"));
        text.extend(reason.map(|reason| format!(": {reason}")));
        self.add("node", at, fields, &text);
    }

    fn add(&mut self, kind: &str, at: Timestamp, fields: Value, text: &str) {
        let line = match (self.json, json!({"type": kind, "time": instant(at)}), fields) {
            (true, Value::Object(mut event), Value::Object(fields)) => {
                event.extend(fields);
                format!("{}\n", Value::Object(event))
            }
            _ => format!("{} {kind:<4} {text}\n", moment(at)),
        };
        self.lines.push(line);
    }
}

/// RFC 3339, in UTC and to the millisecond.
fn instant(at: Timestamp) -> String {
    format!("{:.3}", jiff::Timestamp::from_millisecond(at.0).unwrap_or(jiff::Timestamp::MAX))
}
