//! When steps' traffic is sampled, kept and reported.
//!
//! A socket stays in the cgroup where it was made, and CRIU makes all of a job's in the shepherd's.
//! Those are charged to the latest of the restored steps that still run on the node.

use std::time::Duration;

use drover_model::{PartResult, RunId, StepKey, Traffic};
use drover_reconcile::Host;
use drover_wire::agent::{Launch, Report};
use tokio::time::Instant;

use super::Node;
use crate::agent::ledger::Entry;
use crate::interconnect::Meter;
use crate::now;
use crate::proctrack::{Cgroup, Container};

/// Samples that are due this soon are taken together, which bounds how often the agent wakes.
const EARLY_MILLIS: u64 = 100;

impl Node {
    pub(super) fn begin_traffic(&mut self, launch: &Launch) {
        let step = launch.step.key;
        let interval = launch.step.spec.traffic_interval.or(launch.job.spec.traffic_interval);
        let cgroups = self.ledger.cgroups_of(step.run).of_step(step.step);
        let Some(mut meter) = self.interconnect.begin(cgroups.unified(), interval, now()) else {
            return;
        };
        // Only a restored step has processes before it is launched.
        let has_processes = |path| {
            Cgroup::open(path).and_then(|cgroup| cgroup.pids()).is_ok_and(|pids| !pids.is_empty())
        };
        if self.sandboxes.has(step.run)
            && cgroups.unified().is_some_and(has_processes)
            && self.running_steps(step.run).iter().all(|&(other, _)| other <= step)
        {
            if let Some((earlier, mut theirs)) = self.meter_before(step)
                && theirs.bequeath(&mut meter)
            {
                self.ledger.record(Entry::Meter(earlier, theirs));
            } else {
                let shepherd = self.ledger.cgroups_of(step.run).of_shepherd();
                self.interconnect.adopt(&mut meter, shepherd.unified());
            }
        }
        self.plan_sample(&meter);
        self.ledger.record(Entry::Meter(step, meter));
    }

    /// Of the latest of the job's running steps that began before this one.
    fn meter_before(&self, step: StepKey) -> Option<(StepKey, Meter)> {
        let others = self.running_steps(step.run).into_iter().map(|(other, _)| other);
        let earlier = others.filter(|&other| other < step).max()?;
        Some((earlier, self.running_meter(earlier)?))
    }

    fn plan_sample(&mut self, meter: &Meter) {
        let wait = meter.millis_to_next_sample(now()).map(Duration::from_millis);
        let due = wait.and_then(|wait| Instant::now().checked_add(wait));
        self.next_traffic_sample = self.next_traffic_sample.into_iter().chain(due).min();
    }

    fn running_meter(&self, step: StepKey) -> Option<Meter> {
        self.ledger.meter(step).filter(|_| self.is_running(step)).cloned()
    }

    pub(super) fn sample_traffic_if_due(&mut self) {
        if self.next_traffic_sample.take_if(|due| *due <= Instant::now()).is_none() {
            return;
        }
        for step in self.ledger.steps().keys().copied().collect::<Vec<_>>() {
            let Some(mut meter) = self.running_meter(step) else { continue };
            if meter.millis_to_next_sample(now()).is_some_and(|wait| wait <= EARLY_MILLIS) {
                self.interconnect.sample(&mut meter, now());
                self.ledger.record(Entry::Meter(step, meter.clone()));
            }
            self.plan_sample(&meter);
        }
    }

    /// For a command. Looking leaves the series and its timing as they were.
    pub(super) fn traffic_so_far(&mut self, step: StepKey) -> Traffic {
        let meter = self.running_meter(step);
        meter
            .map(|mut meter| self.interconnect.sample(&mut meter, now()).totals)
            .unwrap_or_default()
    }

    pub(super) fn report_running_traffic(&mut self, run: RunId) {
        for (step, _) in self.running_steps(run) {
            if let Some(mut meter) = self.running_meter(step) {
                let detail =
                    self.interconnect.detail(&mut meter, step, &self.config.name, now(), None);
                self.send_report(Report::Traffic(Box::new(detail)));
            }
        }
    }

    /// Takes the last sample.
    pub(super) fn end_traffic(&mut self, step: StepKey, result: &mut PartResult) {
        let Some(mut meter) = self.running_meter(step) else { return };
        let ended = result.ended.unwrap_or_else(now);
        let sockets = || self.networks.sockets_of(step);
        let detail =
            self.interconnect.detail(&mut meter, step, &self.config.name, ended, Some(&sockets));
        result.traffic = detail.totals.clone();
        if !detail.series.is_empty() || !detail.failures.is_empty() {
            meter.result = Some(Box::new(detail));
            self.ledger.record(Entry::Meter(step, meter.clone()));
        }
        if self.sandboxes.has(step.run)
            && let Some((heir, mut theirs)) = self.meter_before(step)
            && meter.bequeath(&mut theirs)
        {
            self.ledger.record(Entry::Meter(step, meter));
            self.ledger.record(Entry::Meter(heir, theirs));
        }
    }

    /// Goes before the step's result, so that it is stored by the time the step may be forgotten.
    pub(super) fn report_ended_traffic(&self, step: StepKey) {
        if let Some(detail) = self.ledger.meter(step).and_then(|meter| meter.result.clone()) {
            self.send_report(Report::Traffic(detail));
        }
    }

    /// For a step that has ended, and whose cgroup is to count for another.
    pub(super) fn release_counters(&mut self, step: StepKey) {
        if let Some(mut meter) = self.ledger.meter(step).cloned() {
            self.interconnect.release(&mut meter);
            self.ledger.record(Entry::Meter(step, meter));
        }
    }

    pub(super) fn strike_step(&mut self, step: StepKey) {
        if let Some(meter) = self.ledger.meter(step) {
            self.interconnect.forget(meter);
        }
        self.ledger.record(Entry::Step(step, None));
    }
}
