//! The real core on a virtual clock, with stand-in nodes.

#![cfg(test)]

mod checkpoint_deadlines;
mod checkpoints;
mod dependencies;
mod harness;
mod invariants;
mod leases;
mod lifecycle;
mod own_saves;
mod placement;
mod steps;
mod switch;
