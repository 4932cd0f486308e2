//! A command's call, from its arrival to its answer.

use drover_core::Caller;
use drover_link::{DoorEvent, Replies};
use drover_model::{JobKind, Refusal, RefusalKind, RunId, User};
use drover_wire::agent::ToAgent;
use drover_wire::call::{Call, Follow, Reply, Request};
use tokio::sync::mpsc::WeakUnboundedSender;

use crate::agents::LinkId;
use crate::engine::Engine;
use crate::store_errors::unreadable;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct SessionKey {
    pub link: LinkId,
    pub session: u64,
}

/// The way back to one command.
pub struct Session {
    pub key: SessionKey,
    path: Path,
}

enum Path {
    OwnDoor(Replies),
    /// Weak, so that dropping the agent closes its connection.
    Agent(WeakUnboundedSender<Box<ToAgent>>),
}

/// The reply to a request that may have changed something. It waits for the commit.
pub struct Answer {
    pub session: Session,
    pub reply: Reply,
    pub sequel: Sequel,
}

pub enum Sequel {
    Nothing,
    Follow(Follow),
    /// The reply is put off until this job has finished.
    OnceFinished(drover_model::JobId),
}

/// A request that changes nothing, or a follower that has come back.
pub struct Query {
    pub session: Session,
    pub caller: Caller,
    pub request: Request,
}

impl Session {
    pub fn through_agent(key: SessionKey, agent: WeakUnboundedSender<Box<ToAgent>>) -> Self {
        Self { key, path: Path::Agent(agent) }
    }

    pub fn send(&self, reply: Reply) {
        self.deliver(reply, false);
    }

    pub fn finish(self, reply: Reply) {
        self.deliver(reply, true);
    }

    pub fn finish_with(self, result: Result<Reply, Refusal>) {
        self.finish(result.unwrap_or_else(Reply::Refused));
    }

    fn deliver(&self, reply: Reply, last: bool) {
        match &self.path {
            Path::OwnDoor(replies) => replies.send(reply, last),
            Path::Agent(agent) => {
                let message = ToAgent::Reply { session: self.key.session, reply, last };
                agent.upgrade().inspect(|agent| drop(agent.send(Box::new(message))));
            }
        }
    }
}

impl Answer {
    pub fn refuse_for_store(self, error: &drover_store::Error) {
        let detail = format!(
            "the controller cannot write to its store ({error}), so nothing was done; free space on its disk and try again"
        );
        self.session.finish(Reply::Refused(RefusalKind::StoreFailed.because(detail)));
    }
}

impl Engine {
    pub fn door_event(&mut self, event: DoorEvent) {
        let key = |session| SessionKey { link: LinkId(0), session };
        match event {
            DoorEvent::Call { session, user, call, replies } => {
                self.call(Session { key: key(session), path: Path::OwnDoor(replies) }, user, *call)
            }
            DoorEvent::HungUp { session } => self.hang_ups.push(key(session)),
        }
    }

    pub fn dispatch(&mut self, session: Session, user: User, Call { id, request }: Call) {
        let (user, caller) = match self.vouch(session.key.link, user, &request) {
            Ok(vouched) => vouched,
            Err(refusal) => return session.finish(Reply::Refused(refusal)),
        };
        let uid = user.uid;
        let is_followed = !matches!(&request, Request::Submit(submission) if submission.spec.kind == JobKind::Batch);
        // These come far too often to look in the store for a receipt that they never have.
        if !matches!(
            request,
            Request::List(_) | Request::Route(_) | Request::Watch(_) | Request::Token(_)
        ) {
            match self.receipts.find(&self.store, id, uid) {
                Ok(None) => {}
                Ok(Some(reply)) => return self.queue_answer(session, reply, is_followed),
                Err(error) => return session.finish(Reply::Refused(unreadable(error))),
            }
        }
        let result = match request {
            Request::Submit(submission) => self.submit(caller, user, *submission),
            Request::Act { filter, action } => self.act(caller, &filter, &action),
            Request::UpdateNodes { nodes, changes } => self
                .cluster
                .update_nodes(caller, &user.name, &nodes, &changes)
                .map(|()| Reply::Done),
            Request::UpdatePartition { name, changes } => {
                self.cluster.update_partition(caller, &name, &changes).map(|()| Reply::Done)
            }
            Request::Reserve(request) => {
                self.cluster.reserve(caller, &request).map(Reply::Reserved)
            }
            Request::Checkpoint(request) => match self.operate_checkpoints(caller, id, *request) {
                // The coordinator's record knows a request that has begun a save.
                Ok(reply @ Reply::Saving { .. }) => {
                    return self.queue_answer(session, reply, false);
                }
                result => result,
            },
            Request::ChangeAccounts(changes) => {
                self.cluster.change_accounts(caller, &changes).map(|()| Reply::Done)
            }
            Request::Reconfigure => {
                caller.may_administer("reload the configuration").and_then(|()| self.reload())
            }
            // Each of these is safe to repeat, and so needs no receipt.
            Request::Membership(request) => {
                let reply = self.administer_members(caller, request).unwrap_or_else(Reply::Refused);
                return self.queue_answer(session, reply, false);
            }
            Request::StartStep(request) => return self.request_step(session, caller, id, *request),
            Request::Task(request) => return self.request_task(session, caller, id, *request),
            Request::TestSubmit(submission) => {
                let reply =
                    self.test_submit(caller, user, *submission).unwrap_or_else(Reply::Refused);
                return self.queue_answer(session, reply, false);
            }
            Request::Release { job, exit } => {
                match self.cluster.release_allocation(caller, job, exit) {
                    Ok(()) => {
                        return self.turn.answers.push(Answer {
                            session,
                            reply: Reply::Done,
                            sequel: Sequel::OnceFinished(job),
                        });
                    }
                    Err(refusal) => Err(refusal),
                }
            }
            request => return self.turn.queries.push(Query { session, caller, request }),
        };
        let reply = result.unwrap_or_else(Reply::Refused);
        if !matches!(reply, Reply::Refused(_) | Reply::Acted { changed: 0, .. }) {
            self.receipts.add(id, uid, &reply, self.now);
        }
        self.queue_answer(session, reply, is_followed);
    }

    pub fn queue_answer(&mut self, session: Session, reply: Reply, is_followed: bool) {
        let sequel = match reply {
            Reply::Submitted { job, .. } if is_followed => {
                Sequel::Follow(Follow { run: RunId { job, attempt: 0 }, step: None })
            }
            Reply::StepStarted(key) => {
                Sequel::Follow(Follow { run: key.run, step: Some(key.step) })
            }
            _ => Sequel::Nothing,
        };
        self.turn.answers.push(Answer { session, reply, sequel });
    }

    pub fn send_answer(&mut self, Answer { session, reply, sequel }: Answer) {
        match sequel {
            Sequel::Nothing => session.finish(reply),
            Sequel::Follow(follow) => {
                session.send(reply);
                self.follow(session, follow);
            }
            Sequel::OnceFinished(job) => self.reply_once_finished(session, job, Some(reply)),
        }
    }

    pub fn hung_up(&mut self, key: SessionKey) {
        self.waiting_steps.remove(key);
        self.watchers.retain(|watcher| watcher != key);
        self.mourners.remove(key);
        self.feed.forget(key);
        self.follower_hung_up(key);
    }
}
