//! A nest's agents, started and ended in the same way whichever launcher carries them.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use drover_client::Patience;
use drover_model::{NodeName, hostlist};
use rustix::process::Signal;

use super::GRACE;
use super::briefing::{Briefing, Grants};
use super::controller::Controller;
use super::home::Home;
use super::launch::{Launch, Notice};
use super::process::{KILL_TIME, Signals};
use crate::local::START_TIME;
use crate::output::note;
use crate::timeout::within;

/// After one agent has failed to start, so that the others' failures are told with it.
const GATHERING_TIME: Duration = Duration::from_secs(2);

pub struct Agents {
    launcher: Box<dyn Launch>,
    grants: Grants,
    /// Started, with no exit notice yet.
    running: BTreeSet<NodeName>,
    /// Known to run nothing, where the controller may still hold jobs for them.
    cleared: BTreeSet<NodeName>,
}

impl Agents {
    pub fn new(launcher: Box<dyn Launch>, grants: Grants) -> Self {
        Self { launcher, grants, running: BTreeSet::new(), cleared: BTreeSet::new() }
    }

    /// Returns once all have joined, or with the signal that ended the wait.
    pub fn start(
        &mut self,
        home: &Home,
        controller: &Controller,
        signals: &mut Signals,
    ) -> Result<Option<Signal>> {
        let nodes: Vec<NodeName> = self.grants.iter().map(|(node, _)| node.clone()).collect();
        let token = controller.invite(nodes.len())?.to_string();
        let briefing = Briefing::new(token, &self.grants);
        self.launcher.start(&nodes, &serde_json::to_string(&briefing)?, &home.logs())?;
        self.running.extend(nodes);
        let (since, mut time, mut failures) = (Instant::now(), START_TIME, Vec::new());
        let late = loop {
            failures.extend(self.exits().into_iter().map(|notice| (notice.why, notice.node)));
            if !failures.is_empty() {
                time = time.min(since.elapsed() + GATHERING_TIME);
            }
            let late = &self.running - &controller.responding()?;
            let Some(pause) = Patience::For(time).pause(since).filter(|_| !late.is_empty()) else {
                break late;
            };
            if let Some(signal) = signals.next(pause).filter(|&signal| signal != Signal::CHILD) {
                return Ok(Some(signal));
            }
        };
        if failures.is_empty() {
            let silence = format!("it had not joined after {} seconds", START_TIME.as_secs());
            failures.extend(late.into_iter().map(|node| match self.launcher.last_words(&node) {
                Some(words) => (format!("{silence}; the last word was: {words}"), node),
                None => (silence.clone(), node),
            }));
        }
        if failures.is_empty() {
            return Ok(None);
        }
        bail!(explain(failures)?)
    }

    fn exits(&mut self) -> Vec<Notice> {
        let mut notices = self.launcher.exits();
        notices.retain(|notice| self.running.remove(&notice.node));
        notices
    }

    /// Takes the nodes whose agents have ended out of service, and fails when none is left.
    pub fn check(&mut self, controller: &Controller) -> Result<()> {
        for Notice { node, why, is_clear } in self.exits() {
            note(format_args!("lost the agent on {node}: {why}"));
            self.cleared.extend(is_clear.then_some(node));
        }
        if self.running.is_empty() {
            bail!("no agent is left, so the nest ends");
        }
        if !self.cleared.is_empty() {
            // The controller takes our word for a node only once it has lost that node itself.
            let gone = &self.cleared - &controller.responding()?;
            self.cleared = &self.cleared - &gone;
            controller.give_up(gone.into_iter().collect())?;
        }
        Ok(())
    }

    /// All at once, so that a thousand nodes take no longer than one.
    pub fn end(&mut self) {
        self.launcher.terminate();
        if self.await_exits(GRACE + KILL_TIME) {
            return;
        }
        note(format_args!("killing the agents on {}", hostlist::compress(&self.running)));
        self.launcher.kill();
        self.await_exits(KILL_TIME);
    }

    fn await_exits(&mut self, time: Duration) -> bool {
        within(time, || {
            self.exits();
            self.running.is_empty()
        })
    }
}

/// A line for each reason.
fn explain(mut failures: Vec<(String, NodeName)>) -> Result<String> {
    failures.sort();
    let mut text = String::new();
    for alike in failures.chunk_by(|left, right| left.0 == right.0) {
        let nodes = hostlist::compress(alike.iter().map(|(_, node)| node));
        let lead = if text.is_empty() { "" } else { "\ndrover: " };
        write!(text, "{lead}the agent did not start on {nodes}: {}", alike[0].0)?;
    }
    Ok(text)
}
