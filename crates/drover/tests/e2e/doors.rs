//! What one local user can make a daemon hold or forward.

use std::io::Write;
use std::path::Path;
use std::time::Duration;

use drover_model::limits::FRAME_BYTES;
use drover_wire::call::{Call, Reply, Request, RequestId};
use drover_wire::{Opening, frame, socket};

use crate::harness::{Hosts, USER, lacks_hosts};

/// A call that is about `bytes` long.
fn call_of(bytes: usize) -> Opening {
    let request = Request::Sample { job: None, host: Some("x".repeat(bytes - 40)) };
    Opening::Call(Box::new(Call { id: RequestId([0; 16]), request }))
}

fn ask(door: &Path, call: &Opening) -> Reply {
    let stream = socket::connect(door).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(100))).unwrap();
    frame::write(&stream, call).unwrap();
    frame::FrameBuffer::default().read(&stream).unwrap()
}

#[test]
fn unfinished_frames_fill_their_senders_allowance_and_nobody_elses() {
    if lacks_hosts() {
        return;
    }
    let hosts = Hosts::start("");
    let header = [&b"DR\x00\x01"[..], &(FRAME_BYTES as u32).to_be_bytes()].concat();
    let unfinished = [header, vec![0; 4 << 20]].concat();
    // Whether the door takes more of the frame than the socket can hold.
    let begin = |patience| {
        let mut stream = socket::connect(&hosts.door("head")).unwrap();
        stream.set_write_timeout(Some(Duration::from_secs(patience))).unwrap();
        (stream.write_all(&unfinished).is_ok(), stream)
    };
    let held = [100, 100, 1].map(begin);
    assert_eq!(held.each_ref().map(|(is_taken, _)| *is_taken), [true, true, false]);
    let large = "BULK=$(printf %100000s) sbatch --parsable --hold --wrap true";
    assert_eq!(hosts.run_as(USER, "head", large).succeeded(), "1");
    assert_eq!(hosts.output("head", "squeue -h -o %i"), "1");
    drop(held);
    assert_eq!(hosts.output("head", large), "2");
}

#[test]
fn a_call_too_large_to_pass_on_is_refused_and_the_login_node_serves_on() {
    if lacks_hosts() {
        return;
    }
    let hosts = Hosts::start("");
    let largest = call_of(2 * FRAME_BYTES - minicbor::len(call_of(FRAME_BYTES)));
    let reply = ask(&hosts.door("login"), &largest);
    assert!(matches!(&reply, Reply::Refused(refusal) if refusal.detail.contains("over the limit")));
    assert_eq!(hosts.output("login", "sinfo -h -o %N"), "n[1-2]");
}
