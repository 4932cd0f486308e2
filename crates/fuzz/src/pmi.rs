//! What a rank says means the same in whatever pieces it arrives, no more than one message of it is
//! ever held, and a value comes back as it was put.

use drover_node::pmi::dialect::{MESSAGE_BYTES, Request, Version};

use crate::budget;

pub fn check(input: &[u8]) -> bool {
    [Version::One, Version::Two].map(|version| converse(version, input)).contains(&true)
}

fn converse(version: Version, mut input: &[u8]) -> bool {
    let mut has_spoken = false;
    loop {
        let (request, length) = match budget::linear(input, || Request::parse(version, input)) {
            Ok(Some(message)) => message,
            Ok(None) => {
                assert!(input.len() <= MESSAGE_BYTES + 16, "{} bytes are held", input.len());
                return has_spoken;
            }
            Err(_) => return has_spoken,
        };
        let (message, rest) = input.split_at(length);
        for end in (0..length).rev().take(16).chain([0, length / 2]) {
            assert_eq!(Request::parse(version, &message[..end]), Ok(None), "after {end} bytes");
        }
        assert_echoes(&request);
        assert_eq!(Request::parse(version, message), Ok(Some((request, length))));
        (input, has_spoken) = (rest, true);
    }
}

fn assert_echoes(request: &Request) {
    // Only a command that the service knows is answered.
    let is_known = |command: &[u8]| command == b"put" || command == b"kvs-put";
    let value = request.get("value").filter(|_| request.get("cmd").is_some_and(is_known));
    let Some(value) = value.filter(|_| request.get("mcmd").is_none()) else { return };
    let reply = request.reply("get_result", &[("rc", b"0"), ("value", value)]);
    if reply.len() <= MESSAGE_BYTES {
        let Ok(Some((read, length))) = Request::parse(request.version, &reply) else {
            panic!("the reply to {request:?} cannot be read");
        };
        assert_eq!((read.get("value"), length), (Some(value), reply.len()));
    }
}
