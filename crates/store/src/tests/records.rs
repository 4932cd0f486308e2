//! Records to store, and reading them back.

use drover_model::*;

use crate::{Blob, Commit, Entry, Posting, Receipt, Store, Window};

pub fn job(id: u64, ended: Option<i64>) -> Job {
    let ending = |at| Ending {
        at: Timestamp::from_seconds(at),
        outcome: Outcome::Completed,
        exit: Exit::SUCCESS,
    };
    Job {
        id: JobId(id),
        attempt: 0,
        owner: Shared::default(),
        spec: Shared::new(JobSpec { name: b"not \xff UTF-8"[..].into(), ..JobSpec::default() }),
        array: None,
        payload: None,
        submitted: Timestamp::from_seconds(1),
        eligible: None,
        priority: 1,
        time_limit: TimeLimit::Unlimited,
        needs: Needs::default(),
        resumption: None,
        state: ended.map_or(JobState::Pending(Waiting::default()), |at| JobState::Finished {
            run: None,
            ending: ending(at),
        }),
        step: None,
    }
}

pub fn step(job: &Job, step: StepId) -> Step {
    Step {
        key: StepKey { run: job.run_id(), step },
        spec: Shared::default(),
        payload: PayloadRef::default(),
        started: job.submitted,
        parts: Vec::new(),
        stopping: None,
        network: None,
        ending: job.ending().cloned(),
    }
}

/// Every entry, as `JOB/ATTEMPT` or `JOB.STEP`, read in pages of `page` entries.
pub fn history(store: &Store, filter: &JobFilter, window: Window, page: usize) -> Vec<String> {
    let (mut entries, mut after) = (Vec::new(), None);
    loop {
        let take = |entry| {
            entries.push(match entry {
                Entry::Job(job) => format!("{}/{}", job.id, job.attempt),
                Entry::Step(step) => step.key.to_string(),
            });
            entries.len() % page != 0
        };
        after = store.history(filter, window, true, after, take).unwrap();
        if after.is_none() {
            return entries;
        }
    }
}

pub const SECRET: [u8; 32] = [7; 32];

/// Ran on two nodes from second 1,000,000,000 for a minute, and failed.
pub fn ran(id: u64) -> (Job, Vec<Step>) {
    let started = Timestamp::from_seconds(1_000_000_000);
    let ending =
        Ending { at: started.plus_seconds(60), outcome: Outcome::Failed, exit: Exit::Code(3) };
    let share = |node: &str| NodeShare {
        node: node.into(),
        cpus: (0..4).collect(),
        memory_mb: 500,
        tasks: 1,
        topology: Topology::default(),
        gpus: Vec::new(),
    };
    let run = Run {
        started,
        partition: "main".to_owned(),
        allocation: vec![share("n1"), share("n2")],
        suspended_since: None,
        suspended_millis: 0,
        steps_started: 1,
        derived_exit: Exit::Signal(9),
        memory_kill: None,
        warned: false,
        mailed_percent: 0,
        failed_nodes: Vec::new(),
        freezes_without_lease: true,
        frozen_until: None,
        transfers_started: 1,
        network: None,
        preemption: None,
        gap: None,
        has_had_its_turn: false,
        first_name: None,
    };
    let spec = JobSpec {
        name: b"caf\xc3\xa9 \0\xff"[..].into(),
        account: Some("physics".into()),
        qos: Some("normal".into()),
        ..JobSpec::default()
    };
    let job = Job {
        owner: Shared::new(User { uid: 1000, name: "ann".to_owned(), ..User::default() }),
        spec: Shared::new(spec),
        submitted: started.minus_seconds(5),
        time_limit: TimeLimit::Seconds(600),
        state: JobState::Finished { run: Some(Box::new(run)), ending: ending.clone() },
        ..job(id, None)
    };
    let usage = Usage { user_micros: 1_500_000, peak_memory_bytes: 4096, ..Usage::default() };
    let part = StepPart {
        node: "n2".into(),
        ranks: (0..2).collect(),
        cpus: (0..3).collect(),
        memory_mb: None,
        result: Some(PartResult { usage, ..PartResult::default() }),
        gpus: IndexSet::default(),
    };
    let killed = Step {
        spec: Shared::new(StepSpec { name: "solve".into(), ..StepSpec::default() }),
        started,
        parts: vec![part],
        ending: Some(Ending { exit: Exit::Signal(9), ..ending }),
        ..step(&job, StepId::Numbered(0))
    };
    let steps = vec![step(&job, StepId::Transfer(0)), step(&job, StepId::Batch), killed];
    (job, steps)
}

pub fn task(id: u64, array: u64, index: u32, ended: Option<i64>) -> Job {
    let extent = ArrayExtent { min: 0, max: 9, step: 1, count: 10 };
    let tasks = IndexSet::single(index);
    Job {
        array: Some(ArrayPart { array: JobId(array), tasks, throttle: None, extent }),
        ..job(id, ended)
    }
}

pub fn event(job: &Job, kind: EventKind) -> Event {
    Event { run: job.run_id(), at: job.submitted, kind }
}

pub fn traffic(step: StepKey, node: &str) -> TrafficDetail {
    let (series, peers, failures) = Default::default();
    TrafficDetail { step, node: node.into(), totals: Traffic::default(), series, peers, failures }
}

pub fn node(name: &str) -> Node {
    let (facts, outage, features, weight, comment, lease) = Default::default();
    Node { name: name.into(), facts, outage, features, weight, comment, lease }
}

/// Something for every table. The fixtures were made from it, so what is here must not change.
pub struct EveryKind {
    pub jobs: Vec<Job>,
    pub steps: Vec<Step>,
    pub nodes: Vec<Node>,
    pub checkpoints: Vec<Checkpoints>,
    pub reservation: Reservation,
    pub events: Vec<Event>,
    pub accounts: Accounts,
    pub charges: Vec<Charged>,
    pub traffic: Vec<TrafficDetail>,
    pub script: Blob,
    pub credentials: Vec<Credential>,
    pub invitations: Vec<Invitation>,
}

const PRUNED: u64 = 9;
const TASK: TaskId = TaskId(1);

impl EveryKind {
    pub fn new() -> Self {
        let (ran, steps) = ran(1);
        let at = ran.submitted;
        let mut accounts = Accounts::default();
        accounts.accounts.insert("physics".to_owned(), Account::default());
        let spent = Spent { resources: [1.0, 2.0, 3.0, 4.5], wall: 60.0 };
        let identity = Identity { role: Role::Compute, name: "n1".into() };
        let member = Member { identity, credential: CredentialId(u64::MAX) };
        let digest = Digest([5; 32]);
        Self {
            nodes: vec![node("N2"), node("n1")],
            checkpoints: vec![Checkpoints { job: JobId(2), restarts: 1, ..Checkpoints::default() }],
            reservation: Reservation { name: "course".to_owned(), ..Reservation::default() },
            events: vec![event(&ran, EventKind::Submitted), event(&ran, EventKind::Started)],
            accounts,
            charges: vec![Charged { subject: Subject::Qos("normal".to_owned()), spent, as_of: at }],
            traffic: vec![traffic(steps[2].key, "n2")],
            script: Blob::of(&"script").unwrap(),
            credentials: vec![Credential { member, joined: at, expires: at, revoked: None }],
            invitations: vec![Invitation { digest, role: Role::Login, expires: at, uses_left: 2 }],
            jobs: vec![ran, job(2, None), task(3, 4, 0, None)],
            steps,
        }
    }

    pub fn write(&self, store: &mut Store) {
        store.begin_epoch(SECRET).unwrap();
        store.authority(("key".into(), "certificate".into())).unwrap();
        store.enrol(&self.credentials, &self.invitations).unwrap();
        store.raise_token_generation(1000).unwrap();
        store.commit(&Commit { jobs: &[job(PRUNED, Some(5))], ..Commit::default() }).unwrap();
        while store.prune(Timestamp::from_seconds(6)).unwrap() {}
        let (family, run) = (JobId(2), self.jobs[1].run_id());
        let reply = minicbor::to_vec("done").unwrap();
        let commit = Commit {
            jobs: &self.jobs,
            steps: &self.steps,
            nodes: &self.nodes,
            checkpoints: &self.checkpoints,
            reservations: &[("course".to_owned(), Some(self.reservation.clone()))],
            events: &self.events,
            accounts: Some(&self.accounts),
            charges: &self.charges,
            traffic: &self.traffic,
            postings: &[Posting {
                family,
                run,
                task: TASK,
                name: "port".into(),
                value: "80".into(),
            }],
            blobs: &[(family, self.script.clone())],
            receipts: &[Receipt { request: [1; 16], uid: 1000, at: Timestamp(1), reply }],
            ..Commit::default()
        };
        store.commit(&commit).unwrap();
    }

    /// Takes the lead, as the next controller would.
    #[track_caller]
    pub fn assert_in(&self, store: &mut Store) {
        let (epoch, secret) = store.begin_epoch([0; 32]).unwrap();
        assert!(epoch > 1 && secret == SECRET);
        let live = store.live(Timestamp(0)).unwrap();
        assert_eq!((live.last_job, &live.jobs), (JobId(PRUNED), &self.jobs));
        assert_eq!((&live.nodes, &live.checkpoints), (&self.nodes, &self.checkpoints));
        assert_eq!((&live.accounts, &live.charges), (&self.accounts, &self.charges));
        assert_eq!(live.reservations, std::slice::from_ref(&self.reservation));
        for step in &self.steps {
            assert_eq!(store.step(step.key).unwrap().as_ref(), Some(step));
        }
        assert_eq!(store.events(JobId(1)).unwrap(), self.events);
        assert_eq!(store.traffic(self.jobs[0].run_id(), None, 1000).unwrap(), self.traffic);
        let posted = store.posting(JobId(2), self.jobs[1].run_id(), TASK, b"port").unwrap();
        assert_eq!(posted, Some("80".into()));
        assert_eq!(store.blob::<String>(self.script.digest).unwrap().unwrap(), "script");
        assert_eq!(store.receipt::<String>([1; 16], 1000).unwrap().unwrap(), "done");
        assert_eq!(
            store.authority(Default::default()).unwrap(),
            ("key".into(), "certificate".into())
        );
        assert_eq!(store.credentials().unwrap(), self.credentials);
        assert_eq!(store.invitations().unwrap(), self.invitations);
        assert_eq!(store.token_generation(1000).unwrap(), 1);
    }
}
