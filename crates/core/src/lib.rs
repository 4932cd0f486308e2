//! The cluster's state machine and scheduler, with no I/O or clock.
