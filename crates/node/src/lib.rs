//! A node's agent, its supervisors and their containers.
