//! Which of a part's GPUs each of its tasks is told of.

use drover_model::GpuTarget;

/// For each task, the places of its GPUs among the part's `count`, which is at least one.
pub fn bind(
    to: &GpuTarget,
    (tasks, count): (usize, usize),
    is_near: impl Fn(usize, usize) -> bool,
) -> Result<Vec<Vec<usize>>, String> {
    let all = || 0..count;
    // Each task takes the nearest of the GPUs that have been handed out least often.
    let deal = |each: u32, sharers: u32| {
        let mut uses = vec![0; count];
        let of_task = |task: usize| {
            let mut gpus: Vec<usize> = all().collect();
            gpus.sort_by_key(|&gpu| (uses[gpu] / sharers.max(1), !is_near(task, gpu)));
            gpus.truncate(each as usize);
            gpus.sort();
            gpus.iter().for_each(|&gpu| uses[gpu] += 1);
            gpus
        };
        (0..tasks).map(of_task).collect()
    };
    let as_listed = |masks: &[u64]| {
        let of_mask = |&mask: &u64| match mask.checked_shr(count as u32).unwrap_or(0) {
            0 => Ok(all().filter(|gpu| mask >> gpu & 1 == 1).collect()),
            _ => Err(format!(
                "--gpu-bind names GPU {}, and the step has {count} on this node, counted from 0",
                mask.ilog2()
            )),
        };
        masks.iter().cycle().take(tasks).map(of_mask).collect()
    };
    match to {
        GpuTarget::Closest => {
            let of_task = |task: usize| {
                let is_any_near = all().any(|gpu| is_near(task, gpu));
                all().filter(|&gpu| !is_any_near || is_near(task, gpu)).collect()
            };
            Ok((0..tasks).map(of_task).collect())
        }
        GpuTarget::PerTask(each) => Ok(deal(*each, 1)),
        GpuTarget::Single(sharers) => Ok(deal(1, *sharers)),
        GpuTarget::Map(gpus) if !gpus.is_empty() => {
            as_listed(&gpus.iter().map(|&gpu| 1 << gpu.min(63)).collect::<Vec<u64>>())
        }
        GpuTarget::Masks(masks) if !masks.is_empty() => as_listed(masks),
        _ => Ok(vec![all().collect(); tasks]),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Four tasks that alternate between two sockets, each of which has two GPUs.
    fn bound(to: GpuTarget) -> Result<String, String> {
        let tasks = bind(&to, (4, 4), |task, gpu| task % 2 == gpu / 2)?;
        let digits = |gpus: &Vec<usize>| gpus.iter().map(usize::to_string).collect::<String>();
        Ok(tasks.iter().map(digits).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn tasks_get_gpus_on_their_own_socket() {
        assert_eq!(bound(GpuTarget::Closest).unwrap(), "01 23 01 23");
        assert_eq!(bound(GpuTarget::PerTask(1)).unwrap(), "0 2 1 3");
        assert_eq!(bound(GpuTarget::PerTask(2)).unwrap(), "01 23 01 23");
        assert_eq!(bound(GpuTarget::Single(2)).unwrap(), "0 2 0 2");
    }

    #[test]
    fn a_list_repeats_and_must_stay_within_the_step() {
        assert_eq!(bound(GpuTarget::Map(vec![3, 0, 1])).unwrap(), "3 0 1 3");
        assert_eq!(bound(GpuTarget::Masks(vec![0x9])).unwrap(), "03 03 03 03");
        assert!(bound(GpuTarget::Map(vec![0, 4])).unwrap_err().contains("names GPU 4"));
    }
}
