//! Any stream gives the same messages in whatever pieces it arrives, costs memory in proportion to
//! its length, and yields only messages that can be passed on.
//!
//! An input that does not start as a frame does is taken for the body of one.

use drover_wire::agent::{FromAgent, ToAgent};
use drover_wire::call::Reply;
use drover_wire::exchange::Letter;
use drover_wire::frame::{FrameBuffer, FrameError, PROTOCOL_VERSION};
use drover_wire::membership::{Join, Verdict};
use drover_wire::stream::{Down, Up};
use drover_wire::{Opening, PeerOpening};

use crate::{Record, assert_travels, budget};

pub fn check(input: &[u8]) -> bool {
    let length = (input.len() as u32).to_be_bytes();
    let framed = [b"DR", &PROTOCOL_VERSION.to_be_bytes()[..], &length, input].concat();
    let stream = if input.starts_with(b"DR") { input } else { &framed };
    let readers = [
        carries::<Opening>,
        carries::<Reply>,
        carries::<FromAgent>,
        carries::<ToAgent>,
        carries::<PeerOpening>,
        carries::<Up>,
        carries::<Down>,
        carries::<Letter>,
        carries::<Join>,
        carries::<Verdict>,
    ];
    readers.map(|carries| carries(stream)).contains(&true)
}

fn carries<T: Record>(stream: &[u8]) -> bool {
    let (messages, end) = budget::linear(stream, || read::<T>(stream, usize::MAX));
    if messages.is_empty() {
        return false;
    }
    messages.iter().for_each(assert_travels);
    let (again, same_end) = read::<T>(stream, 7);
    assert_eq!(format!("{again:?} {same_end}"), format!("{messages:?} {end}"));
    true
}

fn read<T: Record>(mut stream: &[u8], piece_bytes: usize) -> (Vec<T>, FrameError) {
    let (mut buffer, mut messages) = (FrameBuffer::default(), Vec::new());
    loop {
        let progress = match buffer.take() {
            Ok(None) => buffer.fill(std::io::Read::take(&mut stream, piece_bytes as u64)),
            taken => taken.map(|message| messages.extend(message)),
        };
        if let Err(end) = progress {
            return (messages, end);
        }
    }
}
