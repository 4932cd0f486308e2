//! Each change of state is told once, in order, whatever restarts.

use drover_client::Client;
use drover_wire::watch::{Interest, Subject};
use serde_json::{Value, json};

use super::await_text;
use crate::failover::Pair;
use crate::harness::{Cluster, Running, USER, lacks_root, wait_until};

const WHOLE_RUN: &str = "PENDING RUNNING COMPLETING COMPLETED";

fn listen(cluster: &Cluster) -> Running {
    let listener = cluster.spawn("echo $$ >pid; exec drover events --json >events 2>notes");
    await_text(cluster, "notes", "listening");
    listener
}

fn events(cluster: &Cluster, key: &str, value: &str) -> Vec<Value> {
    let text = cluster.read("events");
    let lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    let all = lines.map(|line| serde_json::from_str::<Value>(line).unwrap());
    all.filter(|event| event[key] == value).collect()
}

#[track_caller]
fn await_states(cluster: &Cluster, key: &str, name: impl ToString, expected: &str) -> Vec<Value> {
    let (name, count) = (name.to_string(), expected.split(' ').count());
    wait_until(&format!("{name} was {expected}"), || events(cluster, key, &name).len() >= count);
    let events = events(cluster, key, &name);
    let states: Vec<&str> = events.iter().map(|event| event["state"].as_str().unwrap()).collect();
    assert_eq!(states.join(" "), expected, "{name}");
    events
}

#[test]
fn every_state_of_a_job_a_task_and_a_node_is_told_once() {
    let cluster = Cluster::start();
    let earlier = cluster.submit("-w n2 --wrap './gate earlier'");
    cluster.await_gate("earlier");
    let _listener = listen(&cluster);
    let job = cluster.submit("-w n1 -J $'a\\nb' --wrap './gate a; exit 3'");
    cluster.await_gate("a");
    cluster
        .output(&format!("scontrol suspend {job}; scontrol resume {job}; scontrol requeue {job}"));
    cluster.open_gate("a");
    let first = "PENDING RUNNING SUSPENDED RUNNING COMPLETING REQUEUED";
    let told =
        await_states(&cluster, "job", job, &format!("{first} PENDING RUNNING COMPLETING FAILED"));
    assert_eq!((&told[5]["final"], &told[6]["previous"]), (&json!(false), &json!("REQUEUED")));
    let last = json!({
        "type": "job", "time": told[9]["time"], "job": job.to_string(), "job_id": job,
        "state": "FAILED", "previous": "COMPLETING", "final": true, "attempt": 1,
        "array_job_id": null, "array_task_id": null, "tasks": 1, "name": "a\nb",
        "user": cluster.output("id -un"), "partition": "main", "nodes": "n1",
        "reason": "NonZeroExitCode", "exit_code": 3, "signal": null,
    });
    assert_eq!(told[9], last);
    told[9]["time"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();

    cluster.open_gate("earlier");
    await_states(&cluster, "job", earlier, "COMPLETING COMPLETED");
    let array = cluster.submit("-w n1 -a 1-6 --wrap true");
    for task in 1..=6 {
        await_states(&cluster, "job", format!("{array}_{task}"), "RUNNING COMPLETING COMPLETED");
    }
    assert_eq!(await_states(&cluster, "job", array, "PENDING")[0]["tasks"], 6);

    cluster.output(
        "scontrol update node=n3 state=drain reason=fan; scontrol update node=n3 state=resume",
    );
    assert_eq!(await_states(&cluster, "node", "n3", "DRAINED IDLE")[0]["reason"], "fan");
    cluster.kill(&["n4"]);
    assert_eq!(await_states(&cluster, "node", "n4", "IDLE")[0]["responding"], false);
    cluster.up("");
    assert_eq!(await_states(&cluster, "node", "n4", "IDLE IDLE")[1]["responding"], true);
    assert_eq!(events(&cluster, "type", "gap"), [json!(null); 0]);
}

#[test]
fn a_stopped_reader_misses_nothing_and_is_told_of_a_restart() {
    let cluster = Cluster::start();
    let _listener = listen(&cluster);
    let across = cluster.submit("--wrap './gate a'");
    await_states(&cluster, "job", across, "PENDING RUNNING");

    cluster.output("kill -STOP $(cat pid)");
    let unread = cluster.submit("--wait --wrap true");
    cluster.output("kill -CONT $(cat pid)");
    await_states(&cluster, "job", unread, WHOLE_RUN);
    assert!(events(&cluster, "type", "gap").is_empty());

    cluster.output("kill -STOP $(cat pid)");
    let before = cluster.submit("--wait --wrap true");
    cluster.kill(&["controller"]);
    cluster.open_gate("a");
    cluster.up("");
    let after = cluster.submit("--wait --wrap true");
    cluster.output("scontrol update node=n3 state=drain reason=fan; kill -CONT $(cat pid)");
    let later = cluster.submit("--wrap true");
    for job in [later, across, unread, before, after] {
        await_states(&cluster, "job", job, WHOLE_RUN);
    }
    assert_eq!(events(&cluster, "node", "n3").last().unwrap()["state"], "DRAINED");
    let gaps = events(&cluster, "type", "gap");
    assert_eq!(gaps.iter().map(|gap| &gap["cause"]).collect::<Vec<_>>(), ["restart"]);
}

#[test]
fn the_commands_carry_on_under_the_successor_of_a_frozen_leader() {
    let pair = Pair::start("");
    let [leader, _] = pair.controllers();
    let _listener = listen(&pair);
    let job = pair.submit("--wrap 'echo one; ./gate a; echo two'");
    let following = pair.spawn(&format!("drover logs -f {job} >seen & drover wait {job} && wait"));
    await_states(&pair, "job", job, "PENDING RUNNING");
    await_text(&pair, "seen", "one");
    pair.output(&format!("kill -STOP {leader}"));
    pair.open_gate("a");
    await_states(&pair, "job", job, WHOLE_RUN);
    pair.output(&format!("kill -CONT {leader}"));
    following.wait().succeeded();
    assert_eq!(pair.read("seen"), "one\ntwo\n");
    assert_eq!(events(&pair, "type", "gap")[0]["cause"], "restart");
}

#[test]
fn plain_lines_stay_text_and_the_command_ends_with_its_reader() {
    let cluster = Cluster::start();
    let listener = cluster.spawn("drover events 2>notes | head -1");
    await_text(&cluster, "notes", "listening");
    let job = cluster.submit("-H -J $'\\e[2J' --wrap true");
    let line = listener.wait().succeeded();
    assert!(line.contains(&format!(r" job  {job} PENDING (\u{{1b}}[2J, ")), "{line}");
}

#[test]
fn the_feed_keeps_back_what_squeue_does() {
    if lacks_root() {
        return;
    }
    let cluster = Cluster::start();
    let client = Client::at(cluster.directory().join("door.sock"));
    for (uid, may_see) in [(0, true), (USER, false)] {
        let read = || {
            rustix::thread::set_thread_uid(rustix::process::Uid::from_raw(uid)).unwrap();
            let (mut feed, _) = client.feed(Interest::Everything).unwrap();
            cluster.write(&format!("{uid}.in"), "listening");
            loop {
                let changes = feed.next_within(std::time::Duration::from_secs(120)).unwrap();
                for change in changes.unwrap().changes {
                    if let Subject::Job { job, .. } = change.subject {
                        return job.spec.submit_line.to_string();
                    }
                }
            }
        };
        std::thread::scope(|scope| {
            let reader = scope.spawn(read);
            cluster.await_gate(&uid.to_string());
            cluster.submit("-H --wrap 'echo hush'");
            assert_eq!(reader.join().unwrap().contains("hush"), may_see);
        });
    }
}
