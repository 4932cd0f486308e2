//! The variables and file names that a job gets. Expected values were read from Slurm.
#![cfg(test)]

use drover_model::environment::Environment;
use drover_model::file_pattern::{self, Place};
use drover_model::*;

/// Job 42, with one task on each node and these numbers of CPUs.
fn job(cpus: &[u32], resources: Resources) -> Job {
    let share = |(&cpus, node): (&u32, u32)| NodeShare {
        node: format!("n{node}").into(),
        cpus: (0..cpus).collect(),
        memory_mb: 1000,
        tasks: 1,
        gpus: Vec::new(),
        topology: Topology { sockets: 1, cores_per_socket: 4, threads_per_core: 1 },
    };
    let run = Run {
        gap: None,
        has_had_its_turn: false,
        first_name: None,
        preemption: None,
        started: Timestamp::from_seconds(100),
        partition: "main".to_owned(),
        allocation: cpus.iter().zip(1..).map(share).collect(),
        suspended_since: None,
        suspended_millis: 0,
        steps_started: 0,
        transfers_started: 0,
        derived_exit: Exit::SUCCESS,
        memory_kill: None,
        warned: false,
        mailed_percent: 0,
        failed_nodes: Vec::new(),
        freezes_without_lease: true,
        frozen_until: None,
        network: None,
    };
    Job {
        id: JobId(42),
        attempt: 0,
        owner: Shared::new(User { uid: 7, gid: 8, groups: Vec::new(), name: "ada".to_owned() }),
        spec: Shared::new(JobSpec { name: "wrap".into(), resources, ..JobSpec::default() }),
        array: None,
        payload: None,
        step: None,
        submitted: Timestamp::default(),
        eligible: None,
        priority: 1,
        time_limit: TimeLimit::Unlimited,
        needs: Needs::default(),
        resumption: None,
        state: JobState::Running(Box::new(run)),
    }
}

fn variable(job: &Job, inherited: &[&str], name: &str) -> Option<String> {
    let inherited: Vec<Bytes> = inherited.iter().map(|&entry| entry.into()).collect();
    let mut environment = Environment::from_entries(&inherited);
    environment.describe_allocation(job, "drover");
    environment.get(name).map(|value| Bytes::from(value).to_string())
}

fn name_for(pattern: &str, step: StepId) -> String {
    let place = Place { step, node: "n3", node_id: 2, rank: 5 };
    file_pattern::expand(pattern.as_bytes(), &job(&[1], Resources::default()), place).to_string()
}

#[test]
fn without_a_task_count_each_node_offers_the_tasks_that_its_cpus_hold() {
    let offered =
        |cpus, resources| variable(&job(cpus, resources), &[], "SLURM_TASKS_PER_NODE").unwrap();
    assert_eq!(offered(&[3], Resources::default()), "3");
    assert_eq!(
        offered(&[2, 2], Resources { cpus_per_task: Some(2), ..Resources::default() }),
        "1(x2)"
    );
    assert_eq!(offered(&[4, 4], Resources { tasks: Some(2), ..Resources::default() }), "1(x2)");
}

#[test]
fn a_job_submitted_from_another_does_not_take_its_variables_for_its_own() {
    let job = job(&[4, 4, 2], Resources::default());
    let inherited =
        ["SLURM_JOB_ID=1", "SLURM_ARRAY_TASK_ID=3", "SLURM_NTASKS=9", "SLURM_STEP_ID=0", "A=b=c"];
    for name in ["SLURM_ARRAY_TASK_ID", "SLURM_NTASKS", "SLURM_STEP_ID"] {
        assert_eq!(variable(&job, &inherited, name), None, "{name}");
    }
    for (name, value) in
        [("SLURM_JOB_ID", "42"), ("SLURM_JOB_CPUS_PER_NODE", "4(x2),2"), ("A", "b=c")]
    {
        assert_eq!(variable(&job, &inherited, name).as_deref(), Some(value));
    }
}

#[test]
fn patterns_are_filled_in_and_padded_to_at_most_ten_digits() {
    let batch = name_for("%J-%s-%a-%A-%3n-%t-%q-%5x-%12j-%.out", StepId::Batch);
    assert_eq!(batch, "42-batch-4294967294-42-002-5-%q-wrap-0000000042-%.out");
    assert_eq!(name_for("%J.%2s.%N.%u.%%j%", StepId::Numbered(3)), "42.3.03.n3.ada.%j%");
}

#[test]
fn a_backslash_turns_a_pattern_off() {
    assert_eq!(name_for(r"b\%j\\.%t", StepId::Batch), r"b%j\.%t");
    assert!(!file_pattern::varies_within_step(br"\%t"));
    assert!(!file_pattern::varies_within_step(b"%%t-%j"));
    assert!(file_pattern::varies_within_step(b"%3t"));
}
