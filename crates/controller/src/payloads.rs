//! Scripts and environments on their way into the store and out to nodes.

use std::collections::HashMap;

use drover_model::limits::{ENVIRONMENT_BYTES, SCRIPT_BYTES};
use drover_model::{
    Digest, Payload, PayloadRef, ProcessContext, Program, Refusal, RefusalKind, Shared,
};
use drover_store::{Blob, Error, Store};
use minicbor::{CborLen, Decode};

/// A cache is emptied when it passes either.
const CACHED_BYTES: usize = 4 << 20;
const CACHED_BLOBS: usize = 256;

/// Spares the tasks of an array, and jobs from one shell, from reading the same again and again.
#[derive(Default)]
pub struct Payloads {
    programs: Cache<Program>,
    contexts: Cache<ProcessContext>,
}

struct Cache<T> {
    blobs: HashMap<Digest, Shared<T>>,
    bytes: usize,
}

impl<T> Default for Cache<T> {
    fn default() -> Self {
        Self { blobs: HashMap::new(), bytes: 0 }
    }
}

impl<T: for<'b> Decode<'b, ()> + CborLen<()> + 'static> Cache<T> {
    fn load(&mut self, store: &Store, digest: Digest) -> Result<Option<Shared<T>>, Error> {
        if let Some(blob) = self.blobs.get(&digest) {
            return Ok(Some(blob.clone()));
        }
        let Some(blob) = store.blob::<Shared<T>>(digest)? else { return Ok(None) };
        if self.bytes > CACHED_BYTES || self.blobs.len() >= CACHED_BLOBS {
            *self = Self::default();
        }
        self.bytes += minicbor::len(&blob);
        self.blobs.insert(digest, blob.clone());
        Ok(Some(blob))
    }
}

impl Payloads {
    pub fn load(&mut self, store: &Store, reference: PayloadRef) -> Result<Option<Payload>, Error> {
        let program = self.programs.load(store, reference.program)?;
        let context = self.contexts.load(store, reference.context)?;
        Ok(program.zip(context).map(|(program, context)| Payload { program, context }))
    }
}

/// A payload that is within the limits, ready for the store.
pub struct Packed {
    pub reference: PayloadRef,
    pub blobs: [Blob; 2],
}

pub fn pack(payload: &Payload) -> Result<Packed, Refusal> {
    let (script, command_line) = match &*payload.program {
        Program::Script { text, arguments } => (text.len(), minicbor::len(arguments)),
        program => (0, minicbor::len(program)),
    };
    check_size("script", script, SCRIPT_BYTES)?;
    check_size("command line", command_line, ENVIRONMENT_BYTES)?;
    check_size("environment", minicbor::len(&payload.context), ENVIRONMENT_BYTES)?;
    let unencodable = |error: Error| RefusalKind::InvalidRequest.because(error.to_string());
    let (program, context) = (
        Blob::of(&payload.program).map_err(unencodable)?,
        Blob::of(&payload.context).map_err(unencodable)?,
    );
    Ok(Packed {
        reference: PayloadRef { program: program.digest, context: context.digest },
        blobs: [program, context],
    })
}

pub fn check_size(what: &str, bytes: usize, limit: usize) -> Result<(), Refusal> {
    if bytes <= limit {
        return Ok(());
    }
    Err(RefusalKind::InvalidRequest.because(format!(
        "the {what} takes {bytes} bytes, and the limit is {limit}; move the bulk to a file"
    )))
}
