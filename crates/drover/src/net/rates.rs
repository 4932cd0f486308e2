//! Turning the running totals of many steps and nodes into one rate over time.

use std::collections::HashMap;

use drover_model::{NodeName, Timestamp, TrafficPoint};

/// Bytes a second in each of `slices` equal slices of the time from `from` to `until`.
///
/// With `node_wide`, steps that share a node have read the same counter, so theirs is not added up.
pub fn rates<'a>(
    series: impl Iterator<Item = (&'a NodeName, &'a [TrafficPoint])>,
    bytes: fn(&TrafficPoint) -> u64,
    node_wide: bool,
    (from, until): (Timestamp, Timestamp),
    slices: usize,
) -> Vec<f64> {
    let slice_millis = until.millis_since(from).max(1) as f64 / slices as f64;
    // A node's clock may differ from the controller's. What falls outside goes to the nearest end.
    let position = |at: Timestamp| (at.millis_since(from) as f64 / slice_millis).min(slices as f64);
    let mut by_node = HashMap::<&NodeName, Vec<f64>>::new();
    for (node, points) in series {
        let mut own = vec![0.0; slices];
        for pair in points.windows(2) {
            let amount = bytes(&pair[1]).saturating_sub(bytes(&pair[0])) as f64;
            spread(&mut own, amount, position(pair[0].at), position(pair[1].at));
        }
        let sums = by_node.entry(node).or_insert_with(|| vec![0.0; slices]);
        for (sum, own) in sums.iter_mut().zip(own) {
            *sum = if node_wide { sum.max(own) } else { *sum + own };
        }
    }
    let rate = |slice: usize| by_node.values().map(|sums| sums[slice]).sum::<f64>();
    (0..slices).map(|slice| rate(slice) * 1000.0 / slice_millis).collect()
}

fn spread(slices: &mut [f64], amount: f64, start: f64, end: f64) {
    let first = (start as usize).min(slices.len() - 1);
    if end <= start {
        return slices[first] += amount;
    }
    for (index, slice) in slices.iter_mut().enumerate().take(end.ceil() as usize).skip(first) {
        let overlap = end.min(index as f64 + 1.0) - start.max(index as f64);
        *slice += amount * overlap / (end - start);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn four_seconds(steps: &[&[(i64, u64)]], node_wide: bool) -> Vec<f64> {
        let point = |&(at, sent)| TrafficPoint { at: Timestamp(at), sent, received: 0 };
        let steps: Vec<Vec<_>> =
            steps.iter().map(|step| step.iter().map(point).collect()).collect();
        let node = NodeName::from("n1");
        let series = steps.iter().map(|points| (&node, &points[..]));
        rates(series, |point| point.sent, node_wide, (Timestamp(0), Timestamp(4000)), 4)
    }

    #[test]
    fn steps_add_up_unless_they_have_read_the_same_counter() {
        let steps: [&[_]; 2] = [&[(0, 0), (4000, 400)], &[(500, 0), (2500, 200)]];
        assert_eq!(four_seconds(&steps, false), [150.0, 200.0, 150.0, 100.0]);
        assert_eq!(four_seconds(&steps, true), [100.0; 4]);
    }

    #[test]
    fn no_byte_is_lost_to_an_instant_step_or_a_wrong_clock() {
        let steps: [&[_]; 3] =
            [&[(-900, 0), (-800, 1)], &[(1500, 0), (1500, 2)], &[(5000, 0), (6000, 4)]];
        assert_eq!(four_seconds(&steps, false), [1.0, 2.0, 0.0, 4.0]);
    }
}
