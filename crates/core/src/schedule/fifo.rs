//! First come, first served.

use std::collections::HashMap;

use drover_model::{Job, JobId, WaitReason};

use super::policy::{Opening, openings};
use super::{Offer, Plan, Policy, Shape, Snapshot, Start};
use crate::switch::{choices, wanted};

/// With nothing left to give, this many more jobs are looked at, only to tell them why they wait.
const REASONS_WORKED_OUT: usize = 100;

/// A job that has to wait keeps every node that it could use, so no later job can delay it. Later
/// jobs may still have other nodes, and a job that waits for a drained node keeps none.
pub struct FirstComeFirstServed;

struct Pass<'a> {
    nodes: Vec<Offer<'a>>,
    /// For each node, the job that it is kept for.
    kept_for: Vec<Option<JobId>>,
    plan: Plan,
}

impl Policy for FirstComeFirstServed {
    fn plan(&mut self, snapshot: Snapshot<'_>) -> Plan {
        let mut pass = Pass {
            kept_for: vec![None; snapshot.nodes.len()],
            nodes: snapshot.nodes,
            plan: Plan::default(),
        };
        let mut started_of_array: HashMap<JobId, u32> = HashMap::new();
        let mut looked_at_in_vain = 0;
        for candidate in snapshot.queue {
            looked_at_in_vain += usize::from(!pass.has_room());
            if looked_at_in_vain > REASONS_WORKED_OUT
                || (looked_at_in_vain > 1 && pass.is_all_kept())
            {
                break;
            }
            let job = candidate.job;
            let started = started_of_array.entry(job.family()).or_default();
            let outcome =
                Shape::of(job).map_err(|_| WaitReason::BadConstraints).and_then(|shape| {
                    let openings = openings(snapshot.settings, job, snapshot.now)?;
                    let room = candidate.throttle_room.saturating_sub(*started);
                    for _ in 0..candidate.tasks.min(room) {
                        pass.start(job, &shape, &openings).ok_or_else(|| {
                            match pass.keep_windows(job, &shape, &openings) {
                                true => WaitReason::Windows,
                                false => pass.keep_nodes(job, &shape, &openings),
                            }
                        })?;
                        *started += 1;
                    }
                    Ok(())
                });
            if let Err(reason) = outcome {
                pass.plan.waits.insert(job.id, reason);
            }
        }
        let kept = pass
            .nodes
            .iter()
            .zip(pass.kept_for)
            .filter_map(|(node, job)| Some((node.name.clone(), job?)));
        Plan { reserved: kept.collect(), ..pass.plan }
    }
}

impl Pass<'_> {
    fn open_nodes(&self) -> impl Iterator<Item = &Offer<'_>> {
        self.nodes
            .iter()
            .zip(&self.kept_for)
            .filter(|(node, job)| node.takes_work && job.is_none())
            .map(|(node, _)| node)
    }

    fn has_room(&self) -> bool {
        self.open_nodes().any(|node| node.free.cores > 0)
    }

    fn is_all_kept(&self) -> bool {
        self.kept_for.iter().all(Option::is_some)
    }

    fn start(&mut self, job: &Job, shape: &Shape<'_>, openings: &[Opening<'_>]) -> Option<()> {
        let (opening, portions) = openings.iter().find_map(|opening| {
            let open = |position| self.is_open(position, job, opening);
            Some((opening, shape.place(&self.nodes, opening.rules, open)?))
        })?;
        for portion in &portions {
            let position = self.nodes.binary_search_by(|node| node.name.cmp(&portion.node)).ok()?;
            self.nodes[position].give(job, portion);
        }
        let partition = opening.partition.name.clone();
        self.plan.starts.push(Start {
            job: job.id,
            partition,
            time_limit: opening.time_limit,
            portions,
        });
        Some(())
    }

    /// Whether the job lacks only windows. It then keeps those that it could use, and leaves the
    /// nodes to jobs that need none.
    fn keep_windows(&mut self, job: &Job, shape: &Shape<'_>, openings: &[Opening<'_>]) -> bool {
        let Some(network) = wanted(&job.spec.resources) else { return false };
        let nodes: Vec<Offer<'_>> =
            self.nodes.iter().map(|node| node.with_every_window()).collect();
        let Some(opening) = openings.iter().find(|opening| {
            shape
                .place(&nodes, opening.rules, |position| self.is_open(position, job, opening))
                .is_some()
        }) else {
            return false;
        };
        let choices = choices(network, &nodes);
        for node in
            self.nodes.iter_mut().filter(|node| opening.includes(node) && shape.may_use(node))
        {
            let adapters = node.adapters;
            for place in choices.iter().filter_map(|rails| rails.among(adapters)).flatten() {
                node.free.windows[place] = 0;
            }
        }
        true
    }

    fn is_open(&self, position: usize, job: &Job, opening: &Opening<'_>) -> bool {
        let node = &self.nodes[position];
        node.takes_work
            && self.kept_for[position].is_none()
            && opening.includes(node)
            && node.occupants.admit(job)
    }

    fn keep_nodes(&mut self, job: &Job, shape: &Shape<'_>, openings: &[Opening<'_>]) -> WaitReason {
        let idle: Vec<Offer<'_>> = self.nodes.iter().map(|node| node.idle()).collect();
        let usable = |opening: &Opening<'_>, node: &Offer<'_>| {
            opening.includes(node) && shape.may_use(node) && shape.capacity(node, opening.rules) > 0
        };
        let possible = |opening: &&Opening<'_>, even_if_out: bool| {
            shape
                .place(&idle, opening.rules, |position| {
                    opening.includes(&idle[position]) && (even_if_out || idle[position].takes_work)
                })
                .is_some()
        };
        let awaited: Vec<&Opening<'_>> =
            openings.iter().filter(|opening| possible(opening, false)).collect();
        if awaited.is_empty() {
            let Some(opening) = openings.iter().find(|opening| possible(opening, true)) else {
                return WaitReason::BadConstraints;
            };
            let out = idle.iter().filter(|node| !node.takes_work && usable(opening, node));
            return WaitReason::NodesUnavailable(out.map(|node| node.name.clone()).collect());
        }
        let required_suffice = shape
            .place(&idle, awaited[0].rules, |position| shape.required.contains(idle[position].name))
            .is_some();
        let mut behind = None;
        for (node, kept_for) in idle.iter().zip(&mut self.kept_for) {
            if (!required_suffice || shape.required.contains(node.name))
                && awaited.iter().any(|opening| usable(opening, node))
            {
                behind = behind.or(*kept_for);
                kept_for.get_or_insert(job.id);
            }
        }
        if behind.is_some() { WaitReason::Priority { behind } } else { WaitReason::Resources }
    }
}
