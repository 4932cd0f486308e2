//! What the daemons' ports do with strangers, and with a member that oversteps.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Duration;

use drover_model::{Identity, PartResult, Role, RunId, StepId, StepKey, StepSample, User};
use drover_trust::{Key, Keyring, Papers, Token};
use drover_wire::agent::{FromAgent, Hello, Order, Report, ToAgent};
use drover_wire::call::{Call, Reply, Request, RequestId};
use drover_wire::membership::Verdict;
use drover_wire::stream::{PartState, Relay, Resume, StepSecret, Target, Up};
use drover_wire::{Address, Endpoint, PeerOpening, frame};
use rustix::process::Signal;

use crate::harness::{EXTRA_GROUP, Hosts, USER, lacks_hosts, wait_until};

const RUN: RunId = RunId { job: drover_model::JobId(1), attempt: 0 };
const OVERSIZED: &[u8] = b"DR\x00\x01\xff\xff\xff\xff";

fn port_of(host: &str) -> Endpoint {
    let (port, peer) = match host {
        "head" => (7407, Identity::controller()),
        node => (7408, Identity { role: Role::Compute, name: node.into() }),
    };
    Endpoint { host: Hosts::address(host), port, peer }
}

fn open(port: &Endpoint) -> TcpStream {
    let stream = TcpStream::connect((&*port.host, port.port)).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(100))).unwrap();
    stream
}

fn keyring_of(hosts: &Hosts, host: &str) -> Keyring {
    let papers = Papers::read(&hosts.state(host).join("credentials/node")).unwrap();
    Keyring::new(papers.unwrap(), None).unwrap()
}

fn over_tls(config: rustls::ClientConfig, port: &Endpoint) -> impl Read + Write + Send + use<> {
    let client = rustls::ClientConnection::new(Arc::new(config), "any".try_into().unwrap());
    rustls::StreamOwned::new(client.unwrap(), open(port))
}

/// With `host`'s own credential, and from its address.
fn dial(hosts: &Hosts, host: &str, port: &Endpoint) -> impl Read + Write + use<> {
    let config = keyring_of(hosts, host).client_config(port.peer.clone()).unwrap();
    hosts.within(host, || over_tls(config, port))
}

fn ask<T: for<'b> minicbor::Decode<'b, ()>>(
    mut stream: impl Read + Write,
    message: &impl minicbor::Encode<()>,
) -> Result<T, String> {
    let answer = frame::write(&mut stream, message)
        .and_then(|()| frame::FrameBuffer::default().read(stream));
    answer.map_err(|error| error.to_string())
}

#[track_caller]
fn assert_closed_after(mut stream: impl Read + Write, bytes: &[u8]) {
    let _ = stream.write_all(bytes);
    let end = stream.read_to_end(&mut Vec::new()).map_err(|error| error.kind());
    assert_ne!(end, Err(ErrorKind::WouldBlock), "the connection stayed open");
}

fn relay_to(targets: &[(&str, Address)]) -> PeerOpening {
    let step = StepKey { run: RUN, step: StepId::Numbered(0) };
    let target = |(node_id, (node, address)): (u32, &(&str, Address))| Target {
        resume: Resume { node_id, received: 0, onlooker: None },
        node: (*node).into(),
        address: address.clone(),
        part: PartState::Ended,
    };
    let targets = (0..).zip(targets).map(target).collect();
    PeerOpening::Relay(Relay { step, secret: StepSecret([0; 32]), targets })
}

fn hello_as(hosts: &Hosts, node: &str) -> FromAgent {
    let cluster = drover_client::Client::at(hosts.door("head"));
    let facts = cluster.cluster().unwrap().nodes.remove(0).node.facts;
    let address = Address::Tcp(port_of("n1"));
    FromAgent::Hello(Box::new(Hello {
        node: node.into(),
        facts,
        address,
        runs: vec![],
        steps: vec![],
    }))
}

#[test]
fn garbage_and_oversized_frames_are_turned_away_while_the_cluster_serves() {
    if lacks_hosts() {
        return;
    }
    let hosts = Hosts::start("");
    let pin = hosts.token("").parse::<Token>().unwrap().directions.pin;
    let noise: Vec<u8> =
        (0..100_000_u32).map(|at| (at.wrapping_mul(2_654_435_761) >> 13) as u8).collect();
    let nested = [b"DR\x00\x01\x00\x00\x03\x00", &[0x81; 768][..]].concat();
    for bytes in [b"GET / HTTP/1.1\r\n\r\n", OVERSIZED, &noise, &nested] {
        for port in ["head", "n1", "n2"].map(port_of) {
            assert_closed_after(hosts.within("spare", || open(&port)), bytes);
            assert_closed_after(dial(&hosts, "login", &port), bytes);
        }
        let joiner = || over_tls(drover_trust::joining_config(pin).unwrap(), &port_of("head"));
        assert_closed_after(hosts.within("spare", joiner), bytes);
        for host in ["head", "login", "n1"] {
            assert_closed_after(drover_wire::socket::connect(&hosts.door(host)).unwrap(), bytes);
        }
    }
    assert_eq!(hosts.output("login", "srun -N2 uname -n | sort"), "n1\nn2");
    assert_eq!(hosts.output("login", "ss -Hltun"), "");
}

#[test]
fn more_idle_connections_than_descriptors_shut_nobody_out() {
    if lacks_hosts() {
        return;
    }
    let hosts = Hosts::start("");
    for (host, daemon) in [("head", "controller"), ("n1", "agent")] {
        hosts.stop_daemon(host, Signal::TERM);
        hosts.start_as(
            0,
            host,
            host,
            &format!("prlimit --nofile=128 drover {daemon} --config {host}.toml"),
        );
    }
    hosts.await_output("head", "drover credentials | grep -c connected", "3");
    let ports = [port_of("head"), port_of("n1")];
    let idle: Vec<_> = hosts.within("spare", || ports.iter().cycle().take(400).map(open).collect());
    assert_eq!(hosts.output("login", "srun -N2 uname -n | sort"), "n1\nn2");
    hosts.join("spare", &hosts.token("")).succeeded();
    idle.into_iter().for_each(|stream| assert_closed_after(stream, b""));
    assert!(!(hosts.log("head") + &hosts.log("n1")).contains("cannot accept"));
}

#[test]
fn a_member_can_be_neither_mistaken_for_another_nor_pose_as_one() {
    if lacks_hosts() {
        return;
    }
    let hosts = Hosts::start("");
    let own = [("n1", Address::Tcp(port_of("n1")))];
    ask::<Up>(dial(&hosts, "n2", &port_of("n1")), &relay_to(&own)).unwrap();
    for meant in ["n2", "head"] {
        let wrong = Endpoint { peer: port_of(meant).peer, ..port_of("n1") };
        let error = ask::<Up>(dial(&hosts, "login", &wrong), &relay_to(&own)).unwrap_err();
        assert!(error.contains("NotValidForName"), "{error}");
    }
    let head = port_of("head");
    for (host, node) in [("n2", "n1"), ("login", "login")] {
        let answer = ask(dial(&hosts, host, &head), &hello_as(&hosts, node));
        assert!(matches!(answer, Ok(ToAgent::Rejected(_))), "{answer:?}");
    }
    ask::<ToAgent>(dial(&hosts, "n2", &head), &FromAgent::Login).unwrap_err();
    let pin = hosts.token("").parse::<Token>().unwrap().directions.pin;
    let stranger =
        hosts.within("spare", || over_tls(drover_trust::joining_config(pin).unwrap(), &head));
    ask::<ToAgent>(stranger, &hello_as(&hosts, "spare")).unwrap_err();

    let bait = hosts.files.path("bait.sock");
    let listener = drover_wire::socket::listen(&bait, 0o666).unwrap();
    listener.set_nonblocking(true).unwrap();
    for second in [("n2", Address::Unix(bait.into())), own[0].clone(), ("n2", Address::Tcp(head))] {
        let relay = relay_to(&[own[0].clone(), second]);
        ask::<Up>(dial(&hosts, "n2", &port_of("n1")), &relay).unwrap_err();
    }
    assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    assert_eq!(hosts.output("login", "srun -N2 uname -n | sort"), "n1\nn2");
}

#[test]
fn a_revoked_node_cannot_renew_and_every_agent_remembers_it() {
    if lacks_hosts() {
        return;
    }
    let hosts = Hosts::start("");
    let renewal = FromAgent::Renew(Key::generate().unwrap().public());
    let renew = || ask(dial(&hosts, "login", &port_of("head")), &renewal);
    let relay = relay_to(&[("n1", Address::Tcp(port_of("n1")))]);
    let is_refused = |node| {
        let answer = ask::<Up>(dial(&hosts, "login", &port_of(node)), &relay);
        answer.is_err_and(|error| error.contains("CertificateRevoked"))
    };
    assert!(matches!(renew(), Ok(Verdict::Granted(_))));
    let mut established = dial(&hosts, "login", &port_of("n1"));
    ask::<Up>(&mut established, &relay).unwrap();
    hosts.stop_daemon("n2", Signal::TERM);

    hosts.output("head", "drover revoke login");
    renew().unwrap_err();
    assert_closed_after(established, b"");
    hosts.start_daemon("n2");
    assert_eq!(hosts.output("head", "srun -w n2 uname -n"), "n2");
    wait_until("both refuse it", || is_refused("n1") && is_refused("n2"));

    hosts.stop_daemon("head", Signal::TERM);
    hosts.stop_daemon("n1", Signal::TERM);
    hosts.start_daemon("n1");
    hosts.await_output("n1", "ss -Hltn | wc -l", "1");
    wait_until("n1 still refuses it", || is_refused("n1"));
}

#[test]
fn a_compute_node_gets_a_users_groups_from_their_job_and_not_from_its_own_claim() {
    if lacks_hosts() {
        return;
    }
    let hosts = Hosts::start("");
    hosts.submit_as(USER, "-w n1 --wrap './gate a'");
    hosts.files.await_gate("a");
    let as_claimed = format!(
        "setpriv --reuid={USER} --regid=0 --groups=0,4 sbatch -Q --wait -w n2 -o ids --wrap 'id -G'"
    );
    hosts.output("n1", &as_claimed);
    assert_eq!(hosts.files.read("ids"), format!("{USER} {EXTRA_GROUP}\n"));

    // An agent that skips its own door gets no further, and no secret of another node's step.
    hosts.stop_daemon("n2", Signal::TERM);
    let (mut uplink, mut frames) =
        (dial(&hosts, "n2", &port_of("head")), frame::FrameBuffer::default());
    frame::write(&mut uplink, &hello_as(&hosts, "n2")).unwrap();
    for uid in [0, USER] {
        let user = User { uid, gid: 0, groups: vec![], name: "root".into() };
        let request = Request::Route(StepKey { run: RUN, step: StepId::Batch });
        let call = Box::new(Call { id: RequestId([1; 16]), request });
        frame::write(&mut uplink, &FromAgent::Call { session: 1, user, call }).unwrap();
        let reply =
            std::iter::repeat_with(|| frames.read(&mut uplink).unwrap()).find_map(|message| {
                match message {
                    ToAgent::Reply { reply, .. } => Some(reply),
                    _ => None,
                }
            });
        assert!(
            matches!(&reply, Some(Reply::Refused(why)) if why.detail.contains("speaks only")),
            "{reply:?}"
        );
    }
}

#[test]
fn a_compute_node_can_forge_no_result_sample_or_address() {
    if lacks_hosts() {
        return;
    }
    let hosts = Hosts::start("");
    let job = hosts.submit_as(USER, "-w n1 --wrap './gate a'");
    hosts.submit_as(USER, "-w n2 --wrap './gate b'");
    hosts.files.await_gate("a");
    hosts.files.await_gate("b");
    let head = drover_client::Client::at(hosts.door("head"));
    let sample = || match head.call(Request::Sample { job: None, host: None }).unwrap() {
        Reply::Samples { samples, .. } => samples,
        other => panic!("{other:?}"),
    };
    let [theirs, own] = sample().try_into().unwrap();

    hosts.stop_daemon("n2", Signal::TERM);
    let (mut uplink, mut frames) =
        (dial(&hosts, "n2", &port_of("head")), frame::FrameBuffer::default());
    let FromAgent::Hello(mut hello) = hello_as(&hosts, "n2") else { unreachable!() };
    hello.steps.push(own.step);
    for message in [
        FromAgent::Hello(hello),
        FromAgent::Report(Report::StepEnded { step: theirs.step, result: PartResult::default() }),
        FromAgent::Report(Report::RunCleared(theirs.step.run)),
    ] {
        frame::write(&mut uplink, &message).unwrap();
    }
    let mut heard = || frames.read::<ToAgent>(&mut uplink).unwrap();
    while !matches!(heard(), ToAgent::Order { order: Order::ForgetRun(_), .. }) {}
    assert_eq!(hosts.output("head", &format!("squeue -h -j {job} -o %T")), "RUNNING");
    let Ok(Reply::Route(route)) = head.call(Request::Route(own.step)) else { panic!("no route") };
    assert_eq!(route.nodes[0].address, Some(Address::Tcp(port_of("n2"))));

    let samples = std::thread::scope(|scope| {
        let asking = scope.spawn(sample);
        let token = loop {
            if let ToAgent::Sample { token, .. } = frames.read(&mut uplink).unwrap() {
                break token;
            }
        };
        let renamed = StepSample { node: "n2".into(), ..theirs.clone() };
        let samples = vec![theirs.clone(), renamed, own.clone()];
        frame::write(&mut uplink, &FromAgent::Sampled { token, samples }).unwrap();
        asking.join().unwrap()
    });
    let sources: Vec<_> = samples.into_iter().map(|sample| (sample.step, sample.node)).collect();
    assert_eq!(sources, [(theirs.step, theirs.node), (own.step, own.node)]);
}
