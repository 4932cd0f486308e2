//! What must hold of each parser for any input. `fuzz/` gives these checks to libFuzzer, and the
//! tests here give them the seeds and every finding.
//!
//! A check panics if a property fails, and otherwise says whether some parser accepted the input.
//! None opens a file or a socket that its input names.

mod budget;
pub mod directives;
pub mod formats;
pub mod frames;
pub mod hostlists;
pub mod manifests;
pub mod pmi;
pub mod site_files;
mod values;

// These two lie in crates that would take long to instrument for their sake.
#[path = "../../core/src/schedule/constraint.rs"]
pub mod constraint;
#[path = "../../drover/src/replay/swf.rs"]
pub mod swf;

use std::fmt::Debug;

use minicbor::{CborLen, Decode, Encode};

trait Record: for<'b> Decode<'b, ()> + Encode<()> + CborLen<()> + Debug {}

impl<T: for<'b> Decode<'b, ()> + Encode<()> + CborLen<()> + Debug> Record for T {}

/// Whatever was accepted can be sent on or stored, and arrives the same.
fn assert_travels<T: Record>(record: &T) {
    let encode = |record: &T| minicbor::to_vec(record).expect("memory takes any record");
    let sent = encode(record);
    assert_eq!(sent.len(), minicbor::len(record), "{record:?}");
    let arrived: T = minicbor::decode(&sent).expect("what was written can be read");
    assert!(encode(&arrived) == sent, "{record:?} arrived as {arrived:?}");
}

/// A text of Unix lines as Windows saves it, with and without a byte-order mark.
fn as_on_windows(input: &[u8]) -> Option<[String; 2]> {
    let text = str::from_utf8(input).ok().filter(|text| !text.contains(['\r', '\u{feff}']))?;
    let text = text.replace('\n', "\r\n");
    Some([format!("\u{feff}{text}"), text])
}
