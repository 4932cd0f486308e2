//! Choosing nodes for one job, and its number of tasks on each.

use std::cmp::Reverse;

use drover_model::{Exclusive, Needs, NetworkTable, NodeName};

use super::compact::is_within_bound;
use super::constraint::Test;
use super::vacancies::Vacancies;
use super::{GpuNeed, Offer, Rules, Shape, Stock};
use crate::switch::{choices, wanted};

/// What a job would take of one node.
#[derive(Debug, Clone)]
pub struct Portion {
    pub node: NodeName,
    pub tasks: u32,
    pub takes: Stock,
}

#[derive(Clone, Copy)]
pub(super) struct Fit<'a> {
    /// Among the offers, which are in name order.
    pub position: usize,
    pub node: &'a Offer<'a>,
    pub capacity: u32,
    /// What it can give towards a total of GPUs.
    gpus: u32,
}

impl Shape<'_> {
    /// Portions in name order, of the offers that `open` lets through.
    pub fn place(
        &self,
        offers: &[Offer<'_>],
        rules: Rules,
        open: impl Fn(usize) -> bool,
    ) -> Option<Vec<Portion>> {
        self.place_in(offers, &Vacancies::among(offers), rules, open)
    }

    /// `vacancies` may also name nodes that have no free core.
    pub(super) fn place_in(
        &self,
        offers: &[Offer<'_>],
        vacancies: &Vacancies,
        rules: Rules,
        open: impl Fn(usize) -> bool,
    ) -> Option<Vec<Portion>> {
        let Some(network) = wanted(self.request) else {
            return self.place_tasks(offers, vacancies, rules, open);
        };
        let rules = Rules { max_nodes: rules.max_nodes.min(NetworkTable::MOST_MEMBERS), ..rules };
        choices(network, offers).iter().find_map(|rails| {
            let open = |position: usize| rails.are_free_on(&offers[position]) && open(position);
            let mut portions = self.place_tasks(offers, vacancies, rules, open)?;
            for portion in &mut portions {
                let position = offers.binary_search_by(|node| node.name.cmp(&portion.node)).ok()?;
                for place in rails.among(offers[position].adapters)? {
                    portion.takes.windows[place] = 1;
                }
            }
            Some(portions)
        })
    }

    fn place_tasks(
        &self,
        offers: &[Offer<'_>],
        vacancies: &Vacancies,
        rules: Rules,
        open: impl Fn(usize) -> bool,
    ) -> Option<Vec<Portion>> {
        let usable = vacancies.positions().filter(|&own| offers[own].free.cores > 0 && open(own));
        let fits = usable.filter_map(|position| self.fit(position, &offers[position], rules));
        let mut chosen = self.choose_among(fits, rules)?;
        chosen.sort_by_key(|fit| fit.position);
        if !self.layout.is_empty() {
            let shares = self.layout.iter().zip(&chosen);
            return shares.map(|(saved, fit)| self.portion_for(saved, fit.node)).collect();
        }
        let tasks = self.share_out(&chosen);
        let gpus = self.gpus.as_ref().map_or(Vec::new(), |need| {
            need.share_out(
                &tasks
                    .iter()
                    .zip(&chosen)
                    .map(|(&tasks, fit)| (tasks, fit.gpus))
                    .collect::<Vec<_>>(),
            )
        });
        let counts = tasks.into_iter().zip(gpus.into_iter().chain(std::iter::repeat(0)));
        chosen
            .iter()
            .zip(counts)
            .map(|(fit, (tasks, gpus))| self.portion(fit.node, tasks, gpus, rules))
            .collect()
    }

    fn fit<'a>(&self, position: usize, node: &'a Offer<'a>, rules: Rules) -> Option<Fit<'a>> {
        let capacity = if self.may_use(node) { self.capacity(node, rules) } else { 0 };
        (capacity > 0).then(|| Fit {
            position,
            node,
            capacity,
            gpus: self.gpu_capacity(node, rules),
        })
    }

    /// Whether the job wants one node, and no more of it than room.
    fn takes_any_one_node(&self, rules: Rules) -> bool {
        self.min_nodes == 1
            && self.wanted_nodes().min(self.max_nodes).min(rules.max_nodes) == 1
            && self.required.is_empty()
            && self.layout.is_empty()
            && self.constraint.alike.is_empty()
            && self.constraint.counted.is_empty()
            && self.request.prefer.is_none()
            && !self.request.contiguous
    }

    fn is_enough(&self, fit: &Fit<'_>) -> bool {
        fit.capacity >= self.tasks.unwrap_or(0)
            && fit.gpus >= self.gpus.as_ref().and_then(GpuNeed::total).unwrap_or(0)
    }

    /// True if this node alone proves that the job can be placed. False proves nothing.
    pub(super) fn is_content_with(&self, node: &Offer<'_>, rules: Rules) -> bool {
        self.takes_any_one_node(rules)
            && wanted(self.request).is_none()
            && self.fit(0, node, rules).is_some_and(|fit| self.is_enough(&fit))
    }

    fn choose_among<'a>(
        &self,
        mut unread: impl Iterator<Item = Fit<'a>>,
        rules: Rules,
    ) -> Option<Vec<Fit<'a>>> {
        let mut fits = Vec::new();
        // `choose` would pick this node too, but only after every other had been read.
        if self.takes_any_one_node(rules)
            && let Some(fit) =
                unread.by_ref().inspect(|fit| fits.push(*fit)).find(|fit| self.is_enough(fit))
            && fit.node.weight == fits[0].node.weight
        {
            return Some(vec![fit]);
        }
        fits.extend(unread);
        let preferred = || {
            let preferred: Vec<_> = fits
                .iter()
                .copied()
                .filter(|fit| self.preference.allows(fit.node.features))
                .collect();
            self.choose_alike(&preferred, rules)
        };
        let preferred = self.request.prefer.as_ref().and_then(|_| preferred());
        preferred.or_else(|| self.choose_alike(&fits, rules))
    }

    /// What the job needs at least, if these nodes can give it.
    pub fn needs(&self, offers: &[Offer<'_>], rules: Rules) -> Option<Needs> {
        let smallest = Rules { max_nodes: rules.max_nodes.min(self.min_nodes), ..rules };
        let portions = self
            .place(offers, smallest, |_| true)
            .or_else(|| self.place(offers, rules, |_| true))?;
        let nodes = portions.len() as u32;
        let tasks = self.tasks.unwrap_or(nodes.saturating_mul(self.per_node));
        let cpus = (if self.request.overcommit { nodes } else { tasks })
            .saturating_mul(self.cpus_per_task());
        let on_nodes = || portions.iter().map(|portion| self.least_gpus(portion.tasks)).sum();
        let gpus = self.gpus.as_ref().and_then(GpuNeed::total).unwrap_or_else(on_nodes);
        let cpus = cpus.max(gpus.saturating_mul(self.request.gpus.cpus_per_gpu.unwrap_or(0)));
        Some(Needs {
            nodes,
            tasks,
            gpus,
            cpus: cpus.max(nodes.saturating_mul(self.request.min_cpus_per_node.unwrap_or(0))),
            memory_mb: portions.iter().map(|portion| portion.takes.memory_mb).sum(),
            default_memory_per_cpu_mb: rules
                .default_memory_per_cpu_mb
                .filter(|_| self.request.memory.is_none()),
        })
    }

    fn portion(&self, node: &Offer<'_>, tasks: u32, gpus: u32, rules: Rules) -> Option<Portion> {
        let (cores, memory_mb) = self.demand(tasks, gpus, node, rules);
        // mpirun sizes itself by this, so a job that counted no tasks is told how many would fit.
        let counted = self.tasks.is_some()
            || self.request.tasks_per_node.is_some()
            || self.per_node > 1
            || self.request.gpus.per_task.is_some();
        let room = cores * self.threads(node.facts.topology) / self.cpus_per_task();
        let room = room.min(
            self.request.tasks_per_core.map_or(u32::MAX, |per_core| cores.saturating_mul(per_core)),
        );
        Some(Portion {
            node: node.name.clone(),
            tasks: if counted { tasks } else { room.max(1) },
            takes: Stock {
                cores,
                memory_mb,
                gpus: self.gpus_taken(gpus, node)?,
                ..Stock::default()
            },
        })
    }

    fn choose_alike<'a>(&self, fits: &[Fit<'a>], rules: Rules) -> Option<Vec<Fit<'a>>> {
        if self.constraint.alike.is_empty() {
            return self.choose_neighbours(fits, rules);
        }
        self.constraint.alike.iter().find_map(|test| {
            let alike: Vec<_> =
                fits.iter().copied().filter(|fit| test.passes(fit.node.features)).collect();
            self.choose_neighbours(&alike, rules)
        })
    }

    fn choose_neighbours<'a>(&self, fits: &[Fit<'a>], rules: Rules) -> Option<Vec<Fit<'a>>> {
        if !self.request.contiguous {
            return self.choose_compact(fits, rules);
        }
        let mut in_order = fits.to_vec();
        in_order.sort_by_key(|fit| fit.position);
        let stretches = in_order.chunk_by(|left, right| left.position + 1 == right.position);
        stretches
            .flat_map(|stretch| (0..stretch.len()).map(move |start| &stretch[start..]))
            .find_map(|tail| {
                let most = self.wanted_nodes().min(rules.max_nodes).max(self.min_nodes) as usize;
                let lengths = (self.min_nodes as usize..=most.min(tail.len()))
                    .rev()
                    .chain(most + 1..=tail.len());
                let whole = |length: usize| {
                    self.choose(&tail[..length], rules)
                        .filter(|chosen| chosen.len() == length && is_within_bound(chosen, rules))
                };
                self.choose(tail, rules).and_then(|_| lengths.into_iter().find_map(whole))
            })
    }

    /// The first nodes that will do, or the roomiest if that would take more nodes than needed.
    pub(super) fn choose<'a>(&self, fits: &[Fit<'a>], rules: Rules) -> Option<Vec<Fit<'a>>> {
        let (mut chosen, mut rest): (Vec<Fit<'a>>, Vec<_>) =
            fits.iter().partition(|fit| self.required.contains(fit.node.name));
        if chosen.len() < self.required.len() {
            return None;
        }
        for (test, count) in &self.constraint.counted {
            take_passing(&mut chosen, &mut rest, test, *count)?;
        }
        let most = self.max_nodes.min(rules.max_nodes) as usize;
        if !self.layout.is_empty() {
            return self.choose_for_layout(&chosen, &rest).filter(|chosen| chosen.len() <= most);
        }
        let wanted = (self.wanted_nodes() as usize).min(most);
        let tasks = u64::from(self.tasks.unwrap_or(0));
        let gpus = self.gpus.as_ref().and_then(GpuNeed::total).unwrap_or(0);
        let fill = |rest: &[Fit<'a>]| {
            let mut chosen = chosen.clone();
            let mut room: u64 = chosen.iter().map(|fit| u64::from(fit.capacity)).sum();
            let mut gpu_room: u32 = chosen.iter().map(|fit| fit.gpus).sum();
            for fit in rest {
                if chosen.len() >= wanted && room >= tasks && gpu_room >= gpus {
                    break;
                }
                room += u64::from(fit.capacity);
                gpu_room += fit.gpus;
                chosen.push(*fit);
            }
            (room >= tasks
                && gpu_room >= gpus
                && (self.min_nodes as usize..=most).contains(&chosen.len()))
            .then_some(chosen)
        };
        let in_order = fill(&rest);
        if in_order.as_ref().is_some_and(|nodes| nodes.len() <= wanted) {
            return in_order;
        }
        // Its part of the tasks plus its part of the GPUs, over a common denominator.
        let useful = |fit: &Fit<'_>| {
            let of_tasks = u64::from(fit.capacity).min(tasks) * u64::from(gpus.max(1));
            Reverse(of_tasks + u64::from(fit.gpus.min(gpus)) * tasks.max(1))
        };
        rest.sort_by_key(|fit| (fit.node.weight, useful(fit)));
        let roomiest = fill(&rest)
            .filter(|nodes| in_order.as_ref().is_none_or(|first| nodes.len() < first.len()));
        roomiest.or(in_order).or_else(|| {
            rest.sort_by_key(useful);
            fill(&rest)
        })
    }

    /// Each node gets at least one task. As in Slurm the first nodes are then filled, unless the
    /// job has whole nodes or GPUs, or asked to spread.
    fn share_out(&self, chosen: &[Fit<'_>]) -> Vec<u32> {
        let mut tasks: Vec<u32> = chosen.iter().map(|fit| self.least_tasks(fit.node)).collect();
        let mut left = self.tasks.unwrap_or(0).saturating_sub(tasks.iter().sum());
        let evenly = self.request.spread
            || self.request.overcommit
            || self.gpus.is_some()
            || self.request.exclusive == Some(Exclusive::Node);
        while left > 0 {
            for (tasks, fit) in tasks.iter_mut().zip(chosen) {
                let more = (fit.capacity - *tasks).min(left).min(if evenly {
                    self.task_group()
                } else {
                    u32::MAX
                });
                (*tasks, left) = (*tasks + more, left - more);
            }
        }
        tasks
    }
}

fn take_passing<'a>(
    chosen: &mut Vec<Fit<'a>>,
    rest: &mut Vec<Fit<'a>>,
    test: &Test,
    count: u32,
) -> Option<()> {
    let passes = |fit: &Fit<'_>| test.passes(fit.node.features);
    for _ in chosen.iter().filter(|fit| passes(fit)).count()..count as usize {
        chosen.push(rest.remove(rest.iter().position(passes)?));
    }
    Some(())
}
