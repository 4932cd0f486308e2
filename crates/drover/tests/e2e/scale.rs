//! The load generator at a small size. It checks its own work; no time or size is judged here.

use drover_scale::{Options, Part, Report};

fn run(only: &[Part], percent: u32) -> Report {
    let drover = env!("CARGO_BIN_EXE_drover").into();
    drover_scale::run(&Options { drover, only: only.to_vec(), percent }).unwrap()
}

#[test]
fn every_part_of_the_scale_benchmark_gives_its_figures() {
    let report = run(&[Part::Queue, Part::History, Part::Growth, Part::Idle, Part::Soak], 1);
    for figure in ["From a restart", "sacct", "MB of output", "% of a CPU", "Its growth"] {
        assert!(report.names().any(|name| name.contains(figure)), "{figure}");
    }
}

#[test]
fn a_step_on_a_hundred_nodes_costs_no_process_a_connection_for_each() {
    let report = run(&[Part::Step], 10);
    assert_eq!(report.names().filter(|name| name.starts_with("Descriptors")).count(), 4);
    assert_eq!(report.misses().collect::<Vec<_>>(), [""; 0]);
}
