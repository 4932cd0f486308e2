//! The feed of committed changes, for `drover events`, `top`, `wait` and `logs`.
//!
//! It opens with its first reader and closes a minute after its last. While it is closed, nothing
//! is recorded. It holds nothing for any one reader but the call that waits for an answer.

mod journal;

use std::collections::{BTreeMap, BTreeSet};

use drover_core::{Caller, Outbox};
use drover_model::{Job, JobId, NodeName, NodeStatus, Timestamp};
use drover_wire::call::Reply;
use drover_wire::watch::{
    Change, Changes, GapCause, Interest, Position, SAMPLED_SHARES, Start, Subject, WatchRequest,
};

use crate::calls::{Session, SessionKey};
use crate::engine::Engine;
use journal::{Journal, KEPT_SECONDS};

#[derive(Default)]
pub struct Feed {
    /// When a reader was last there. None while the feed is closed.
    last_read: Option<Timestamp>,
    journal: Journal,
    waiting: Vec<Reader>,
    /// As the journal has them.
    nodes: BTreeMap<NodeName, NodeStatus>,
    touched: BTreeSet<NodeName>,
}

struct Reader {
    session: Session,
    caller: Caller,
    interest: Interest,
    next: u64,
}

impl Feed {
    /// For what may change a node's status and not its record.
    pub fn touch(&mut self, node: &NodeName) {
        if self.last_read.is_some() {
            self.touched.insert(node.clone());
        }
    }

    pub fn forget(&mut self, key: SessionKey) {
        self.waiting.retain(|reader| reader.session.key != key);
    }

    fn close(&mut self) {
        self.journal.skip();
        *self = Self { journal: std::mem::take(&mut self.journal), ..Self::default() };
    }
}

impl Engine {
    pub fn watch(&mut self, session: Session, caller: Caller, request: WatchRequest) {
        let (interest, after) = match request {
            WatchRequest::Changes { interest, after } => (interest, after),
            WatchRequest::Use(jobs) => return self.sample_use(session, caller, &jobs),
        };
        if self.feed.last_read.replace(self.now).is_none() {
            let named = |status: NodeStatus| (status.node.name.clone(), status);
            self.feed.nodes = self.cluster.node_statuses().map(named).collect();
        }
        let reader = Reader { session, caller, interest, next: after.map_or(0, |at| at.commit) };
        match after {
            None => self.begin_feed(reader, None),
            Some(after) if after.epoch == self.epoch => self.serve_reader(reader),
            Some(_) => self.begin_feed(reader, Some(GapCause::Restart)),
        }
    }

    /// Follows a commit.
    pub fn tell_readers(&mut self, outbox: &Outbox) {
        let Some(last_read) = &mut self.feed.last_read else { return };
        if !self.feed.waiting.is_empty() {
            *last_read = self.now;
        } else if self.now.seconds_since(*last_read) > KEPT_SECONDS {
            return self.feed.close();
        }
        let (nodes, at) = (self.changed_nodes(outbox), self.now);
        let cluster = &self.cluster;
        let jobs = outbox.jobs.iter().map(|job| Subject::Job {
            has_next_attempt: cluster.job(job.id).is_some_and(|now| now.attempt > job.attempt),
            job: Box::new(cluster.with_reason(job.clone())),
        });
        self.feed.journal.add(at, jobs.chain(nodes).map(|subject| Change { at, subject }));
        for reader in std::mem::take(&mut self.feed.waiting) {
            self.serve_reader(reader);
        }
    }

    fn changed_nodes(&mut self, outbox: &Outbox) -> Vec<Subject> {
        let Feed { nodes: known, touched, .. } = &mut self.feed;
        let mut names = std::mem::take(touched);
        let edited = outbox.nodes.iter().map(|node| &node.name).chain(&outbox.removed_nodes);
        names.extend(edited.chain(outbox.jobs.iter().flat_map(Job::nodes)).cloned());
        if !outbox.reservations.is_empty() {
            names.extend(known.keys().cloned());
        }
        let news = |name: NodeName| match self.cluster.node_status(&name) {
            None => known.remove(&name).map(|_| Subject::NodeRemoved(name)),
            Some(status) if known.get(&name) == Some(&status) => None,
            Some(status) => {
                known.insert(name, status.clone());
                Some(Subject::Node(Box::new(status)))
            }
        };
        names.into_iter().filter_map(news).collect()
    }

    fn serve_reader(&mut self, mut reader: Reader) {
        if !self.feed.journal.reaches(reader.next) {
            return self.begin_feed(reader, Some(GapCause::Lag));
        }
        let changes = self.feed.journal.read(&mut reader.next, &reader.interest);
        match changes.last().map(|change| change.at) {
            Some(until) => self.answer_reader(reader, None, changes, until),
            None if self.is_linked(reader.session.key) => self.feed.waiting.push(reader),
            None => {}
        }
    }

    fn begin_feed(&self, reader: Reader, gap: Option<GapCause>) {
        let nodes = match reader.interest {
            Interest::Everything => self.feed.nodes.values().cloned().collect(),
            Interest::Jobs(_) => Vec::new(),
        };
        let start = Start { gap, cluster: self.cluster.settings().cluster_name.clone(), nodes };
        let reader = Reader { next: self.feed.journal.end(), ..reader };
        self.answer_reader(reader, Some(start), Vec::new(), self.now);
    }

    fn answer_reader(
        &self,
        reader: Reader,
        start: Option<Start>,
        changes: Vec<Change>,
        until: Timestamp,
    ) {
        let next = Position { epoch: self.epoch, commit: reader.next };
        let reply = Reply::Changes(Box::new(Changes { start, changes, next, until }));
        reader.session.finish(self.disclose(reader.caller, reply));
    }

    fn sample_use(&mut self, session: Session, caller: Caller, ids: &[JobId]) {
        let is_open = |job: &&Job| !job.is_finished() && caller.may_control(job).is_ok();
        let (mut jobs_by_node, mut shares) = (BTreeMap::<NodeName, Vec<JobId>>::new(), 0);
        for job in ids.iter().filter_map(|&id| self.cluster.job(id)).filter(is_open) {
            for node in job.nodes() {
                jobs_by_node.entry(node.clone()).or_default().push(job.id);
            }
            shares += job.allocation().len();
            if shares >= SAMPLED_SHARES {
                break;
            }
        }
        self.ask_nodes(session, jobs_by_node);
    }
}
