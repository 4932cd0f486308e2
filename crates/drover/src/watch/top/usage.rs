//! What jobs have used lately, by job, by node and in all. What was not measured has no value.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::Instant;

use drover_model::{Channel, JobId, NodeName, StepKey, StepSample};

use super::mirror::Mirror;

const READINGS_KEPT: usize = 120;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum User {
    /// Every job that was sampled.
    All,
    Job(JobId),
    Node(NodeName),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Meter {
    /// CPUs kept busy.
    Cpu,
    /// Bytes.
    Memory,
    /// The mean percentage.
    Gpu,
    /// Bytes a second, sent and received.
    Network,
}

pub const METERS: [Meter; 4] = [Meter::Cpu, Meter::Memory, Meter::Gpu, Meter::Network];

type Reading = [Option<f64>; METERS.len()];

#[derive(Default)]
pub struct Usage {
    readings: HashMap<User, VecDeque<Reading>>,
    /// The CPU time and traffic of each part at the last sample, and when that was.
    counters: HashMap<(StepKey, NodeName), (u64, u64)>,
    taken: Option<Instant>,
    /// The jobs in the latest reading.
    pub measured: HashSet<JobId>,
}

#[derive(Default)]
struct Sum<'a> {
    reading: Reading,
    /// A job's steps share GPUs, and each counts once.
    gpus: HashMap<(&'a NodeName, u32), u8>,
}

impl Usage {
    pub fn add(&mut self, samples: &[StepSample], at: Instant, mirror: &Mirror) {
        let seconds = self.taken.replace(at).map(|before| (at - before).as_secs_f64());
        let before = std::mem::take(&mut self.counters);
        let places_before: HashSet<_> =
            before.keys().map(|(step, node)| (step.run, node)).collect();
        let mut sums: HashMap<User, Sum<'_>> = HashMap::new();
        for sample in samples {
            let key = (sample.step, sample.node.clone());
            let micros = sample.usage.user_micros.saturating_add(sample.usage.system_micros);
            let flow = sample.traffic.of(Channel::Network);
            let bytes = flow.map(|flow| flow.sent_bytes.saturating_add(flow.received_bytes));
            // A new step of a job that was being watched has used all that it has since then.
            let is_new = places_before.contains(&(sample.step.run, &sample.node));
            let earlier = before.get(&key).copied().or(is_new.then_some((0, 0)));
            let rate = |now: u64, then: u64| Some(now.saturating_sub(then) as f64 / seconds?);
            let reading = [
                earlier.and_then(|(then, _)| Some(rate(micros, then)? / 1e6)),
                Some(sample.resident_bytes as f64),
                None,
                earlier.and_then(|(_, then)| rate(bytes?, then)),
            ];
            self.counters.insert(key, (micros, bytes.unwrap_or(0)));
            let users =
                [User::All, User::Job(sample.step.run.job), User::Node(sample.node.clone())];
            for user in users {
                let sum = sums.entry(user).or_default();
                for (total, more) in sum.reading.iter_mut().zip(reading) {
                    *total = more.map(|more| more + total.unwrap_or(0.0)).or(*total);
                }
                let busy =
                    |&(index, percent): &(u32, Option<u8>)| Some(((&sample.node, index), percent?));
                sum.gpus.extend(sample.gpus.iter().filter_map(busy));
            }
        }
        self.measured = samples.iter().map(|sample| sample.step.run.job).collect();
        // Some of a node's jobs must not pass for all of them.
        for job in mirror.started_jobs().filter(|job| !self.measured.contains(&job.id)) {
            job.nodes().for_each(|node| drop(sums.remove(&User::Node(node.clone()))));
        }
        sums.keys().for_each(|user| _ = self.readings.entry(user.clone()).or_default());
        self.readings.retain(|user, readings| {
            readings.drain(..readings.len().saturating_sub(READINGS_KEPT - 1));
            readings.push_back(sums.get(user).map(Sum::total).unwrap_or_default());
            readings.iter().flatten().any(Option::is_some)
        });
    }

    /// The latest `count` values, oldest first.
    pub fn series(&self, user: &User, meter: Meter, count: usize) -> Vec<Option<f64>> {
        let newest_first = self.readings.get(user).into_iter().flatten().rev();
        let values = newest_first.map(|reading| reading[meter as usize]);
        let mut series: Vec<_> = values.chain(std::iter::repeat(None)).take(count).collect();
        series.reverse();
        series
    }

    pub fn latest(&self, user: &User, meter: Meter) -> Option<f64> {
        self.readings.get(user)?.back()?[meter as usize]
    }
}

impl Sum<'_> {
    fn total(&self) -> Reading {
        let (mut reading, gpus) = (self.reading, self.gpus.len() as f64);
        let percents = self.gpus.values().map(|&percent| f64::from(percent) / gpus);
        reading[Meter::Gpu as usize] = percents.reduce(|sum, more| sum + more);
        reading
    }
}
