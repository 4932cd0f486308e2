//! Tests that use the built binary as people do, each on a private cluster of its own.
#![cfg(test)]

mod configuration;
mod conformance;
mod containment;
mod durability;
mod examples;
mod harness;
mod lifecycle;
mod personal;
mod querying;
mod resources;
mod site_scripts;
mod steps;
mod submitting;
mod tasks;
mod timing;
mod why;
