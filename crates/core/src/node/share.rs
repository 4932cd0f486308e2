//! Picking the very cores and GPUs that a job gets on a node.

use std::cmp::Reverse;

use drover_model::{Gpu, GrantedGpu, IndexSet, NodeShare};

use super::NodeState;
use crate::schedule::{GpuStock, Portion, Shape};

impl NodeState {
    /// None if the node does not have that much free.
    pub fn share_for(&self, shape: &Shape<'_>, portion: &Portion) -> Option<NodeShare> {
        let topology = self.record.facts.topology;
        let threads = topology.threads_per_core;
        let count = portion.takes.cores as usize;
        let (lent, free): (Vec<u32>, Vec<u32>) = (0..topology.cores())
            .filter(|&core| !self.is_busy(core * threads..(core + 1) * threads))
            .partition(|&core| self.is_lent(core * threads));
        let free = self.by_socket(&free, count, shape.cores_per_socket(topology));
        let is_near = |gpu: &&Gpu, core: u32| gpu.near.contains(core * threads);
        let indices = self.choose_gpus(portion.takes.gpus, shape.spreads_gpus(), |gpu| {
            let near = free.iter().filter(|&&core| is_near(&gpu, core)).count();
            (near.min(count), near >= count)
        })?;
        let gpus: Vec<&Gpu> = indices.iter().map(|index| &self.gpus[index as usize]).collect();
        let mut cores = near_first(&free, count, &gpus, is_near);
        // A suspended job should find its own CPUs free when it resumes.
        cores.extend(lent.iter().take(count - cores.len()));
        let granted = |(index, gpu): (u32, &&Gpu)| GrantedGpu { index, kind: gpu.kind.clone() };
        (cores.len() == count).then(|| NodeShare {
            node: portion.node.clone(),
            cpus: cores.iter().flat_map(|core| core * threads..(core + 1) * threads).collect(),
            memory_mb: portion.takes.memory_mb,
            tasks: portion.tasks,
            topology,
            gpus: indices.iter().zip(&gpus).map(granted).collect(),
        })
    }

    /// The best first: those of the fullest socket that has room for all `count`, or else of the
    /// emptiest sockets, at most `per_socket` each while that is possible.
    fn by_socket(&self, cores: &[u32], count: usize, per_socket: Option<u32>) -> Vec<u32> {
        let size = self.record.facts.topology.cores_per_socket;
        let per_socket = per_socket.map_or(usize::MAX, |cores| cores as usize);
        let mut sockets: Vec<&[u32]> = cores.chunk_by(|a, b| a / size == b / size).collect();
        sockets.sort_by_key(|free| tightest(free.len().min(per_socket) >= count, free.len()));
        let within_limit = sockets.iter().flat_map(|free| free.iter().take(per_socket));
        let beyond_limit = sockets.iter().flat_map(|free| free.iter().skip(per_socket));
        within_limit.chain(beyond_limit).copied().collect()
    }

    /// GPUs that are next to each other and to enough free cores, where there are such. `cores_near`
    /// tells how many of the job's cores could be next to a GPU, and whether that is all of them.
    fn choose_gpus(
        &self,
        wanted: GpuStock,
        spread: bool,
        cores_near: impl Fn(&Gpu) -> (usize, bool),
    ) -> Option<IndexSet> {
        let mut chosen = Vec::new();
        for (kind, count) in self.gpu_kinds.iter().zip(wanted).filter(|&(_, count)| count > 0) {
            let (count, busy) = (usize::from(count), self.allocated_gpus());
            let is_free =
                |&(index, gpu): &(u32, &Gpu)| gpu.kind == kind.kind && !busy.contains(index);
            let free: Vec<(u32, &Gpu)> = (0..).zip(&self.gpus).filter(is_free).collect();
            let mut ranked = free.clone();
            ranked.sort_by_cached_key(|&(index, gpu)| {
                let neighbours = || free.iter().filter(|(_, other)| other.near == gpu.near);
                let turn = neighbours().filter(|&&(other, _)| spread && other < index).count();
                let ((cores, has_all_cores), together) = (cores_near(gpu), neighbours().count());
                let is_ideal = has_all_cores && together >= count;
                (
                    turn,
                    !is_ideal,
                    Reverse(cores),
                    tightest(together >= count, together),
                    gpu.near.first(),
                )
            });
            chosen.extend(ranked.get(..count)?.iter().map(|&(index, _)| index));
        }
        Some(chosen.into_iter().collect())
    }
}

/// Orders groups: the smallest that suffices, then the largest.
fn tightest(suffices: bool, size: usize) -> (bool, usize) {
    (!suffices, if suffices { size } else { usize::MAX - size })
}

/// Up to `count` of the `free` cores or CPUs. Each GPU gets an even part from those next to it;
/// the rest come from next to any, and then from anywhere, in their order.
pub(crate) fn near_first<G>(
    free: &[u32],
    count: usize,
    gpus: &[G],
    is_near: impl Fn(&G, u32) -> bool,
) -> Vec<u32> {
    let (mut chosen, mut rest) = (Vec::new(), free.to_vec());
    for (served, gpu) in (1..).zip(gpus) {
        let due =
            (count * served).div_ceil(gpus.len()) - (count * (served - 1)).div_ceil(gpus.len());
        chosen.extend(rest.extract_if(.., |&mut unit| is_near(gpu, unit)).take(due));
    }
    rest.sort_by_cached_key(|&unit| !gpus.iter().any(|gpu| is_near(gpu, unit)));
    chosen.extend(rest.iter().take(count - chosen.len()));
    chosen
}
