//! PBS's task manager interface as a C library, which `include/tm.h` describes.
//!
//! It lives in other people's processes. So it starts no thread, sets no signal handler, writes to
//! no stream and lets no panic out; its descriptors are closed on exec, any thread may call it, and
//! the child of a fork starts afresh.
//!
//! A request is complete when its call returns, because some launchers never poll. Only its outcome
//! waits for `tm_poll`.

#[cfg(panic = "abort")]
compile_error!("a panic must unwind here, or it would end the program that has loaded the library");

mod attach;
mod calls;
mod connection;
mod events;
mod failure;
mod memory;
mod process;
