//! What is free of one node, or of one licence, from now on.

use std::cell::OnceCell;

use drover_model::{Exclusive, Job, JobId, Timestamp};

use super::{Occupants, Stock};

/// When a job with no time limit ends. Only another such job reaches past it.
pub const INDEFINITE: Timestamp = Timestamp(i64::MAX / 2);
pub const NEVER: Timestamp = Timestamp(i64::MAX);

/// Without its end.
#[derive(Debug, Clone, Copy)]
pub struct Span {
    pub from: Timestamp,
    pub until: Timestamp,
}

#[derive(Debug, Clone, Copy)]
pub struct Claim {
    pub job: JobId,
    /// None keeps nobody out.
    pub occupant: Option<(u32, Option<Exclusive>)>,
    pub takes: Stock,
    pub span: Span,
    /// For a job that is preempted, when it gives back how much.
    pub cut_short: Option<(Timestamp, Stock)>,
}

#[derive(Default)]
pub struct Lane {
    /// By jobs that have started. What they take is not free now.
    held: Vec<Claim>,
    /// For jobs that wait.
    booked: Vec<Claim>,
    stretches: OnceCell<Vec<Stretch>>,
}

/// Lasts until the next begins.
#[derive(Clone, Copy)]
struct Stretch {
    from: Timestamp,
    free: Stock,
    occupants: Occupants,
}

impl Span {
    pub fn overlaps(self, other: Self) -> bool {
        self.from < other.until && other.from < self.until
    }
}

impl Claim {
    pub fn new(job: &Job, takes: Stock, span: Span) -> Self {
        let occupant = Some((job.owner.uid, job.spec.resources.exclusive));
        Self { job: job.id, occupant, takes, span, cut_short: None }
    }

    pub fn release(&self) -> (Timestamp, Stock) {
        self.cut_short.unwrap_or((self.span.until, self.takes))
    }

    fn added_to(&self, occupants: Occupants) -> Occupants {
        self.occupant.map_or(occupants, |(uid, exclusive)| occupants.with(uid, exclusive))
    }
}

impl Lane {
    pub fn held(&self) -> &[Claim] {
        &self.held
    }

    pub fn booked(&self) -> &[Claim] {
        &self.booked
    }

    pub fn held_mut(&mut self) -> &mut Vec<Claim> {
        self.stretches.take();
        &mut self.held
    }

    pub fn book(&mut self, claim: Claim) {
        self.stretches.get_mut().into_iter().for_each(|stretches| deduct(stretches, &claim));
        self.booked.push(claim);
    }

    /// What the job could have throughout the span, and how many stretches that took to find.
    /// `free` is what nobody holds now; it changes only together with `held_mut`.
    pub fn free_during(&self, free: Stock, span: Span, job: &Job) -> (Stock, usize) {
        let stretches = self.stretches.get_or_init(|| self.lay_out(free));
        let first = stretches.partition_point(|own| own.from <= span.from).saturating_sub(1);
        let (mut least, mut read) = (stretches[first].free, 0);
        for stretch in stretches[first..].iter().take_while(|own| own.from < span.until) {
            (least, read) = (least.least(stretch.free), read + 1);
            if least.cores == 0 || !stretch.occupants.admit(job) {
                return (Stock::default(), read);
            }
        }
        (least, read)
    }

    fn lay_out(&self, mut free: Stock) -> Vec<Stretch> {
        let mut held: Vec<&Claim> = self.held.iter().collect();
        held.sort_unstable_by_key(|claim| claim.release().0);
        let mut stretches = Vec::with_capacity(held.len() + 1);
        stretches.push(Stretch { from: Timestamp(i64::MIN), free, occupants: Occupants::Nobody });
        for (from, given_back) in held.iter().map(|claim| claim.release()) {
            free = free.plus(given_back);
            stretches.push(Stretch { from, free, occupants: Occupants::Nobody });
        }
        for (place, claim) in held.iter().enumerate().rev() {
            stretches[place].occupants = claim.added_to(stretches[place + 1].occupants);
        }
        stretches.dedup_by(|later, earlier| {
            let is_same_moment = later.from == earlier.from;
            if is_same_moment {
                *earlier = *later;
            }
            is_same_moment
        });
        self.booked.iter().for_each(|claim| deduct(&mut stretches, claim));
        stretches
    }
}

fn deduct(stretches: &mut Vec<Stretch>, claim: &Claim) {
    let mut split_at = |from: Timestamp| {
        stretches.binary_search_by_key(&from, |stretch| stretch.from).unwrap_or_else(|place| {
            stretches.insert(place, Stretch { from, ..stretches[place.saturating_sub(1)] });
            place
        })
    };
    let (first, end) = (split_at(claim.span.from), split_at(claim.span.until));
    for stretch in stretches.iter_mut().take(end).skip(first) {
        stretch.free = stretch.free.minus(claim.takes);
        stretch.occupants = claim.added_to(stretch.occupants);
    }
}
