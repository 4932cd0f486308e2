//! Scripts and environments on their way into the store and out to nodes.

use std::collections::HashMap;

use drover_model::limits::{ENVIRONMENT_BYTES, SCRIPT_BYTES};
use drover_model::{Payload, PayloadRef, Program, Refusal, RefusalKind};
use drover_store::{Blob, Error, Store};

/// The cache is emptied when it passes this size.
const CACHED_BYTES: usize = 8 << 20;

/// Spares the tasks of an array from reading the same payload again and again.
#[derive(Default)]
pub struct Payloads {
    cached: HashMap<PayloadRef, Payload>,
    bytes: usize,
}

impl Payloads {
    pub fn load(&mut self, store: &Store, reference: PayloadRef) -> Result<Option<Payload>, Error> {
        if let Some(payload) = self.cached.get(&reference) {
            return Ok(Some(payload.clone()));
        }
        let (Some(program), Some(context)) =
            (store.blob(reference.program)?, store.blob(reference.context)?)
        else {
            return Ok(None);
        };
        let payload = Payload { program, context };
        if self.bytes > CACHED_BYTES {
            *self = Self::default();
        }
        self.bytes += minicbor::len(&payload);
        self.cached.insert(reference, payload.clone());
        Ok(Some(payload))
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
