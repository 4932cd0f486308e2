//! The real core on a virtual clock, with stand-in nodes.

#![cfg(test)]

mod accounts;
mod backfill;
mod checkpoint_deadlines;
mod checkpoints;
mod dependencies;
mod gpus;
mod harness;
mod large_clusters;
mod leases;
mod lifecycle;
mod limits;
mod own_saves;
mod placement;
mod preemption;
mod races;
mod reservations;
mod scheduling_together;
mod shared_site;
mod steps;
mod switch;
mod switch_tree;
