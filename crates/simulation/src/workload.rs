//! What users and administrators ask for.

use drover_model::{
    ArraySpec, CheckpointOperation, CheckpointSpec, Condition, DependencyEvent, Exclusive,
    IndexSet, Job, JobAction, JobChange, JobKind, JobRef, JobSpec, Memory, NetworkRequest,
    NodeChange, NodeCount, Resources, SaveMethod, SaveSequel, SignalTarget, StateCode, StepId,
    StepSpec, TimeLimit, Timestamp,
};

use crate::calls::Request;
use crate::dice::Dice;
use crate::mix::{MEMORY_MB, Mix, URGENT};
use crate::world::{Event, World};

#[derive(Debug, Clone, Copy)]
pub enum Wish {
    Submit,
    StartStep,
    EndStep,
    Cancel,
    Requeue,
    Suspend,
    Alter,
    Save,
    ManageSaves,
    ChangeNode,
}

impl Wish {
    /// One that is listed twice is asked for more.
    pub const OPTIONAL: [Self; 11] = [
        Self::StartStep,
        Self::StartStep,
        Self::EndStep,
        Self::Cancel,
        Self::Requeue,
        Self::Suspend,
        Self::Alter,
        Self::Save,
        Self::Save,
        Self::ManageSaves,
        Self::ChangeNode,
    ];
}

impl World {
    pub fn make_wish(&mut self) {
        let wish = self.mix.wishes[self.dice.below(self.mix.wishes.len())];
        let request = self.request_for(wish).unwrap_or_else(|| self.submission());
        self.call(request);
        // Faults and other requests mostly come while this one is still taking effect.
        if !self.mix.faults.is_empty() && self.dice.chance(60) {
            self.within(self.mix.lease, Event::Fault);
        }
        if self.dice.chance(30) {
            self.within(self.mix.lease / 4, Event::Wish);
        }
    }

    /// None if there is nothing to do it to.
    fn request_for(&mut self, wish: Wish) -> Option<Request> {
        let (dice, mix, jobs) = (&mut self.dice, &self.mix, self.store.jobs.values());
        let is_running = |job: &&Job| job.code() == StateCode::Running;
        let is_saveable = |job: &&Job| job.spec.checkpoint.is_some();
        let is_recent = dice.chance(80);
        let any = jobs.clone().filter(|job| !(is_recent && job.is_finished()));
        let act = |job: &Job, action, dice: &mut Dice| {
            let tasks =
                job.array.as_ref().and_then(|part| part.tasks.last()).filter(|_| dice.chance(70));
            Request::Act(JobRef { id: job.family(), tasks: tasks.map(IndexSet::single) }, action)
        };
        Some(match wish {
            Wish::Submit => return None,
            Wish::StartStep => {
                let job = dice.pick(jobs.filter(is_running))?;
                Request::StartStep(job.id, Box::new(step_of(job, mix, dice)))
            }
            Wish::EndStep => {
                let key = *dice.pick(self.store.steps.keys())?;
                let kill = JobAction::Signal { signal: 9, target: SignalTarget::Step(key.step) };
                let job = self.store.attempt(key.run)?.reference();
                dice.one_of([
                    Request::Act(job.clone(), JobAction::CancelStep(key.step)),
                    Request::Act(job, kill),
                    Request::Abandon(key.run, Some(key.step)),
                ])
            }
            Wish::Cancel => {
                let job = dice.pick(any)?;
                let kill = JobAction::Signal { signal: 9, target: SignalTarget::Steps };
                match job.spec.kind {
                    JobKind::Attended if dice.chance(50) => Request::Release(job.id),
                    JobKind::OneStep if dice.chance(50) => Request::Abandon(job.run_id(), None),
                    _ => act(job, dice.one_of([JobAction::Cancel, JobAction::Cancel, kill]), dice),
                }
            }
            Wish::Requeue => {
                act(dice.pick(any)?, JobAction::Requeue { hold: dice.chance(20) }, dice)
            }
            Wish::Suspend => {
                let job = dice.pick(any)?;
                act(
                    job,
                    if is_running(&job) { JobAction::Suspend } else { JobAction::Resume },
                    dice,
                )
            }
            Wish::Alter => {
                let limit = JobChange::TimeLimit(time_limit(mix, dice));
                let requeue = JobChange::Requeue(dice.chance(60));
                let update =
                    JobAction::Update(vec![dice.one_of([limit, requeue, JobChange::Tasks(2)])]);
                let hold = JobAction::Hold { as_user: true };
                let action =
                    dice.one_of([update.clone(), update, hold, JobAction::Release, JobAction::Top]);
                act(dice.pick(any)?, action, dice)
            }
            Wish::Save => {
                let sequel = dice.one_of([
                    SaveSequel::Continue,
                    SaveSequel::Vacate { by_uid: 0 },
                    SaveSequel::Requeue { by_uid: 0 },
                    SaveSequel::Move { to: Vec::new(), away: true },
                ]);
                let max_wait = dice.maybe(20, |dice| dice.count(1..5));
                let job = dice.pick(jobs.filter(is_running).filter(is_saveable))?;
                Request::Checkpoint(job.id, None, CheckpointOperation::Save { sequel, max_wait })
            }
            Wish::ManageSaves => {
                let restart = CheckpointOperation::Restart { same_nodes: dice.chance(50) };
                let discard = CheckpointOperation::Discard(dice.count(1..4));
                let (disable, enable) = (CheckpointOperation::Disable, CheckpointOperation::Enable);
                let operation = dice.one_of([restart, discard, disable, enable]);
                let step = dice.maybe(10, |_| StepId::Numbered(0));
                Request::Checkpoint(dice.pick(any.filter(is_saveable))?.id, step, operation)
            }
            Wish::ChangeNode => {
                let (drain, down) = (
                    NodeChange::Drain { reason: "fan".into() },
                    NodeChange::Down { reason: "fan".into() },
                );
                let change = dice.one_of([drain, down, NodeChange::Resume, NodeChange::Resume]);
                Request::ChangeNode(dice.below(mix.nodes), change)
            }
        })
    }

    fn submission(&mut self) -> Request {
        let (dice, mix) = (&mut self.dice, &self.mix);
        let kind =
            dice.maybe(mix.interactive, |dice| dice.one_of([JobKind::OneStep, JobKind::Attended]));
        let mut spec = JobSpec {
            kind: kind.unwrap_or_default(),
            partitions: Vec::from_iter(dice.maybe(mix.urgent, |_| URGENT.to_owned())),
            resources: resources(mix, dice),
            time_limit: dice.maybe(mix.limits, |dice| time_limit(mix, dice)),
            cancel_if_dependency_fails: true,
            ..JobSpec::default()
        };
        if kind.is_none() && dice.chance(mix.saves) {
            let own = SaveMethod::Signal { signal: 10, batch_only: dice.chance(30) };
            spec.checkpoint = Some(CheckpointSpec {
                method: dice.one_of([SaveMethod::Transparent, SaveMethod::Transparent, own]),
                interval: dice.maybe(40, |dice| dice.roll(2..8) * mix.lease / 10_000),
                max_restarts: dice.count(0..3),
                series: Timestamp(0),
            });
        } else {
            spec.requeue = dice.maybe(15, |_| false);
            spec.survive_node_failure = dice.chance(20);
        }
        if dice.chance(mix.dependencies) {
            use DependencyEvent::{CorrespondingSucceeded, Ended, Failed, Started, Succeeded};
            let event = dice.one_of([
                Started { delay: 2 },
                Ended,
                Succeeded,
                Failed,
                CorrespondingSucceeded,
            ]);
            let earlier = dice.pick(self.store.jobs.values().map(Job::family));
            spec.dependency
                .conditions
                .extend(earlier.map(|id| Condition::On { job: id.into(), event }));
        }
        let array = dice.maybe(mix.arrays, |dice| ArraySpec {
            indices: (0..dice.count(1..5)).collect(),
            throttle: dice.maybe(50, |dice| dice.count(1..3)),
        });
        let (uid, array) = (dice.count(1000..1002), array.filter(|_| kind.is_none()));
        Request::Submit { uid, spec: Box::new(spec), array }
    }
}

fn time_limit(mix: &Mix, dice: &mut Dice) -> TimeLimit {
    TimeLimit::Seconds(dice.roll(1..20) * mix.lease / 10_000)
}

fn network(percent: u64, dice: &mut Dice) -> Option<NetworkRequest> {
    dice.maybe(percent, |dice| dice.one_of(["sn_all", "sn_single", "ib0"]))?.parse().ok()
}

fn resources(mix: &Mix, dice: &mut Dice) -> Resources {
    let usual = Resources {
        nodes: dice.maybe(55, |dice| {
            let min = dice.count(1..mix.nodes as u32 + 1);
            NodeCount { min, max: min + u32::from(dice.chance(20)) }
        }),
        exclusive: dice
            .maybe(20, |dice| dice.one_of([Exclusive::Node, Exclusive::Node, Exclusive::User])),
        cpus_per_task: dice.maybe(35, |_| 2),
        network: network(mix.networks / 2, dice),
        ..Resources::default()
    };
    if !dice.chance(mix.odd_shapes) {
        return usual;
    }
    let memory =
        [Memory::PerNode(dice.roll(0..MEMORY_MB)), Memory::PerCpu(dice.roll(1..MEMORY_MB / 2))];
    Resources {
        tasks: dice.maybe(50, |dice| dice.count(1..7)),
        tasks_per_node: dice.maybe(20, |dice| dice.count(1..4)),
        tasks_per_core: dice.maybe(10, |dice| dice.count(1..3)),
        memory: dice.maybe(40, |dice| dice.one_of(memory)),
        overcommit: dice.chance(10),
        contiguous: dice.chance(10),
        required_nodes: Vec::from_iter(
            dice.maybe(20, |dice| format!("n{}", 1 + dice.below(mix.nodes)).into()),
        ),
        ..usual
    }
}

fn step_of(job: &Job, mix: &Mix, dice: &mut Dice) -> StepSpec {
    let has_own_network = job.spec.resources.network.is_some();
    let resources = match dice.chance(mix.odd_shapes) {
        true => Resources { exclusive: None, ..resources(mix, dice) },
        false => {
            Resources { nodes: dice.maybe(30, |_| NodeCount::exactly(1)), ..Resources::default() }
        }
    };
    StepSpec {
        resources: Resources {
            network: network(mix.networks, dice).filter(|_| !has_own_network),
            ..resources
        },
        exact: dice.chance(40),
        overlap: dice.chance(40),
        time_limit: dice.maybe(mix.limits / 2, |dice| time_limit(mix, dice)).unwrap_or_default(),
        ..StepSpec::default()
    }
}
