//! How much each pool of jobs holds just now.

use std::collections::{BTreeSet, HashMap};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use drover_model::{Demand, Job, JobId, Measure, Tres};

/// The jobs that some limit adds up.
#[derive(Hash)]
pub enum Pool<'a> {
    Association { account: &'a str, user: Option<&'a str> },
    Qos(&'a str),
    UserInQos(&'a str, u32),
    AccountInQos(&'a str, &'a [u8]),
}

/// A pool's hash, so that looking one up copies no name.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct PoolKey(u64);

#[derive(Default)]
pub struct Tally(HashMap<PoolKey, InUse>);

#[derive(Default)]
pub struct InUse {
    running: u64,
    submitted: u64,
    held: [u128; 4],
    pub jobs: BTreeSet<JobId>,
}

impl Pool<'_> {
    pub fn key(&self) -> PoolKey {
        PoolKey(BuildHasherDefault::<DefaultHasher>::new().hash_one(self))
    }
}

impl Tally {
    pub fn get(&self, pool: PoolKey) -> Option<&InUse> {
        self.0.get(&pool)
    }

    /// A job holds all that it was given until its last node is clear, also while it is suspended.
    pub fn count(&mut self, pools: &[PoolKey], job: &Job, present: bool) {
        let tasks = u64::from(job.array.as_ref().map_or(1, |part| part.tasks.len()));
        let demand = job.run().map(|_| Demand::of(job));
        for &pool in pools {
            let in_use = self.0.entry(pool).or_default();
            if present {
                in_use.submitted += tasks;
                demand.iter().for_each(|demand| in_use.start(job.id, demand));
            } else {
                in_use.submitted -= tasks;
                demand.iter().for_each(|demand| in_use.stop(job.id, demand));
                if in_use.submitted == 0 {
                    self.0.remove(&pool);
                }
            }
        }
    }

    pub fn start(&mut self, pool: PoolKey, job: JobId, demand: &Demand) {
        self.0.entry(pool).or_default().start(job, demand);
    }
}

impl InUse {
    fn start(&mut self, job: JobId, demand: &Demand) {
        self.running += 1;
        self.jobs.insert(job);
        for tres in Tres::ALL {
            self.held[tres as usize] += u128::from(demand.amount(tres));
        }
    }

    fn stop(&mut self, job: JobId, demand: &Demand) {
        self.running -= 1;
        self.jobs.remove(&job);
        for tres in Tres::ALL {
            self.held[tres as usize] -= u128::from(demand.amount(tres));
        }
    }

    pub fn amount(&self, measure: Measure) -> u64 {
        match measure {
            Measure::Running => self.running,
            Measure::Submitted => self.submitted,
            Measure::Held(tres) => self.held[tres as usize].try_into().unwrap_or(u64::MAX),
            Measure::Wall | Measure::Spent(_) => 0,
        }
    }
}
