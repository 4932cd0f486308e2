//! Tests that use the built binary as people do, each on a private cluster of its own.
#![cfg(test)]

mod accounts;
mod attaching;
mod broadcasting;
mod clients;
mod configuration;
mod conformance;
mod containment;
mod credentials;
mod criu;
mod doors;
mod durability;
mod examples;
mod harness;
mod hosts;
mod lifecycle;
mod lost_nodes;
mod mpi;
mod nest;
mod networks;
mod own_saves;
mod personal;
mod pmi;
mod ports;
mod querying;
mod reload;
mod resources;
mod site_scripts;
mod steps;
mod submitting;
mod tasks;
mod timing;
mod traffic;
mod traffic_between_hosts;
mod users;
mod why;
