//! The launch of a step of many nodes.
//!
//! Each node is told about every other, which would cost the controller the square of their number.
//! So the order is encoded and compressed once, and each node is sent those bytes and its own id.

use std::io::{self, Read, Write};

use drover_model::limits::FRAME_BYTES;
use drover_model::{Bytes, Shared};
use flate2::Compression;
use flate2::bufread::DeflateDecoder;
use flate2::write::DeflateEncoder;
use minicbor::{CborLen, Decode, Encode};

use crate::agent::Launch;
use crate::frame::FrameError;

/// With fewer, compressing takes longer than it saves.
pub const WIDE_STEP_NODES: usize = 16;

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode, CborLen)]
pub struct WideLaunch {
    #[n(0)]
    pub node_id: u32,
    #[n(1)]
    packed: Shared<Bytes>,
}

impl WideLaunch {
    pub fn pack(launch: &Launch) -> io::Result<Self> {
        let mut encoder = DeflateEncoder::new(Vec::new(), Compression::default());
        encoder.write_all(&minicbor::to_vec(launch).map_err(io::Error::other)?)?;
        Ok(Self { node_id: launch.node_id, packed: Shared::new(encoder.finish()?.into()) })
    }

    pub fn for_node(&self, node_id: u32) -> Self {
        Self { node_id, packed: self.packed.clone() }
    }

    pub fn unpack(&self) -> Result<Launch, FrameError> {
        let mut bytes = Vec::new();
        DeflateDecoder::new(&self.packed[..]).take(FRAME_BYTES as u64).read_to_end(&mut bytes)?;
        Ok(Launch { node_id: self.node_id, ..minicbor::decode(&bytes)? })
    }
}
