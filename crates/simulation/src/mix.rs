//! What one seed's cluster is like. Each seed has only some of the features and faults: with all
//! at once, jobs would seldom live long enough to meet the rare ones.

use drover_model::{
    Interface, NetworkFacts, NetworkSettings, NodeFacts, Partition, PartitionPreemption,
    PreemptMode, SchedulingPolicy, SchedulingSettings, Settings, Topology,
};

use crate::dice::Dice;
use crate::faults::Fault;
use crate::workload::Wish;

pub const MEMORY_MB: u64 = 4000;
pub const URGENT: &str = "urgent";
const ADAPTERS: [&str; 2] = ["eth0", "ib0"];

#[derive(Debug)]
pub struct Mix {
    pub nodes: usize,
    /// The first lease, in milliseconds. Jobs and faults last in proportion to it.
    pub lease: u64,
    /// When the faults stop.
    pub storm_ends: u64,
    pub wishes: Vec<Wish>,
    pub faults: Vec<Fault>,
    /// These are the percentages of jobs that have the feature.
    pub arrays: u64,
    pub dependencies: u64,
    pub limits: u64,
    pub networks: u64,
    pub saves: u64,
    pub urgent: u64,
    pub interactive: u64,
    pub odd_shapes: u64,
    /// And these of the messages, or of a node's work, that go wrong.
    pub late: u64,
    pub repeated: u64,
    pub lost_replies: u64,
    pub failed_work: u64,
    pub shares_per_turn: usize,
}

impl Mix {
    pub fn draw(dice: &mut Dice) -> Self {
        let lease = dice.one_of([10_000, 30_000, 30_000, 300_000]);
        let wishes =
            Wish::OPTIONAL.into_iter().filter(|_| dice.chance(55)).chain([Wish::Submit; 2]);
        let wishes = wishes.collect();
        let share = dice.one_of([10, 25, 25, 60]);
        let faults = Fault::ALL.into_iter().filter(|_| dice.chance(share)).collect();
        let mut percentage =
            |of_seeds, most| dice.maybe(of_seeds, |dice| dice.roll(most / 4..most)).unwrap_or(0);
        Self {
            arrays: percentage(35, 50),
            dependencies: percentage(30, 60),
            limits: percentage(50, 90),
            networks: percentage(45, 100),
            saves: percentage(50, 120),
            urgent: percentage(40, 70),
            interactive: percentage(30, 60),
            odd_shapes: percentage(25, 80),
            late: percentage(40, 20),
            repeated: percentage(30, 20),
            lost_replies: percentage(40, 60),
            failed_work: percentage(25, 20),
            nodes: dice.one_of([1, 2, 2, 2, 3, 3, 4]),
            storm_ends: lease * dice.roll(3..8) / 2,
            shares_per_turn: dice.one_of([1, 160, 160]),
            lease,
            wishes,
            faults,
        }
    }

    pub fn settings(&self, dice: &mut Dice) -> Settings {
        let lease = (self.lease / 1000) as u32;
        let mode = dice.one_of([PreemptMode::Cancel, PreemptMode::Requeue, PreemptMode::Suspend]);
        let preemption =
            PartitionPreemption { tier: 1, mode, grace_time: dice.one_of([0, lease / 5]) };
        let urgent = PartitionPreemption { tier: 2, ..PartitionPreemption::default() };
        let adapters = ADAPTERS.map(String::from).into();
        Settings {
            partitions: vec![
                Partition { is_default: true, preemption, ..Partition::named("main") },
                Partition { preemption: urgent, ..Partition::named(URGENT) },
            ],
            lease,
            kill_wait: lease / 10,
            min_job_age: dice.one_of([0, lease, 10 * lease]),
            default_memory_per_cpu_mb: dice.maybe(70, |_| 200),
            checkpoint_dir: Some("/images".into()),
            network: NetworkSettings {
                adapters,
                windows: dice.count(1..4),
                ..NetworkSettings::default()
            },
            scheduling: SchedulingSettings {
                policy: dice.one_of(SchedulingPolicy::ALL),
                save_time: dice.maybe(50, |_| lease / 10),
                ..SchedulingSettings::default()
            },
            ..Settings::default()
        }
    }
}

pub fn facts(node: usize, dice: &mut Dice) -> NodeFacts {
    let address = [10, 0, 0, node as u8 + 1].into();
    let interfaces =
        ADAPTERS.map(|name| Interface { name: name.into(), address, mtu: 1500 }).into();
    let (sockets, cores_per_socket, threads_per_core) =
        dice.one_of([(1, 2, 1), (1, 4, 1), (2, 1, 2)]);
    // Comparing empty strings is slow on some CPUs, and these are compared at each heartbeat.
    let [host, architecture, kernel, version, proctrack] = ["-"; 5].map(String::from);
    NodeFacts {
        host,
        architecture,
        kernel,
        version,
        proctrack,
        topology: Topology { sockets, cores_per_socket, threads_per_core },
        memory_mb: MEMORY_MB,
        network: NetworkFacts { interfaces, ..NetworkFacts::default() },
        ..NodeFacts::default()
    }
}
