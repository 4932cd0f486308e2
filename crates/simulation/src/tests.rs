use std::sync::mpsc;

use crate::{Mechanism, Tally, simulate};

const SEEDS: u64 = 2000;
/// A requeue of a job that has outlived its images, a restore that needs one node among unlike
/// ones, and preemption from behind a wide job in a full cluster.
const RARE: [u64; 3] = [486_534, 740_227, 888_928];
/// So that no mechanism hangs on one lucky seed.
const LEAST_REACHED: u64 = 5;

#[test]
fn the_invariants_hold_while_every_mechanism_is_reached() {
    let mut tally = Tally::default();
    for seed in (0..SEEDS).chain(RARE) {
        let verdict = simulate(seed, None);
        assert_eq!(verdict.failure, None, "for the trace: cargo run -p drover-simulation {seed}");
        tally.add(&verdict.tally);
    }
    let rare: Vec<_> =
        Mechanism::ALL.iter().filter(|&&own| tally.of(own) < LEAST_REACHED).collect();
    assert!(rare.is_empty(), "the seeds hardly reach {rare:?}");
}

/// Every `HashMap` has keys of its own, so a decision that followed the order of one would show.
#[test]
fn a_seed_replays_exactly_whether_or_not_it_is_traced() {
    let mut last = String::new();
    for seed in 0..60 {
        let ((trace, steps), (again, _)) = (traced(seed), traced(seed));
        assert!(trace == again, "seed {seed} took two courses");
        assert_eq!(steps, simulate(seed, None).steps, "tracing changed seed {seed}");
        assert!(trace != last && trace.contains("Launch"));
        last = trace;
    }
}

fn traced(seed: u64) -> (String, u64) {
    let (lines, trace) = mpsc::channel();
    let verdict = simulate(seed, Some(Box::new(move |line| lines.send(line.to_owned()).unwrap())));
    (trace.iter().collect(), verdict.steps)
}
