//! The shell around the core: sockets, timers and commits.
