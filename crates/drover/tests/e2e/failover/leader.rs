//! The leader is killed, stopped or frozen under running work.

use std::collections::BTreeSet;
use std::os::unix::net::UnixStream;

use drover_client::ClusterDir;
use drover_model::{JobAction, JobFilter, RefusalKind};
use drover_wire::agent::{FromAgent, ToAgent};
use drover_wire::call::{Call, Reply, Request, RequestId};
use drover_wire::frame::{self, FrameBuffer, FrameError};
use drover_wire::lead::Standing;
use drover_wire::{Opening, socket};

use super::*;

fn work_carries_on_after(how: Signal) -> (Pair, [i32; 2]) {
    let pair = Pair::start("");
    let [leader, standby] = pair.controllers();
    pair.script("task", "#!/bin/sh\necho before; ./gate $1; srun --overlap echo step; exit $2\n");
    let batch = pair.submit("-o batch.out task batch 3");
    let commands = [
        (pair.spawn("srun ./task srun 4"), 4),
        (pair.spawn("salloc -Q ./task salloc 5"), 5),
        (pair.spawn("sbatch -Q --wait -o wait.out task wait 6; s=$?; cat wait.out; exit $s"), 6),
    ];
    let gates = ["batch", "srun", "salloc", "wait"];
    gates.iter().for_each(|gate| pair.await_gate(gate));
    let submit = |client| {
        let one = format!("sbatch --parsable --hold -J {client}-$n --wrap true");
        pair.spawn(&format!(
            "n=0; until [ -e enough ]; do id=$({one}) || exit; echo $id {client}-$((n++)) >>acks; done"
        ))
    };
    let clients = [submit("a"), submit("b")];
    let await_more_acks = || {
        let before = pair.read("acks").lines().count();
        wait_until("more are acknowledged", || pair.read("acks").lines().count() > before + 4);
    };

    await_more_acks();
    signal(leader, how);
    gates.iter().for_each(|gate| pair.open_gate(gate));
    wait_until("the standby leads", || pair.pid("controller") == Some(standby));
    await_more_acks();
    pair.write("enough", "");

    for client in clients.map(|client| client.wait()) {
        assert_eq!((client.status, &*client.stderr), (0, ""));
    }
    for (command, status) in commands {
        let ran = command.wait();
        assert_eq!((ran.status, &*ran.stdout), (status, "before\nstep\n"), "{ran:?}");
    }
    assert_eq!(pair.finish(batch, "State,ExitCode"), "FAILED|3:0");
    assert_eq!(pair.read("batch.out"), "before\nstep\n");
    let (acks, queue) = (pair.read("acks"), pair.output("squeue -h -t PD -o '%i %j'"));
    assert_eq!(acks.lines().collect::<BTreeSet<_>>(), queue.lines().collect());
    let ended = "sacct -nXPD -o State,ExitCode | grep -v PENDING | sort | xargs";
    pair.await_output(ended, "FAILED|3:0 FAILED|4:0 FAILED|5:0 FAILED|6:0");
    (pair, [leader, standby])
}

#[test]
fn commands_in_flight_and_running_jobs_outlive_a_killed_leader() {
    let (pair, [_, survivor]) = work_carries_on_after(Signal::KILL);
    let text = pair.output("drover status");
    assert!(text.contains(&format!("controller  pid {survivor},")), "{text}");
    assert!(text.contains("standby     not running"), "{text}");
    pair.up("");
    assert_eq!(pair.controllers()[0], survivor);
}

#[test]
fn commands_in_flight_and_running_jobs_outlive_a_frozen_leader_which_returns_as_a_standby() {
    let (pair, [frozen, successor]) = work_carries_on_after(Signal::STOP);
    signal(frozen, Signal::CONT);
    assert_eq!(pair.controllers(), [successor, frozen]);
    signal(successor, Signal::KILL);
    assert_eq!(pair.output("srun -N2 echo hello"), "hello\nhello");
    assert_eq!(pair.pid("controller"), Some(frozen));
}

#[test]
fn a_leader_that_is_stopped_gives_the_lease_back() {
    let pair = Pair::start("");
    let [leader, standby] = pair.controllers();
    signal(standby, Signal::STOP);
    signal(leader, Signal::TERM);
    wait_until("it has exited", || pair.processes().iter().all(|(pid, _)| *pid != leader));
    assert_eq!(pair.postgres.sql("SELECT lease_holder IS NULL FROM cluster").trim(), "t");
    signal(standby, Signal::CONT);
    assert_eq!(pair.output("srun echo hello"), "hello");
}

#[test]
fn a_standby_of_an_older_release_exits_and_leaves_the_lead_alone() {
    let pair = Pair::start("");
    let [leader, standby] = pair.controllers();
    let epoch = pair.status()["controller"]["epoch"].to_string();
    pair.postgres.sql("UPDATE drover_format SET version = version + 1");
    signal(leader, Signal::STOP);
    wait_until("it has exited", || pair.processes().iter().all(|(pid, _)| *pid != standby));
    pair.output(r#"grep -r --include=daemon.log 'newer than this program' "$CLUSTER""#);
    assert_eq!(pair.postgres.sql("SELECT epoch FROM cluster").trim(), epoch);
    pair.postgres.sql("UPDATE drover_format SET version = version - 1");
    signal(leader, Signal::CONT);
}

#[test]
fn a_leader_that_thaws_neither_answers_nor_commits_what_was_waiting_for_it() {
    let pair = Pair::start("");
    let job = pair.submit("--wrap './gate job'");
    pair.await_gate("job");
    let [leader, standby] = pair.controllers();
    let own_door = ClusterDir::door_behind(&pair.directory().join("door.sock")).unwrap();
    signal(leader, Signal::STOP);
    wait_until("the standby leads", || pair.pid("controller") == Some(standby));
    let cancel = Request::Act { filter: Box::<JobFilter>::default(), action: JobAction::Cancel };
    let calls = [Request::Cluster, cancel].map(|request| {
        let (stream, id) = (socket::connect(&own_door).unwrap(), RequestId([1; 16]));
        frame::write(&stream, &Opening::Call(Box::new(Call { id, request }))).unwrap();
        stream
    });
    signal(leader, Signal::CONT);

    for stream in calls {
        match FrameBuffer::default().read(&stream) {
            Ok(Reply::Refused(refusal)) => assert_eq!(refusal.kind, RefusalKind::Unreachable),
            other => assert!(matches!(other, Err(FrameError::Closed)), "{other:?}"),
        }
    }
    assert_eq!(pair.controllers(), [standby, leader]);
    pair.open_gate("job");
    assert_eq!(pair.finish(job, "State"), "COMPLETED");
}

#[test]
fn a_restarted_agent_greets_no_leader_older_than_the_newest_it_has_seen() {
    let pair = Pair::start("");
    let [leader, standby] = pair.controllers();
    let (epoch, agents) = (pair.status()["controller"]["epoch"].as_u64().unwrap(), ["n1", "n2"]);
    pair.kill(&agents);
    [standby, leader].into_iter().for_each(|pid| signal(pid, Signal::KILL));
    wait_until("they have died", || {
        pair.processes().iter().all(|(_, words)| words.contains("supervis"))
    });
    let port = socket::listen(&pair.directory().join("controller/peers.sock"), 0o600).unwrap();
    let _agent = pair.spawn(r#"exec drover agent --dir "$CLUSTER" --name n1 2>agent.log"#);
    let (stream, _): (UnixStream, _) = port.accept().unwrap();
    let claim = |epoch| frame::write(&stream, &ToAgent::Standing(Standing::Leads { epoch }));
    let mut frames = FrameBuffer::default();
    assert_eq!(frames.read(&stream).ok(), Some(FromAgent::Seek { is_adrift: true }));

    claim(Some(epoch - 1)).unwrap();
    let complaint = format!("another has led in epoch {epoch}");
    wait_until("the agent objects", || pair.read("agent.log").contains(&complaint));
    stream.set_nonblocking(true).unwrap();
    assert!(frames.read::<FromAgent>(&stream).is_err());
    stream.set_nonblocking(false).unwrap();
    claim(Some(epoch)).unwrap();
    assert!(matches!(frames.read(&stream), Ok(FromAgent::Hello(_))));
}
