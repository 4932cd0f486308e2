//! What the querying commands do beyond Slurm's recorded behaviour.

use serde_json::json;

use crate::harness::{Cluster, source_text};

#[test]
fn a_hostile_name_cannot_forge_a_row_or_drive_the_terminal() {
    let cluster = Cluster::start();
    let text = r"$'a\n99|x\e[2J\xc2\x9b\xff'";
    let job = cluster.submit(&format!("-H -J {text} --comment={text} -o {text} --wrap true"));
    cluster.output(&format!("scontrol update NodeName=n4 State=DRAIN Reason={text}"));
    for line in [
        "squeue -h -o %all",
        "squeue -h -O Name:50,Comment:50,STDOUT:200",
        "sacct -nP -o ALL",
        "scontrol -o show job",
        "scontrol -o show node n4",
        "sinfo -hR",
    ] {
        let output = cluster.output(line);
        assert!(
            output.contains(r"a\n99") && !output.contains(char::is_control),
            "{line}: {output}"
        );
    }
    assert_eq!(
        cluster.output("sacct -nP -o JobName,JobID"),
        format!(r"a\n99\x7cx\u{{1b}}[2J\u{{9b}}\xff|{job}")
    );
    let text = cluster.output("squeue --json");
    assert!(!text.contains(['\x1b', '\u{9b}']));
    assert_eq!(
        cluster.run("squeue --json").json()["jobs"][0]["name"],
        "a\n99|x\x1b[2J\u{9b}\u{fffd}"
    );
}

#[test]
fn an_empty_variable_never_widens_what_scancel_cancels() {
    let cluster = Cluster::start();
    let job = cluster.submit("-H --wrap true");
    for options in [
        "-u ''",
        "-n ''",
        "-p ''",
        "-w ''",
        "-t ''",
        "-A ,",
        "-t PREEMPTED",
        "-R some",
        "--me ''",
        "''",
    ] {
        cluster.run(&format!("scancel {options}"));
        assert_eq!(cluster.output("squeue -h -o %i"), job.to_string(), "scancel {options}");
    }
    cluster.output("scancel --me");
    assert_eq!(cluster.output("squeue -h"), "");
}

#[test]
fn json_describes_a_running_job_and_its_nodes() {
    let cluster = Cluster::start();
    let job = cluster.submit("-w n2 -n3 --mem=600 -t 90s -o out-%j --wrap 'srun -n1 ./gate a'");
    cluster.submit("-H -a 1-9%2 --wrap true");
    cluster.await_gate("a");
    let number = |number: u64| json!({"set": true, "infinite": false, "number": number});

    let queue = cluster.run("squeue --json -t R").json();
    let [running] = &queue["jobs"].as_array().unwrap()[..] else { panic!("{queue}") };
    assert_eq!((&running["job_id"], &running["job_state"]), (&json!(job), &json!(["RUNNING"])));
    assert_eq!(
        (&running["time_limit"], &running["drover"]["time_limit_seconds"]),
        (&number(2), &json!(90))
    );
    assert_eq!(running["memory_per_node"], number(600));
    assert_eq!(running["stdout_expanded"], json!(cluster.path(&format!("out-{job}"))));
    assert_eq!(running["job_resources"]["nodes"]["allocation"][0]["cpus"]["count"], 3);
    assert_eq!(cluster.run(&format!("scontrol show job {job} --json")).json()["jobs"][0], *running);
    assert_eq!(queue["meta"]["slurm"]["cluster"], "drover");

    let array = &cluster.run("squeue --json -t PD").json()["jobs"][0];
    assert_eq!((&array["array_task_string"], &array["hold"]), (&json!("1-9%2"), &json!(true)));
    assert_eq!(array["time_limit"]["infinite"], true);

    let node = &cluster.run("scontrol --json show node n2").json()["nodes"][0];
    assert_eq!((&node["state"], &node["alloc_cpus"]), (&json!(["MIXED"]), &json!(3)));
    let row = &cluster.run("sinfo --json -t idle").json()["sinfo"][0];
    assert_eq!(row["nodes"]["nodes"], json!(["n1", "n3", "n4"]));
    assert_eq!(row["partition"]["nodes"]["configured"], "n[1-4]");
    let steps = cluster.run("scontrol --json show step").json();
    assert_eq!(steps["steps"][1]["id"], format!("{job}.0"));
}

#[test]
fn accounting_json_has_each_tasks_exit_and_why_a_launch_failed() {
    let cluster = Cluster::start();
    let job = cluster.submit("-n2 --wrap 'srun sh -c \"exit \\$((SLURM_PROCID * 3))\"'");
    let unlaunched = cluster.submit("-o /dev/null/log --wrap true");
    cluster.finish(job, "State");
    cluster.finish(unlaunched, "State");
    let jobs = &cluster.run("sacct --json").json()["jobs"];
    assert_eq!(jobs[0]["state"]["current"], json!(["FAILED"]));
    assert_eq!(jobs[0]["exit_code"]["return_code"]["number"], 3);
    let tasks = jobs[0]["steps"][1]["drover"]["tasks"].as_array().unwrap();
    let mut exits: Vec<_> =
        tasks.iter().map(|task| (task["rank"].as_u64(), task["status"].as_u64())).collect();
    exits.sort();
    assert_eq!(exits, [(Some(0), Some(0)), (Some(1), Some(3))]);
    assert!(jobs[1]["drover"]["outcome"]["problem"].as_str().unwrap().contains("/dev/null/log"));
}

#[test]
fn listpids_and_pidinfo_find_a_process_that_left_its_parent() {
    let cluster = Cluster::start();
    cluster.script("task", "#!/bin/sh\necho $$ >task.pid\n(setsid sh -c 'echo $$ >stray.pid; exec ./gate stray' &)\nexec ./gate task\n");
    let job = cluster.submit("-t 10 --wrap 'srun ./task'");
    cluster.await_gate("stray");
    cluster.await_gate("task");
    let listed = cluster.output(&format!("scontrol listpids {job}.0 | tr -s ' '"));
    let (task, stray) = (cluster.read("task.pid"), cluster.read("stray.pid"));
    assert!(listed.contains(&format!("\n{} {job} 0 0 0", task.trim())), "{listed}");
    assert!(listed.contains(&format!("\n{} {job} 0 - -", stray.trim())), "{listed}");
    assert!(!listed.contains("batch"), "{listed}");
    assert!(cluster.output(&format!("sstat -nPi -j {job}")).contains(stray.trim()));

    let owner = cluster.output(&format!("scontrol pidinfo {stray}"));
    assert!(owner.starts_with(&format!("Slurm JobId={job} ends at ")), "{owner}");
    cluster.run("scontrol pidinfo $$").failed_saying("Failed to locate job");
    cluster.run("scontrol listpids 999").failed_saying("no steps for job 999");
}

#[test]
fn seff_and_sacct_report_what_a_short_job_used() {
    let cluster = Cluster::start();
    let job = cluster.submit("-c2 --mem=400 --wrap 'dd if=/dev/zero of=/dev/null bs=100M count=5'");
    assert_eq!(cluster.finish(job, "State"), "COMPLETED");
    let report = cluster.output(&format!("seff {job}"));
    let figure = |label: &str| -> f64 {
        let (_, rest) = report.split_once(label).unwrap();
        rest.split([' ', '%']).next().unwrap().parse().unwrap()
    };
    assert!(
        report.contains("State: COMPLETED (exit code 0)\nNodes: 1\nCores per node: 2"),
        "{report}"
    );
    assert!((100.0..400.0).contains(&figure("Memory Utilized: ")), "{report}");
    assert!(
        (figure("Memory Efficiency: ") * 4.0 - figure("Memory Utilized: ")).abs() < 0.1,
        "{report}"
    );
    assert!(figure("CPU Efficiency: ") > 0.0, "{report}");
    let peak = cluster.output(&format!("sacct -nP -j {job}.batch -o MaxRSS --units=M"));
    assert!(
        (peak.trim_end_matches('M').parse::<f64>().unwrap() - figure("Memory Utilized: ")).abs()
            < 0.1
    );

    let held = cluster.submit("-H --wrap true");
    assert!(
        cluster
            .output(&format!("seff {held}"))
            .ends_with("not available for jobs in the PENDING state.")
    );
    cluster.run("seff 999").failed_saying("Job not found");
}

#[test]
fn every_reason_is_one_word() {
    let cluster = Cluster::start();
    cluster.output("scontrol update NodeName=n4 State=DRAIN Reason=test");
    let stuck = cluster.submit("-w n4 --wrap true");
    let requeued = cluster.submit("--wrap './gate a'");
    cluster.await_gate("a");
    cluster.output(&format!("scontrol requeuehold {requeued}"));
    let expected = format!("{stuck} PD ReqNodeNotAvail\n{requeued} PD JobHeldUser");
    cluster.await_output("squeue -h -S i -O 'JobArrayID: ,StateCompact: ,Reason:'", &expected);
    assert_eq!(
        cluster.output(&format!("squeue -h -j {stuck} -o %R")),
        "(ReqNodeNotAvail, UnavailableNodes:n4)"
    );
    assert_eq!(cluster.output("sacct -nXPD -o State -j 2"), "REQUEUED\nPENDING");
}

#[test]
fn a_huge_array_is_listed_without_being_held_and_a_closed_pipe_is_quiet() {
    let cluster = Cluster::start();
    let job = cluster.submit("-H -a 0-3999999 --wrap true");
    let ran = cluster.run("ulimit -v 400000; squeue -rh -o %i | head -2");
    assert_eq!((ran.stdout, ran.stderr), (format!("{job}_0\n{job}_1\n"), String::new()));
}

#[test]
fn every_listed_field_can_be_printed_for_jobs_in_each_state() {
    let cluster = Cluster::start();
    cluster.finish(cluster.submit("--wrap 'srun false'"), "State");
    let job = cluster.submit("--wrap 'srun ./gate a'");
    cluster.submit("-H -a 1-3 --wrap true");
    cluster.await_gate("a");
    for (command, rows) in [("squeue -t all", 3), ("squeue -s", 2), ("sinfo -N", 4)] {
        let line = format!(r#"{command} -h -O "$({command} --helpFormat | xargs | tr ' ' ,)""#);
        assert_eq!(cluster.output(&line).lines().count(), rows, "{command}");
    }
    for (command, rows) in [("sacct".to_owned(), 7), (format!("sstat -a -j {job}"), 2)] {
        let table = cluster.output(&format!(r#"{command} -P -o "$({command} -e)""#));
        let widths: Vec<usize> = table.lines().map(|line| line.split('|').count()).collect();
        assert_eq!(widths, vec![widths[0]; rows + 1], "{table}");
    }
}

#[test]
fn scontrol_reads_commands_from_stdin_and_needs_no_cluster_for_host_lists() {
    let cluster = Cluster::not_started();
    let ran = cluster.run(r"printf 'SHOW hostn a[1-2]\r\nbogus\n!!\nshow hostlist b2,b1\nquit\nshow hostnames c\n' | drover scontrol");
    assert_eq!((ran.status, ran.stdout.as_str()), (1, "a1\na2\nb[2,1]\n"));
    assert_eq!(ran.stderr.matches("invalid keyword: bogus").count(), 2);
}

#[test]
fn what_cannot_work_is_refused_by_name_before_any_cluster_is_asked() {
    let cluster = Cluster::not_started();
    for (line, phrase) in [
        ("squeue -O Name,Colour", "Colour"),
        ("squeue -o %999999999j", "999999999"),
        ("squeue -S Colour", "Colour"),
        ("squeue -t asleep", "asleep"),
        ("sinfo -o %k", "%k"),
        ("sinfo -t asleep", "asleep"),
        ("sacct -o JobID%99999999", "99999999"),
        ("sacct -S now -E now-1hour", "after end time"),
        ("sacct --json=v0.0.1", "v0.0.43"),
        ("scancel -s NOSUCH 1", "NOSUCH"),
        ("scontrol update JobId=1 Gres=gpu:1", "Gres"),
        ("scontrol update JobId=1 TimeLimit=soon", "soon"),
        ("scontrol show hostnames 'n[1'", "brackets"),
    ] {
        cluster.run(&format!("drover {line}")).failed_saying(phrase);
    }
}

#[test]
fn the_manual_lists_every_refused_option() {
    let cluster = Cluster::not_started();
    let manual = source_text("docs/slurm-querying.md");
    for command in ["sacct", "scancel", "scontrol"] {
        let help = cluster.output(&format!("drover {command} --help"));
        for option in help.split_once("Not supported:").unwrap().1.split_whitespace() {
            assert!(manual.contains(&format!("`{option}`")), "{command} {option}");
        }
    }
}
